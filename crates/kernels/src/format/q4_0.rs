//! Q4_0: an F16 scale, then 16 bytes. Their low nibbles are the first 16 weights, and their high ones the rest.

use super::{Format, Quantized, Rows, Tile, half_for_each_row};
use crate::isa::Isa;

pub struct Q4_0;

impl Quantized<4> for Q4_0 {
    const FORMAT: Format = Format::Q4_0;
    const OFFSET: i32 = 8;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize) {
        tile.scales[slot] = isa.halves(isa.columns(blocks, 0)[0])[0];
        let words = isa.columns(blocks, 2);
        for word in 0..4 {
            [tile.stored[8 * slot + word], tile.stored[8 * slot + 4 + word]] = isa.nibbles(words[word]);
        }
    }
}

/// The scales of eight rows, then their bytes in turns of eight, with the top bit of each nibble flipped.
pub struct Q4_0x8;

impl Quantized<4> for Q4_0x8 {
    const FORMAT: Format = Format::Q4_0x8;
    const OFFSET: i32 = 8;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize) {
        tile.scales[slot] = half_for_each_row(isa, blocks, 0);
        for turn in 0..2 {
            let words = isa.even_and_odd(blocks, 16 + 64 * turn);
            for word in 0..2 {
                let (at, flipped) = (8 * slot + 2 * turn + word, isa.xor(words[word], isa.ints(!0x7777_7777)));
                [tile.stored[at], tile.stored[at + 4]] = isa.nibbles(flipped);
            }
        }
    }
}
