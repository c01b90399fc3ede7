//! Q2_K and Q3_K: 256 weights in 16 groups. Each half of them has 32 bytes, in which each pair of bits belongs to
//! another quarter of the half.

use super::read::{each_row, half, wide_words};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

/// A byte for each group with its scale and its minimum, the weights, and an F16 factor for each of the two. Repacked,
/// the factors come first, and the bytes of the groups come in turns of two.
pub struct Q2K<const ROWS: usize = 1>;

impl<const ROWS: usize> Quantized<5> for Q2K<ROWS> {
    const BLOCK: Block = Block { length: 256, bytes: 84, rows: ROWS, turn: 8 };
    const GROUP: usize = 16;
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let factors = match ROWS {
            1 => isa.halves(isa.columns(blocks, 68)[3]),
            _ => [half::<S, ROWS>(isa, blocks, 0), half::<S, ROWS>(isa, blocks, 2)],
        };
        for pair in 0..8 {
            let bytes = match ROWS {
                1 => isa.shift_right(isa.columns(blocks, 0)[pair / 2], pair % 2 * 16),
                _ => isa.pick::<8>(blocks, 32 + 16 * pair, const { each_row(2) }),
            };
            for byte in 0..2 {
                tile.scales[2 * pair + byte] = isa.mul(factors[0], isa.to_floats(isa.bits(bytes, 8 * byte, 15)));
                tile.minimums[2 * pair + byte] = isa.mul(factors[1], isa.to_floats(isa.bits(bytes, 8 * byte + 4, 15)));
            }
        }
        unpack_pairs::<S, ROWS>(isa, blocks, if ROWS == 1 { 16 } else { 20 }, tile);
    }
}

/// The third bits as Q5_K has its fifth, the weights, the low four and then the top two bits of 16 scales that are 32
/// too high, and an F16 factor.
pub struct Q3K;

impl Quantized<5> for Q3K {
    const BLOCK: Block = Block::plain(256, 110);
    const GROUP: usize = 16;
    const OFFSET: i32 = 4;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        unpack_pairs::<S, 1>(isa, blocks, 32, tile);
        super::q4_k::add_top_bits::<S, 1, 8>(isa, blocks, 0, 2, tile);
        let ([_, first, second, tops], factor) = (isa.columns(blocks, 92), isa.halves(isa.columns(blocks, 94)[3])[1]);
        for four in 0..4 {
            let lows = isa.nibbles([first, second][four % 2])[four / 2];
            let scales = isa.or(lows, isa.shift_left(isa.bits(tops, 2 * four, 0x0303_0303), 4));
            for byte in 0..4 {
                let scale = isa.add(isa.to_floats(isa.bits(scales, 8 * byte, 63)), isa.floats(-32.0));
                tile.scales[4 * four + byte] = isa.mul(factor, scale);
            }
        }
    }
}

#[inline(always)]
pub fn unpack_pairs<S: Isa, const ROWS: usize>(isa: S, blocks: Rows, offset: usize, tile: &mut Tile<S>) {
    for half in 0..2 {
        let words = wide_words::<S, ROWS, 8>(isa, blocks, offset + 32 * half);
        for quarter in 0..4 {
            for word in 0..8 {
                tile.stored[32 * half + 8 * quarter + word] = isa.bits(words[word], 2 * quarter, 0x0303_0303);
            }
        }
    }
}
