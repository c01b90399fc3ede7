//! What IQ1, IQ2 and IQ3 share: their weights come from a codebook.
//!
//! A block stores an index for each four or eight weights. The codebook's entry at that index has a small code for each
//! of them. The block also has a flag for each weight, which is mostly its sign. A code and its flag stand for one of at
//! most 16 numbers, and that times a scale is the weight.
//!
//! The codebooks belong to ggml, so they are read out of its decoder at run time: see [`crate::reference::learn`].

use crate::isa::Isa;

/// The entries of the largest codebook.
const MOST_ENTRIES: usize = 2048;
/// Where an entry has the nibbles of its first four weights. In this order they are the cheapest to spread out.
const NIBBLES: [usize; 4] = [0, 8, 4, 12];

/// Each entry has four nibbles. A nibble is one code of three bits, or for entries of eight weights two codes of two.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub struct Codebook(
    /// One more than is used, because AVX2 reads four bytes at an entry.
    pub(crate) [u16; MOST_ENTRIES + 1],
);

impl Codebook {
    /// For the formats that have none.
    pub const NONE: &Self = &Self([0; _]);

    /// The code of one of the `length` weights of an entry.
    pub(crate) fn code(&self, entry: usize, length: usize, weight: usize) -> usize {
        usize::from(self.0[entry]) >> shift_of(weight) & if length == 8 { 3 } else { 7 }
    }

    /// Only once for each weight of an entry.
    pub(crate) fn set(&mut self, entry: usize, weight: usize, code: usize) {
        self.0[entry] |= (code << shift_of(weight)) as u16;
    }
}

fn shift_of(weight: usize) -> usize {
    NIBBLES[weight % 4] + 2 * (weight / 4)
}

/// What each code is stored as in a tile: first without its flag, then with it, which makes it negative.
pub const fn signed(sizes: &[i8], offset: i32) -> [i8; 16] {
    let (mut table, mut code) = ([0; 16], 0);
    while code < sizes.len() {
        (table[code], table[8 + code]) = (offset as i8 + sizes[code], offset as i8 - sizes[code]);
        code += 1;
    }
    table
}

/// Looks up the indexes in both halves of each lane. Each entry's nibbles end up in the low halves of four bytes.
#[inline(always)]
pub fn codes<S: Isa, const ENTRIES: usize>(isa: S, codebook: &Codebook, indexes: S::Ints) -> [S::Ints; 2] {
    let both = isa.entries::<ENTRIES>(codebook, indexes);
    [
        isa.join_halves(both, isa.shift_left(both, 12)),
        isa.join_halves(isa.shift_right(both, 16), isa.shift_right(both, 4)),
    ]
}

/// Of the four bytes of each lane, the first and the third, then the second and the fourth, each in half a lane.
#[inline(always)]
pub fn byte_pairs<S: Isa>(isa: S, bytes: S::Ints) -> [S::Ints; 2] {
    [isa.bits(bytes, 0, 0x00ff_00ff), isa.bits(bytes, 8, 0x00ff_00ff)]
}

/// The four bits from `shift` on as the flags of four weights.
#[inline(always)]
pub fn flags<S: Isa>(isa: S, bits: S::Ints, shift: usize) -> S::Ints {
    super::read::spread_bits(isa, bits, shift, 3)
}

/// Four weights, from the bits `mask` of each byte of the codes, after a shift.
#[inline(always)]
pub fn weights<S: Isa>(isa: S, table: [i8; 16], codes: S::Ints, shift: usize, mask: i32, flags: S::Ints) -> S::Ints {
    isa.look_up(isa.table(table), isa.or(isa.bits(codes, shift, mask * 0x0101_0101), flags))
}

/// Completes four bytes with seven signs each. The eighth sign makes the number of minus signs even.
#[inline(always)]
pub fn with_eighth_signs<S: Isa>(isa: S, sevens: S::Ints) -> S::Ints {
    const ODD: i8 = -128;
    const PARITY: [i8; 16] = [0, ODD, ODD, 0, ODD, 0, 0, ODD, ODD, 0, 0, ODD, 0, ODD, ODD, 0];
    let folded = isa.bits(isa.xor(sevens, isa.shift_right(sevens, 4)), 0, 0x0f0f_0f0f);
    isa.or(sevens, isa.look_up(isa.table(PARITY), folded))
}

/// The 32 signs for which the low 28 bits of each lane stand.
#[inline(always)]
pub fn packed_signs<S: Isa>(isa: S, word: S::Ints) -> S::Ints {
    let halves = isa.join_halves(word, isa.shift_left(word, 2));
    let sevens = isa.or(isa.bits(halves, 0, 0x007f_007f), isa.bits(isa.shift_left(halves, 1), 0, 0x7f00_7f00));
    with_eighth_signs(isa, sevens)
}

/// `factor * (2 s + 1)`, where `s` is these bits of each lane.
#[inline(always)]
pub fn odd_scale<S: Isa>(isa: S, factor: S::Floats, word: S::Ints, shift: usize, mask: i32) -> S::Floats {
    isa.mul_add(isa.to_floats(isa.bits(word, shift, mask)), isa.add(factor, factor), factor)
}
