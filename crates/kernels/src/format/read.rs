//! Reads the parts that many formats have, with a row in each lane.
//!
//! `ROWS` is 1 for GGUF's own layout. In ggml's repacked ones, 4 or 8 rows share a block that is so many times as long.
//! It has each field for all of them in turn, and their weights in turns of `TURN` bytes.

use super::Rows;
use crate::isa::Isa;

/// For [`Isa::pick`]: row `r` gets the `length` bytes from `r * length` on.
pub const fn each_row(length: i8) -> [[i8; 4]; 8] {
    let (mut indexes, mut index) = ([[-1; 4]; 8], 0);
    while index < 8 * length {
        indexes[(index / length) as usize][(index % length) as usize] = index;
        index += 1;
    }
    indexes
}

/// An F16 number.
#[inline(always)]
pub fn half<S: Isa, const ROWS: usize>(isa: S, blocks: Rows, offset: usize) -> S::Floats {
    let word = match ROWS {
        1 => isa.columns(blocks, offset)[0],
        _ => isa.pick::<ROWS>(blocks, ROWS * offset, const { each_row(2) }),
    };
    isa.halves(word)[0]
}

/// The eight bytes before `end`, in GGUF's layout.
#[inline(always)]
pub fn last_words<S: Isa>(isa: S, blocks: Rows, end: usize) -> [S::Ints; 2] {
    let [.., a, b] = isa.columns(blocks, end - 16);
    [a, b]
}

/// 16 bytes of weights.
#[inline(always)]
pub fn words<S: Isa, const ROWS: usize, const TURN: usize>(isa: S, blocks: Rows, offset: usize) -> [S::Ints; 4] {
    if ROWS == 1 {
        return isa.columns(blocks, offset);
    }
    let [a, b] = isa.repacked::<ROWS, TURN>(blocks, ROWS * offset);
    let [c, d] = isa.repacked::<ROWS, TURN>(blocks, ROWS * (offset + 8));
    [a, b, c, d]
}

/// 32 bytes of weights.
#[inline(always)]
pub fn wide_words<S: Isa, const ROWS: usize, const TURN: usize>(isa: S, blocks: Rows, offset: usize) -> [S::Ints; 8] {
    if ROWS == 1 {
        return isa.wide_columns(blocks, offset);
    }
    let [a, b, c, d] = words::<S, ROWS, TURN>(isa, blocks, offset);
    let [e, f, g, h] = words::<S, ROWS, TURN>(isa, blocks, offset + 16);
    [a, b, c, d, e, f, g, h]
}

/// The low nibbles of 16 bytes of weights, then the high ones.
#[inline(always)]
pub fn nibbles<S: Isa, const ROWS: usize, const TURN: usize>(isa: S, blocks: Rows, offset: usize) -> [S::Ints; 8] {
    let (words, mut nibbles) = (words::<S, ROWS, TURN>(isa, blocks, offset), [isa.ints(0); 8]);
    for word in 0..4 {
        [nibbles[word], nibbles[word + 4]] = isa.nibbles(words[word]);
    }
    nibbles
}

/// Gives each byte of a lane one of the four bits from `shift` on, as its bit number `to`, which is at most 7.
#[inline(always)]
pub fn spread_bits<S: Isa>(isa: S, bits: S::Ints, shift: usize, to: usize) -> S::Ints {
    // The product holds four copies of the four bits, each with another of them at that place of its byte.
    isa.bits(isa.mul_ints(isa.bits(bits, shift, 15), isa.ints(0x0020_4081 << to)), 0, 0x0101_0101 << to)
}
