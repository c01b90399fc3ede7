//! Q4_0: an F16 scale, then 16 bytes. Their low nibbles are the first 16 weights, and their high ones the rest.
//! Repacked, the top bit of each nibble is flipped. Q4_1 has an F16 number after the scale, which is added to all.

use super::read::{half, nibbles};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub struct Q4_0<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<4> for Q4_0<ROWS, TURN> {
    const BLOCK: Block = Block { length: 32, bytes: 18, rows: ROWS, turn: TURN };
    const OFFSET: i32 = 8;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        tile.scales[slot] = half::<S, ROWS>(isa, blocks, 0);
        let (words, flips) =
            (nibbles::<S, ROWS, TURN>(isa, blocks, 2), isa.ints(if ROWS == 1 { 0 } else { 0x0808_0808 }));
        for word in 0..8 {
            tile.stored[8 * slot + word] = isa.xor(words[word], flips);
        }
    }
}

pub struct Q4_1;

impl Quantized<4> for Q4_1 {
    const BLOCK: Block = Block::plain(32, 20);
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        let [scale, addend] = isa.halves(isa.columns(blocks, 0)[0]);
        (tile.scales[slot], tile.minimums[slot]) = (scale, isa.mul(addend, isa.floats(-1.0)));
        tile.stored[8 * slot..][..8].copy_from_slice(&nibbles::<S, 1, 8>(isa, blocks, 4));
    }
}
