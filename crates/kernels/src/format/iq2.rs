//! IQ2_XXS, IQ2_XS and IQ2_S: an F16 factor, then for each eight weights an index into a [codebook](super::codebook)
//! and their signs, and scales of four bits.

use super::codebook::{byte_pairs, codes, flags, odd_scale, packed_signs, signed, weights, with_eighth_signs};
use super::read::{half, last_words};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub const IQ2_SIZES: [i8; 3] = [8, 25, 43];
const OFFSET: i32 = 43;

/// Each 32 weights have four indexes, and a word with four times seven signs and the scale.
pub struct Iq2Xxs;

impl Quantized<7> for Iq2Xxs {
    const BLOCK: Block = Block::plain(256, 66);
    const OFFSET: i32 = OFFSET;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let factor = factor(isa, blocks);
        for pair in 0..4 {
            let words = isa.columns(blocks, 2 + 16 * pair);
            for second in 0..2 {
                let (group, indexes, rest) = (2 * pair + second, words[2 * second], words[2 * second + 1]);
                tile.scales[group] = odd_scale(isa, factor, rest, 28, 15);
                put::<S, 256>(isa, unpacking, byte_pairs(isa, indexes), packed_signs(isa, rest), tile, group);
            }
        }
    }
}

/// Each eight weights have 16 bits: nine of an index and seven signs. The scales come last.
pub struct Iq2Xs;

impl Quantized<7> for Iq2Xs {
    const BLOCK: Block = Block::plain(256, 74);
    const GROUP: usize = 16;
    const OFFSET: i32 = OFFSET;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        put_scales(isa, blocks, 74, tile);
        for pair in 0..4 {
            let words = isa.columns(blocks, 2 + 16 * pair);
            for second in 0..2 {
                let (a, b) = (words[2 * second], words[2 * second + 1]);
                let (even, odd) =
                    (isa.join_halves(a, isa.shift_left(b, 16)), isa.join_halves(isa.shift_right(a, 16), b));
                let sevens = isa.or(isa.bits(even, 9, 0x007f_007f), isa.bits(odd, 1, 0x7f00_7f00));
                put::<S, 512>(isa, unpacking, [even, odd], with_eighth_signs(isa, sevens), tile, 2 * pair + second);
            }
        }
    }
}

/// The low bytes of 32 indexes, all signs, the indexes' top two bits, and the scales.
pub struct Iq2S;

impl Quantized<7> for Iq2S {
    const BLOCK: Block = Block::plain(256, 82);
    const GROUP: usize = 16;
    const OFFSET: i32 = OFFSET;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        put_scales(isa, blocks, 82, tile);
        let tops = isa.columns(blocks, 66);
        for four in 0..2 {
            let (lows, signs) = (isa.columns(blocks, 2 + 16 * four), isa.columns(blocks, 34 + 16 * four));
            for at in 0..4 {
                let ([even, odd], top) = (byte_pairs(isa, lows[at]), isa.bits(tops[four], 8 * at, 255));
                let top = isa.or(isa.shift_left(top, 8), isa.shift_left(top, 20));
                let indexes = [isa.or(even, isa.bits(top, 0, 0x0300_0300)), isa.or(odd, isa.bits(top, 2, 0x0300_0300))];
                put::<S, 1024>(isa, unpacking, indexes, signs[at], tile, 4 * four + at);
            }
        }
    }
}

#[inline(always)]
fn factor<S: Isa>(isa: S, blocks: Rows) -> S::Floats {
    isa.mul(half::<S, 1>(isa, blocks, 0), isa.floats(0.125))
}

/// From the 16 nibbles before `end`.
#[inline(always)]
fn put_scales<S: Isa>(isa: S, blocks: Rows, end: usize, tile: &mut Tile<S>) {
    let (factor, words) = (factor(isa, blocks), last_words(isa, blocks, end));
    for group in 0..16 {
        tile.scales[group] = odd_scale(isa, factor, words[group / 8], group % 8 * 4, 15);
    }
}

/// Fills in 32 weights. The first of `indexes` has those of their first and third entry.
#[inline(always)]
fn put<S: Isa, const ENTRIES: usize>(
    isa: S,
    unpacking: &mut Unpacking,
    indexes: [S::Ints; 2],
    signs: S::Ints,
    tile: &mut Tile<S>,
    part: usize,
) {
    unpacking.prefetch();
    let all = [
        codes::<S, ENTRIES>(isa, unpacking.codebook, indexes[0]),
        codes::<S, ENTRIES>(isa, unpacking.codebook, indexes[1]),
    ];
    for word in 0..8 {
        let (codes, table) = (all[word / 2 % 2][word / 4], const { signed(&IQ2_SIZES, OFFSET) });
        tile.stored[8 * part + word] = weights(isa, table, codes, word % 2 * 2, 3, flags(isa, signs, 4 * word));
    }
}
