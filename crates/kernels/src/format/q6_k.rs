//! Q6_K: 128 bytes of nibbles, 64 of top bits, a signed byte as the scale of each 16 weights, and an F16 factor.
//!
//! Each half of the weights has 64 bytes of nibbles, the low ones first. In its 32 bytes of top bits, each pair
//! of bits belongs to another quarter of the half. Repacked, the factors and the scales come first.

use super::read::{each_row, half, words};
use super::{Block, Codebook, Quantized, Rows, Tile};
use crate::isa::Isa;

pub struct Q6K<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<6> for Q6K<ROWS, TURN> {
    const BLOCK: Block = Block { length: 256, bytes: 210, rows: ROWS, turn: TURN };
    const GROUP: usize = 16;
    const OFFSET: i32 = 32;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &Codebook, tile: &mut Tile<S>, _: usize) {
        let start = if ROWS == 1 { 0 } else { 18 };
        for part in 0..4 {
            let (half, offset) = (part / 2, part % 2 * 16);
            let tops = words::<S, ROWS, TURN>(isa, blocks, start + 128 + 32 * half + offset);
            let at = start + 64 * half + offset;
            let lows = [words::<S, ROWS, TURN>(isa, blocks, at), words::<S, ROWS, TURN>(isa, blocks, at + 32)];
            for word in 0..4 {
                for quarter in 0..4 {
                    let top = isa.shift_left(isa.bits(tops[word], 2 * quarter, 0x0303_0303), 4);
                    let low = isa.nibbles(lows[quarter % 2][word])[quarter / 2];
                    tile.stored[32 * half + 8 * quarter + offset / 4 + word] = isa.or(low, top);
                }
            }
        }
        let factor =
            if ROWS == 1 { isa.halves(isa.columns(blocks, 194)[3])[1] } else { half::<S, ROWS>(isa, blocks, 0) };
        for group in 0..16 {
            let scale = match ROWS {
                1 => isa.shift_left(isa.columns(blocks, 192)[group / 4], 24 - group % 4 * 8),
                _ => isa.shift_left(isa.pick::<ROWS>(blocks, 16 + 8 * group, const { each_row(1) }), 24),
            };
            let scale = isa.shift_right_signed(scale, 24);
            tile.scales[group] = isa.mul(factor, isa.to_floats(scale));
        }
    }
}
