//! Q5_0: an F16 scale, the fifth bits of 32 weights, then their nibbles as in Q4_0.

use super::{Format, Quantized, Rows, Tile};
use crate::isa::Isa;

pub struct Q5_0;

impl Quantized<5> for Q5_0 {
    const FORMAT: Format = Format::Q5_0;
    const OFFSET: i32 = 16;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize) {
        let [first, second, ..] = isa.columns(blocks, 0);
        tile.scales[slot] = isa.halves(first)[0];
        let fifth_bits = isa.or(isa.shift_right(first, 16), isa.shift_left(second, 16));
        let words = isa.columns(blocks, 6);
        for word in 0..8 {
            // The product holds four copies of the four bits, each with another of them at bit 4 of its byte.
            let copies = isa.mul_ints(isa.bits(fifth_bits, 4 * word, 15), isa.ints(0x0204_0810));
            let nibbles = isa.nibbles(words[word % 4])[word / 4];
            tile.stored[8 * slot + word] = isa.or(nibbles, isa.bits(copies, 0, 0x1010_1010));
        }
    }
}
