//! IQ1_S and IQ1_M: each eight weights have an index of 11 bits into a [codebook](super::codebook) of -1, 0 and 1.
//! An eighth is added to each of those, or taken away if its flag is set. Scales have three bits.

use super::codebook::{byte_pairs, codes, odd_scale, weights};
use super::read::{half, last_words};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

/// Eight times the numbers, and `OFFSET` more.
const TABLE: [i8; 16] = [2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16, 0, 0, 0, 0, 0];
const OFFSET: i32 = 9;

/// An F16 factor and the indexes' low bytes. Then each 32 weights have 16 bits: their four indexes' top bits, the scale
/// and one flag for all.
pub struct Iq1S;

impl Quantized<5> for Iq1S {
    const BLOCK: Block = Block::plain(256, 50);
    const OFFSET: i32 = OFFSET;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let factor = isa.mul(half::<S, 1>(isa, blocks, 0), isa.floats(0.125));
        let (lows, rests) = (isa.wide_columns(blocks, 2), isa.columns(blocks, 34));
        for group in 0..8 {
            let rest = isa.bits(rests[group / 2], group % 2 * 16, 0xffff);
            tile.scales[group] = odd_scale(isa, factor, rest, 12, 7);
            let top = isa.join_halves(isa.shift_left(rest, 5), isa.shift_left(rest, 15));
            let tops = [isa.shift_left(top, 3), top];
            put(isa, unpacking, lows[group], tops, [flag(isa, rest, 15); 4], tile, group);
        }
    }
}

/// The indexes' low bytes, then a nibble for each with its top bits and its flag. Last, four times 16 bits with four
/// scales each, and a quarter of an F16 factor.
pub struct Iq1M;

impl Quantized<5> for Iq1M {
    const BLOCK: Block = Block::plain(256, 56);
    const GROUP: usize = 16;
    const OFFSET: i32 = OFFSET;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        let scales @ [a, b] = last_words(isa, blocks, 56);
        let low = isa.or(isa.bits(a, 12, 0xf), isa.bits(a, 24, 0xf0));
        let high = isa.or(isa.bits(b, 4, 0xf00), isa.bits(b, 16, 0xf000));
        let factor = isa.mul(isa.halves(isa.or(low, high))[0], isa.floats(0.125));
        for group in 0..16 {
            tile.scales[group] = odd_scale(isa, factor, scales[group / 8], group / 4 % 2 * 16 + group % 4 * 3, 7);
        }
        let (lows, rests) = (isa.wide_columns(blocks, 0), isa.columns(blocks, 32));
        for part in 0..8 {
            let rest = isa.bits(rests[part / 2], part % 2 * 16, 0xffff);
            let top = isa.join_halves(isa.shift_left(rest, 8), isa.shift_left(rest, 16));
            let flags = [flag(isa, rest, 3), flag(isa, rest, 7), flag(isa, rest, 11), flag(isa, rest, 15)];
            put(isa, unpacking, lows[part], [top, isa.shift_right(top, 4)], flags, tile, part);
        }
    }
}

/// This bit as the flag of four weights.
#[inline(always)]
fn flag<S: Isa>(isa: S, word: S::Ints, bit: usize) -> S::Ints {
    isa.bits(isa.shift_right_signed(isa.shift_left(word, 31 - bit), 31), 0, 0x0808_0808)
}

/// Fills in 32 weights. `tops` has the top bits where the [`byte_pairs`] of `lows` lack them, among others.
#[inline(always)]
fn put<S: Isa>(
    isa: S,
    unpacking: &mut Unpacking,
    lows: S::Ints,
    tops: [S::Ints; 2],
    flags: [S::Ints; 4],
    tile: &mut Tile<S>,
    part: usize,
) {
    unpacking.prefetch();
    let lows = byte_pairs(isa, lows);
    for odd in 0..2 {
        let codes = codes::<S, 2048>(isa, unpacking.codebook, isa.or(lows[odd], isa.bits(tops[odd], 0, 0x0700_0700)));
        for at in 0..4 {
            let entry = at / 2 * 2 + odd;
            tile.stored[8 * part + 2 * entry + at % 2] =
                weights(isa, TABLE, codes[at / 2], at % 2 * 2, 3, flags[entry]);
        }
    }
}
