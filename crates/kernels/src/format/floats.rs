//! The formats that are read as floats.

use super::{Format, LONGEST_FOREIGN_BLOCK};
use crate::isa::{Isa, MOST_LANES};

pub(crate) trait Float {
    /// The bytes of one number.
    const BYTES: usize;

    /// # Safety
    /// It reads `S::LANES` numbers at the address.
    unsafe fn load<S: Isa>(isa: S, address: *const u8) -> S::Floats;

    /// The first `count` numbers of `bytes`, which are at most a vector's worth, then zeros.
    #[inline(always)]
    fn load_some<S: Isa>(isa: S, bytes: &[u8], count: usize) -> S::Floats {
        let mut padded = [0; 4 * MOST_LANES];
        padded[..count * Self::BYTES].copy_from_slice(&bytes[..count * Self::BYTES]);
        // SAFETY: `padded` holds the longest vector of the widest numbers.
        unsafe { Self::load(isa, padded.as_ptr()) }
    }
}

pub struct F32;
pub struct F16;
pub struct Bf16;
/// A sign, four bits of exponent and three more.
pub struct F8;

impl Float for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn load<S: Isa>(_: S, address: *const u8) -> S::Floats {
        // SAFETY: the caller vouches for the address.
        unsafe { address.cast::<S::Floats>().read_unaligned() }
    }
}

impl Float for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<S: Isa>(isa: S, address: *const u8) -> S::Floats {
        // SAFETY: the caller vouches for the address.
        unsafe { isa.load_f16(address) }
    }
}

impl Float for Bf16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<S: Isa>(isa: S, address: *const u8) -> S::Floats {
        // SAFETY: the caller vouches for the address.
        unsafe { isa.load_bf16(address) }
    }
}

impl Float for F8 {
    const BYTES: usize = 1;

    #[inline(always)]
    unsafe fn load<S: Isa>(isa: S, address: *const u8) -> S::Floats {
        // SAFETY: the caller vouches for the address.
        from_f8(isa, unsafe { isa.load_i8(address) })
    }
}

/// Takes bytes that are widened with their sign. Their bits go into an F16, whose exponents start 8 lower.
#[inline(always)]
pub fn from_f8<S: Isa>(isa: S, bytes: S::Ints) -> S::Floats {
    isa.mul(isa.halves(isa.bits(isa.shift_left(bytes, 7), 0, 0xbf80))[0], isa.floats(256.0))
}

/// The first `length` numbers of `count` rows, in a format for caches.
#[derive(Clone, Copy)]
pub(crate) struct FloatRows<'a> {
    pub format: Format,
    pub bytes: &'a [u8],
    pub stride: usize,
    pub count: usize,
    pub length: usize,
}

impl FloatRows<'_> {
    /// Calls `put(row, number of the vector in its row, vector)` for all of them. A row's last vector ends in zeros.
    #[inline(always)]
    pub fn decode<S: Isa>(self, isa: S, mut put: impl FnMut(usize, usize, S::Floats)) {
        let Self { format, bytes, stride, count, length } = self;
        match format {
            Format::F32 => self.decode_floats::<S, F32>(isa, put),
            Format::F16 => self.decode_floats::<S, F16>(isa, put),
            Format::Bf16 => self.decode_floats::<S, Bf16>(isa, put),
            Format::F8 => self.decode_floats::<S, F8>(isa, put),
            Format::Q8_0 => {
                let parts = 32 / S::LANES;
                for block in 0..length / 32 {
                    for row in 0..count {
                        let block_bytes = &bytes[row * stride + 34 * block..][..34];
                        let scale = [u16::from_le_bytes([block_bytes[0], block_bytes[1]]); MOST_LANES];
                        // SAFETY: there is a number for each lane.
                        let scale = unsafe { isa.load_f16(scale.as_ptr().cast()) };
                        for part in 0..parts {
                            // SAFETY: likewise, among the 32 after the scale.
                            let values = unsafe { isa.load_i8(block_bytes.as_ptr().add(2 + part * S::LANES)) };
                            put(row, block * parts + part, isa.mul(scale, isa.to_floats(values)));
                        }
                    }
                }
            }
            Format::Foreign(foreign) => {
                let mut numbers = [0f32; LONGEST_FOREIGN_BLOCK];
                for (row, first) in
                    (0..count).flat_map(|row| (0..length).step_by(LONGEST_FOREIGN_BLOCK).map(move |it| (row, it)))
                {
                    let numbers_left = (length - first).min(LONGEST_FOREIGN_BLOCK);
                    let blocks = &bytes[row * stride + first / foreign.block * foreign.bytes..];
                    assert!(numbers_left.div_ceil(foreign.block) * foreign.bytes <= blocks.len());
                    // SAFETY: both are as long as `Foreign::new` asks for.
                    unsafe { (foreign.decode)(blocks.as_ptr().cast(), numbers.as_mut_ptr(), numbers_left as i64) };
                    for (vector, part) in (first / S::LANES..).zip(numbers[..numbers_left].chunks_exact(S::LANES)) {
                        put(row, vector, bytemuck::pod_read_unaligned(bytemuck::cast_slice(part)));
                    }
                }
            }
            _ => unreachable!("{format:?} is not for caches"),
        }
    }

    #[inline(always)]
    fn decode_floats<S: Isa, F: Float>(self, isa: S, mut put: impl FnMut(usize, usize, S::Floats)) {
        let Self { bytes, stride, count, length, .. } = self;
        let (whole, vector_bytes) = (length / S::LANES, S::LANES * F::BYTES);
        assert!((count - 1) * stride + length * F::BYTES <= bytes.len());
        // SAFETY: each vector is within its row, which the assertion has found within `bytes`.
        let address = |row: usize, vector: usize| unsafe { bytes.as_ptr().add(row * stride + vector * vector_bytes) };
        // Rows are often a page apart and share a set of the cache, so a line is used up when it is first read.
        for four in 0..whole / 4 {
            for row in 0..count {
                for vector in 0..4 {
                    // SAFETY: likewise.
                    put(row, 4 * four + vector, unsafe { F::load(isa, address(row, 4 * four + vector)) });
                }
            }
        }
        for vector in whole - whole % 4..whole {
            for row in 0..count {
                // SAFETY: likewise.
                put(row, vector, unsafe { F::load(isa, address(row, vector)) });
            }
        }
        for row in 0..if length.is_multiple_of(S::LANES) { 0 } else { count } {
            put(row, whole, F::load_some(isa, &bytes[row * stride + whole * vector_bytes..], length % S::LANES));
        }
    }
}

/// Decodes one row of `F32` or `F16` numbers.
#[inline(always)]
pub(crate) fn decode_row<S: Isa>(isa: S, format: Format, bytes: &[u8], length: usize, row: &mut [S::Floats]) {
    let rows = FloatRows { format, bytes, stride: 0, count: 1, length };
    match format {
        Format::F16 => rows.decode_floats::<S, F16>(isa, |_, vector, value| row[vector] = value),
        _ => rows.decode_floats::<S, F32>(isa, |_, vector, value| row[vector] = value),
    }
}
