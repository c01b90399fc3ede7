//! IQ4_NL and IQ4_XS: nibbles as in Q4_0, which stand for the numbers of a table.

use super::read::{half, nibbles};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// An F16 scale and 32 nibbles.
pub struct Iq4Nl<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<8> for Iq4Nl<ROWS, TURN> {
    const BLOCK: Block = Block { length: 32, bytes: 18, rows: ROWS, turn: TURN };
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        tile.scales[slot] = half::<S, ROWS>(isa, blocks, 0);
        look_up(isa, nibbles::<S, ROWS, TURN>(isa, blocks, 2), &mut tile.stored[8 * slot..]);
    }
}

/// An F16 factor, the top two and then the low four bits of eight scales that are 32 too high, and 256 nibbles.
pub struct Iq4Xs;

impl Quantized<8> for Iq4Xs {
    const BLOCK: Block = Block::plain(256, 136);
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let [first, lows, ..] = isa.columns(blocks, 0);
        let factor = isa.halves(first)[0];
        for group in 0..8 {
            let scale = isa.or(isa.bits(lows, 4 * group, 15), isa.bits(first, 12 + 2 * group, 0x30));
            tile.scales[group] = isa.mul(factor, isa.add(isa.to_floats(scale), isa.floats(-32.0)));
            look_up(isa, nibbles::<S, 1, 8>(isa, blocks, 8 + 16 * group), &mut tile.stored[8 * group..]);
        }
    }
}

#[inline(always)]
fn look_up<S: Isa>(isa: S, nibbles: [S::Ints; 8], stored: &mut [S::Ints]) {
    let table = isa.signed_weights(isa.table(IQ4_VALUES));
    for word in 0..8 {
        stored[word] = isa.look_up(table, nibbles[word]);
    }
}
