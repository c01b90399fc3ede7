//! The formats that are read as floats.

use super::Format;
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

/// Decodes `length` numbers in a format for caches, and fills the last vector that they reach with zeros.
#[inline(always)]
pub(crate) fn decode_row<S: Isa>(isa: S, format: Format, bytes: &[u8], length: usize, row: &mut [S::Floats]) {
    let row = &mut row[..length.div_ceil(S::LANES)];
    match format {
        Format::F32 => decode_floats::<S, F32>(isa, bytes, length, row),
        Format::F16 => decode_floats::<S, F16>(isa, bytes, length, row),
        Format::Bf16 => decode_floats::<S, Bf16>(isa, bytes, length, row),
        Format::Q8_0 => {
            for (block, vectors) in bytes.as_chunks::<34>().0.iter().zip(row.chunks_exact_mut(32 / S::LANES)) {
                let scale = isa.halves(isa.ints(u16::from_le_bytes([block[0], block[1]]).into()))[0];
                for (vector, bytes) in vectors.iter_mut().zip(block[2..].chunks_exact(S::LANES)) {
                    // SAFETY: the chunk has a byte for each lane.
                    *vector = isa.mul(scale, unsafe { isa.load_i8(bytes.as_ptr()) });
                }
            }
        }
        Format::Foreign(foreign) => {
            let (bytes, row) =
                (&bytes[..length.div_ceil(foreign.block) * foreign.bytes], bytemuck::cast_slice_mut(row));
            row[length..].fill(0.0);
            // SAFETY: both slices are as long as `Foreign::new` asks for.
            unsafe { (foreign.decode)(bytes.as_ptr().cast(), row.as_mut_ptr(), length as i64) }
        }
        _ => unreachable!("{format:?} is not for caches"),
    }
}

#[inline(always)]
fn decode_floats<S: Isa, F: Float>(isa: S, bytes: &[u8], length: usize, row: &mut [S::Floats]) {
    let chunks = bytes[..length * F::BYTES].chunks_exact(S::LANES * F::BYTES);
    if !chunks.remainder().is_empty() {
        row[length / S::LANES] = F::load_some(isa, chunks.remainder(), length % S::LANES);
    }
    for (vector, chunk) in row.iter_mut().zip(chunks) {
        // SAFETY: the chunk has a number for each lane.
        *vector = unsafe { F::load(isa, chunk.as_ptr()) };
    }
}
