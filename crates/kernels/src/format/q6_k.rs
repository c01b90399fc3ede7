//! Q6_K: 128 bytes of nibbles, 64 of top bits, a signed byte as the scale of each 16 weights, and an F16 factor.
//!
//! Each half of the weights has 64 bytes of nibbles, the low ones first. In its 32 bytes of top bits, each pair
//! of bits belongs to another quarter of the half. Repacked, the factors and the scales come first.

use super::read::{each_row, half, wide_words};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub struct Q6K<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<6> for Q6K<ROWS, TURN> {
    const BLOCK: Block = Block { length: 256, bytes: 210, rows: ROWS, turn: TURN };
    const GROUP: usize = 16;
    const OFFSET: i32 = 32;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let start = if ROWS == 1 { 0 } else { 18 };
        for half in 0..2 {
            let tops = wide_words::<S, ROWS, TURN>(isa, blocks, start + 128 + 32 * half);
            for odd in 0..2 {
                unpacking.prefetch();
                let lows = wide_words::<S, ROWS, TURN>(isa, blocks, start + 64 * half + 32 * odd);
                unpacking.prefetch();
                for word in 0..8 {
                    // The top bits of the first or the second quarter, and four bits further up those of the next but one.
                    let top = isa.shift_right(tops[word], 2 * odd);
                    let [low, high] = isa.nibbles(lows[word]);
                    let stored = &mut tile.stored[32 * half + 8 * odd + word..];
                    stored[0] = isa.or(low, isa.bits(isa.shift_left(top, 4), 0, 0x3030_3030));
                    stored[16] = isa.or(high, isa.bits(top, 0, 0x3030_3030));
                }
            }
        }
        let scales = if ROWS == 1 { isa.columns(blocks, 192) } else { [isa.ints(0); 4] };
        let factor =
            if ROWS == 1 { isa.halves(isa.columns(blocks, 194)[3])[1] } else { half::<S, ROWS>(isa, blocks, 0) };
        for group in 0..16 {
            let scale = match ROWS {
                1 => isa.shift_left(scales[group / 4], 24 - group % 4 * 8),
                _ => isa.shift_left(isa.pick::<ROWS>(blocks, 16 + 8 * group, const { each_row(1) }), 24),
            };
            let scale = isa.shift_right_signed(scale, 24);
            tile.scales[group] = isa.mul(factor, isa.to_floats(scale));
        }
    }
}
