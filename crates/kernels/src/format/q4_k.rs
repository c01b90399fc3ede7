//! Q4_K and Q5_K: 256 weights in eight groups.
//!
//! A block starts with two F16 factors, for the groups' scales and for their minimums, and 12 bytes that hold
//! those as 6-bit numbers. Then each 32 bytes have a group in their low nibbles and the next in their high ones.

use super::{Format, Quantized, Rows, Tile, half_for_each_row};
use crate::isa::Isa;

pub struct Q4K;

impl Quantized<4> for Q4K {
    const FORMAT: Format = Format::Q4K;
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, _: usize) {
        unpack_scales(isa, blocks, tile);
        unpack_nibbles(isa, blocks, 16, tile);
    }
}

/// Has 32 more bytes before the nibbles. Bit `g` of byte `i` is the fifth bit of weight `i` of group `g`.
pub struct Q5K;

impl Quantized<5> for Q5K {
    const FORMAT: Format = Format::Q5K;
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, _: usize) {
        unpack_scales(isa, blocks, tile);
        unpack_nibbles(isa, blocks, 48, tile);
        for half in 0..2 {
            let words = isa.columns(blocks, 16 + 16 * half);
            for group in 0..8 {
                for word in 0..4 {
                    let fifth_bits = isa.shift_left(isa.bits(words[word], group, 0x0101_0101), 4);
                    let stored = &mut tile.stored[8 * group + 4 * half + word];
                    *stored = isa.or(*stored, fifth_bits);
                }
            }
        }
    }
}

/// The 12 bytes are three words. The first four scales and minimums are the low six bits of the bytes of the
/// first two. The others have their low bits in the nibbles of the third, and their top two in what is left.
#[inline(always)]
fn unpack_scales<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>) {
    let words = isa.columns(blocks, 0);
    let (factors, nibbles) = (isa.halves(words[0]), isa.nibbles(words[3]));
    for (kind, numbers) in [&mut tile.scales[..8], &mut tile.minimums].into_iter().enumerate() {
        let word = words[1 + kind];
        let packed = [word, isa.or(nibbles[kind], isa.bits(word, 2, 0x3030_3030))];
        for group in 0..8 {
            numbers[group] = isa.mul(factors[kind], isa.to_floats(isa.bits(packed[group / 4], group % 4 * 8, 63)));
        }
    }
}

#[inline(always)]
fn unpack_nibbles<S: Isa>(isa: S, blocks: Rows, offset: usize, tile: &mut Tile<S>) {
    for part in 0..8 {
        let words = isa.columns(blocks, offset + 16 * part);
        for word in 0..4 {
            let at = part / 2 * 16 + part % 2 * 4 + word;
            [tile.stored[at], tile.stored[at + 8]] = isa.nibbles(words[word]);
        }
    }
}

/// Eight rows of Q4_K: their factors of each kind, then 12 bytes for each group, packed as above but holding one
/// scale and minimum for each row, then the rows' nibbles in turns of eight bytes.
pub struct Q4Kx8;

const NONE: [i8; 4] = [-1; 4];
/// For each row, the bytes that hold six bits, the top two bits and the low four of its scale and its minimum.
const WHOLE: [[i8; 4]; 8] = [[0, 4, -1, -1], [1, 5, -1, -1], [2, 6, -1, -1], [3, 7, -1, -1], NONE, NONE, NONE, NONE];
const TOP: [[i8; 4]; 8] = [NONE, NONE, NONE, NONE, WHOLE[0], WHOLE[1], WHOLE[2], WHOLE[3]];
const LOW: [[i8; 4]; 8] =
    [NONE, NONE, NONE, NONE, [8, -1, -1, -1], [9, -1, -1, -1], [10, -1, -1, -1], [11, -1, -1, -1]];

impl Quantized<4> for Q4Kx8 {
    const FORMAT: Format = Format::Q4Kx8;
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, _: usize) {
        let factors = [half_for_each_row(isa, blocks, 0), half_for_each_row(isa, blocks, 16)];
        for group in 0..8 {
            let offset = 32 + 12 * group;
            let low = isa.pick(blocks, offset, LOW);
            let low = isa.bits(isa.or(low, isa.shift_left(low, 4)), 0, 0x0f0f);
            let whole = isa.bits(isa.pick(blocks, offset, WHOLE), 0, 0x3f3f);
            let both = isa.or(isa.or(whole, low), isa.bits(isa.pick(blocks, offset, TOP), 2, 0x3030));
            tile.scales[group] = isa.mul(factors[0], isa.to_floats(isa.bits(both, 0, 63)));
            tile.minimums[group] = isa.mul(factors[1], isa.to_floats(isa.shift_right(both, 8)));
        }
        for turn in 0..16 {
            let words = isa.even_and_odd(blocks, 128 + 64 * turn);
            for word in 0..2 {
                let at = turn / 4 * 16 + turn % 4 * 2 + word;
                [tile.stored[at], tile.stored[at + 8]] = isa.nibbles(words[word]);
            }
        }
    }
}
