//! Q6_K: 128 bytes of nibbles, 64 of top bits, a signed byte as the scale of each 16 weights, and an F16 factor.
//!
//! Each half of the weights has 64 bytes of nibbles, the low ones first. In its 32 bytes of top bits, each pair
//! of bits belongs to another quarter of the half.

use super::{Block, Quantized, Rows, Tile};
use crate::isa::Isa;

pub struct Q6K;

impl Quantized<6> for Q6K {
    const BLOCK: Block = Block { length: 256, bytes: 210, rows: 1 };
    const GROUP: usize = 16;
    const OFFSET: i32 = 32;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, _: usize) {
        for part in 0..4 {
            let (half, offset) = (part / 2, part % 2 * 16);
            let tops = isa.columns(blocks, 128 + 32 * half + offset);
            let lows = [isa.columns(blocks, 64 * half + offset), isa.columns(blocks, 64 * half + 32 + offset)];
            for word in 0..4 {
                for quarter in 0..4 {
                    let top = isa.shift_left(isa.bits(tops[word], 2 * quarter, 0x0303_0303), 4);
                    let low = isa.nibbles(lows[quarter % 2][word])[quarter / 2];
                    tile.stored[32 * half + 8 * quarter + offset / 4 + word] = isa.or(low, top);
                }
            }
        }
        let (scales, factor) = (isa.columns(blocks, 192), isa.halves(isa.columns(blocks, 194)[3])[1]);
        for group in 0..16 {
            let scale = isa.shift_right_signed(isa.shift_left(scales[group / 4], 24 - group % 4 * 8), 24);
            tile.scales[group] = isa.mul(factor, isa.to_floats(scale));
        }
    }
}
