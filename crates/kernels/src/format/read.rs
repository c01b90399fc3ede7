//! Reads the parts that many formats have, with a row in each lane.
//!
//! `ROWS` is 1 for GGUF's own layout and 8 for ggml's repacked one. There, eight rows share a block that is eight
//! times as long. It has each field for all of them in turn, and their weights in turns of eight bytes.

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
    let word =
        if ROWS == 1 { isa.columns(blocks, offset)[0] } else { isa.pick(blocks, 8 * offset, const { each_row(2) }) };
    isa.halves(word)[0]
}

/// 16 bytes of weights.
#[inline(always)]
pub fn words<S: Isa, const ROWS: usize>(isa: S, blocks: Rows, offset: usize) -> [S::Ints; 4] {
    if ROWS == 1 {
        return isa.columns(blocks, offset);
    }
    let ([a, b], [c, d]) = (isa.even_and_odd(blocks, 8 * offset), isa.even_and_odd(blocks, 8 * offset + 64));
    [a, b, c, d]
}

/// The low nibbles of 16 bytes of weights, then the high ones.
#[inline(always)]
pub fn nibbles<S: Isa, const ROWS: usize>(isa: S, blocks: Rows, offset: usize) -> [S::Ints; 8] {
    let (words, mut nibbles) = (words::<S, ROWS>(isa, blocks, offset), [isa.ints(0); 8]);
    for word in 0..4 {
        [nibbles[word], nibbles[word + 4]] = isa.nibbles(words[word]);
    }
    nibbles
}
