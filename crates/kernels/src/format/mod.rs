//! How numbers are stored. A quantized format only unpacks its blocks into a [`Tile`], and a format of floats
//! only loads a vector: the arithmetic is the same for all.

mod floats;
mod q4_0;
mod q4_k;
mod q5_0;
mod q6_k;
mod q8_0;
mod rows;

use std::ffi::c_void;

use bytemuck::{Pod, Zeroable};
pub(crate) use floats::{Bf16, F16, F32, Float, FloatRows, decode_row};
pub(crate) use q4_0::{Q4_0, Q4_0x8};
pub(crate) use q4_k::{Q4K, Q4Kx8, Q5K};
pub(crate) use q5_0::Q5_0;
pub(crate) use q6_k::Q6K;
pub(crate) use q8_0::Q8_0;
pub(crate) use rows::Rows;

use crate::isa::{Isa, MOST_LANES};

/// GGUF's formats. Those that end in `x8` are the layouts into which ggml repacks them on x86, eight rows at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    F32,
    F16,
    Bf16,
    Q8_0,
    Q4_0,
    Q4_0x8,
    Q5_0,
    Q4K,
    Q4Kx8,
    Q5K,
    Q6K,
    /// Any other, for the cache of attention alone.
    Foreign(Foreign),
}

/// A format that someone else's code decodes.
#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    block: usize,
    bytes: usize,
    decode: unsafe extern "C" fn(*const c_void, *mut f32, i64),
}

const LONGEST_FOREIGN_BLOCK: usize = 256;

impl Foreign {
    /// `None` unless a block has 16, 32, 64, 128 or 256 numbers.
    ///
    /// # Safety
    /// `decode(from, to, count)` must read `count / block * bytes` bytes and write `count` floats, on any thread.
    pub unsafe fn new(
        block: usize,
        bytes: usize,
        decode: unsafe extern "C" fn(*const c_void, *mut f32, i64),
    ) -> Option<Self> {
        (block >= MOST_LANES && LONGEST_FOREIGN_BLOCK.is_multiple_of(block)).then_some(Self { block, bytes, decode })
    }
}

impl PartialEq for Foreign {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.decode, other.decode)
    }
}

impl Format {
    /// All that a [`Product`](crate::Product) takes.
    pub const WEIGHTS: [Self; 11] = [
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q4_0x8,
        Self::Q5_0,
        Self::Q4K,
        Self::Q4Kx8,
        Self::Q5K,
        Self::Q6K,
    ];

    /// The numbers in a block of one row, and the bytes that they take.
    #[inline(always)]
    pub const fn block(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::Bf16 => (1, 2),
            Self::Q8_0 => (32, 34),
            Self::Q4_0 | Self::Q4_0x8 => (32, 18),
            Self::Q5_0 => (32, 22),
            Self::Q4K | Self::Q4Kx8 => (256, 144),
            Self::Q5K => (256, 176),
            Self::Q6K => (256, 210),
            Self::Foreign(Foreign { block, bytes, .. }) => (block, bytes),
        }
    }

    /// `None` if the length is no whole number of blocks.
    pub fn row_bytes(self, length: usize) -> Option<usize> {
        let (block, bytes) = self.block();
        length.is_multiple_of(block).then(|| (length / block).checked_mul(bytes))?
    }

    /// How many rows share their blocks.
    pub const fn interleaved_rows(self) -> usize {
        if matches!(self, Self::Q4_0x8 | Self::Q4Kx8) { 8 } else { 1 }
    }

    /// Whether [`Attention`](crate::Attention) reads a cache in this format.
    pub fn is_for_caches(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16 | Self::Q8_0 | Self::Foreign(_))
    }
}

/// The columns of a tile.
pub(crate) const TILE: usize = 256;

/// Up to [`TILE`] columns of as many rows as a vector has lanes, with a row in each lane.
///
/// A weight is `scale * (stored - OFFSET) - minimum`, with a scale and a minimum for each `GROUP` columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Tile<S: Isa> {
    /// Each lane holds four neighbouring columns, a byte each.
    pub stored: [S::Ints; TILE / 4],
    pub scales: [S::Floats; TILE / 16],
    pub minimums: [S::Floats; TILE / 32],
}

// SAFETY: any bits make a vector, and vectors of one size leave no padding between them.
unsafe impl<S: Isa> Zeroable for Tile<S> {}
// SAFETY: likewise.
unsafe impl<S: Isa> Pod for Tile<S> {}

/// A quantized format whose stored weights have `BITS` bits.
pub(crate) trait Quantized<const BITS: u32> {
    const FORMAT: Format;
    const GROUP: usize = 32;
    const OFFSET: i32 = 0;
    const HAS_MINIMUMS: bool = false;

    /// Unpacks one block of each row into the tile, where it is block number `slot`.
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize);
}

/// Picks the eight F16 numbers that start a block of eight interleaved rows, one for each lane.
#[inline(always)]
fn half_for_each_row<S: Isa>(isa: S, blocks: Rows, offset: usize) -> S::Floats {
    const INDEXES: [[i8; 4]; 8] = [
        [0, 1, -1, -1],
        [2, 3, -1, -1],
        [4, 5, -1, -1],
        [6, 7, -1, -1],
        [8, 9, -1, -1],
        [10, 11, -1, -1],
        [12, 13, -1, -1],
        [14, 15, -1, -1],
    ];
    isa.halves(isa.pick(blocks, offset, INDEXES))[0]
}
