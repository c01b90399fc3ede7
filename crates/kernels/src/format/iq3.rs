//! IQ3_XXS and IQ3_S: an F16 factor, then a byte for each four weights, which indexes a [codebook](super::codebook).

use super::codebook::{byte_pairs, codes, flags, odd_scale, packed_signs, signed, weights};
use super::read::{half, last_words};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub const IQ3_XXS_SIZES: [i8; 8] = [2, 6, 10, 14, 18, 22, 26, 31];
pub const IQ3_S_SIZES: [i8; 8] = [1, 3, 5, 7, 9, 11, 13, 15];

/// After the indexes, each 32 weights have a word with four times seven signs and the scale.
pub struct Iq3Xxs;

impl Quantized<6> for Iq3Xxs {
    const BLOCK: Block = Block::plain(256, 98);
    const OFFSET: i32 = 31;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let (factor, rest) = (isa.mul(half::<S, 1>(isa, blocks, 0), isa.floats(0.5)), isa.wide_columns(blocks, 66));
        for pair in 0..4 {
            let words = isa.columns(blocks, 2 + 16 * pair);
            for second in 0..2 {
                let (group, table) = (2 * pair + second, const { signed(&IQ3_XXS_SIZES, Self::OFFSET) });
                tile.scales[group] = odd_scale(isa, factor, rest[group], 28, 15);
                let indexes = [byte_pairs(isa, words[2 * second]), byte_pairs(isa, words[2 * second + 1])];
                put::<S, 256>(isa, unpacking, table, indexes, packed_signs(isa, rest[group]), tile, group);
            }
        }
    }
}

/// After the indexes come a ninth bit for each, all signs, and eight scales of four bits.
pub struct Iq3S;

impl Quantized<5> for Iq3S {
    const BLOCK: Block = Block::plain(256, 110);
    const OFFSET: i32 = 15;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let (factor, [_, scales]) = (half::<S, 1>(isa, blocks, 0), last_words(isa, blocks, 110));
        let (ninth_bits, signs) = (last_words(isa, blocks, 74), isa.wide_columns(blocks, 74));
        for pair in 0..4 {
            let words = isa.columns(blocks, 2 + 16 * pair);
            for second in 0..2 {
                let (group, table) = (2 * pair + second, const { signed(&IQ3_S_SIZES, Self::OFFSET) });
                tile.scales[group] = odd_scale(isa, factor, scales, 4 * group, 15);
                // A lane's two indexes are two apart, and so are their bits here.
                let ninth = isa.bits(ninth_bits[group / 4], group % 4 * 8, 255);
                let ninth = isa.or(isa.shift_left(ninth, 8), isa.shift_left(ninth, 22));
                let mut indexes = [byte_pairs(isa, words[2 * second]), byte_pairs(isa, words[2 * second + 1])];
                for at in 0..4 {
                    let indexes = &mut indexes[at / 2][at % 2];
                    *indexes = isa.or(*indexes, isa.bits(ninth, at / 2 * 4 + at % 2, 0x0100_0100));
                }
                put::<S, 512>(isa, unpacking, table, indexes, signs[group], tile, group);
            }
        }
    }
}

/// Fills in 32 weights, from the [`byte_pairs`] of two words of indexes.
#[inline(always)]
fn put<S: Isa, const ENTRIES: usize>(
    isa: S,
    unpacking: &mut Unpacking,
    table: [i8; 16],
    indexes: [[S::Ints; 2]; 2],
    signs: S::Ints,
    tile: &mut Tile<S>,
    group: usize,
) {
    unpacking.prefetch();
    for at in 0..4 {
        let codes = codes::<S, ENTRIES>(isa, unpacking.codebook, indexes[at / 2][at % 2]);
        for upper in 0..2 {
            let word = at / 2 * 4 + at % 2 + 2 * upper;
            tile.stored[8 * group + word] = weights(isa, table, codes[upper], 0, 7, flags(isa, signs, 4 * word));
        }
    }
}
