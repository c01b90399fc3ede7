//! How numbers are stored. A quantized format only unpacks its blocks into a [`Tile`], and a format of floats
//! only loads a vector: the arithmetic is the same for all.

mod floats;
mod iq4;
mod mxfp4;
mod q2_k;
mod q4_0;
mod q4_k;
mod q5_0;
mod q6_k;
mod q8_0;
mod read;

use std::ffi::c_void;

use crate::rows::Rows;
use bytemuck::{Pod, Zeroable};
pub(crate) use floats::{Bf16, F16, F32, Float, FloatRows, decode_row};
pub(crate) use iq4::IQ4_VALUES;

use crate::isa::{Isa, MOST_LANES};

/// The unit in which a format stores a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The numbers that it holds, and the bytes that they take.
    pub length: usize,
    pub bytes: usize,
    /// How many rows have their blocks interleaved.
    pub rows: usize,
}

/// Work that is generic over a format.
pub(crate) trait Visitor {
    fn floats<F: Float>(self);
    fn quantized<const BITS: u32, Q: Quantized<BITS>>(self);
}

macro_rules! formats {
    (floats: $($float:ident),*; quantized: $($name:ident = $type:ty),*;) => {
        /// GGUF's formats. Those that end in `x8` are the layouts into which ggml repacks them on x86.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Format {
            $($float,)*
            $($name,)*
            /// Any other, for the cache of attention alone.
            Foreign(Foreign),
        }

        impl Format {
            /// All that a [`Product`](crate::Product) takes.
            pub const WEIGHTS: &[Self] = &[$(Self::$float,)* $(Self::$name,)*];

            #[inline(always)]
            pub const fn block(self) -> Block {
                match self {
                    $(Self::$float => Block { length: 1, bytes: $float::BYTES, rows: 1 },)*
                    $(Self::$name => <$type>::BLOCK,)*
                    Self::Foreign(Foreign { block, bytes, .. }) => Block { length: block, bytes, rows: 1 },
                }
            }

            pub(crate) fn visit(self, visitor: impl Visitor) {
                match self {
                    $(Self::$float => visitor.floats::<$float>(),)*
                    $(Self::$name => visitor.quantized::<_, $type>(),)*
                    Self::Foreign(_) => unreachable!("a foreign format has no code here"),
                }
            }
        }
    };
}

formats! {
    floats: F32, F16, Bf16;
    quantized:
        Q8_0 = q8_0::Q8_0,
        Q4_0 = q4_0::Q4_0<1>,
        Q4_0x8 = q4_0::Q4_0<8>,
        Q4_1 = q4_0::Q4_1,
        Q5_0 = q5_0::Q5_0,
        Q5_1 = q5_0::Q5_1,
        Q2K = q2_k::Q2K<1>,
        Q2Kx8 = q2_k::Q2K<8>,
        Q3K = q2_k::Q3K,
        Q4K = q4_k::Q4K<1>,
        Q4Kx8 = q4_k::Q4K<8>,
        Q5K = q4_k::Q5K,
        Q6K = q6_k::Q6K,
        Iq4Nl = iq4::Iq4Nl<1>,
        Iq4Nlx8 = iq4::Iq4Nl<8>,
        Iq4Xs = iq4::Iq4Xs,
        Mxfp4 = mxfp4::Mxfp4<1>,
        Mxfp4x8 = mxfp4::Mxfp4<8>;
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
    /// `None` if the length is no whole number of blocks.
    pub fn row_bytes(self, length: usize) -> Option<usize> {
        let block = self.block();
        length.is_multiple_of(block.length).then(|| (length / block.length).checked_mul(block.bytes))?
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
    pub minimums: [S::Floats; TILE / 16],
}

// SAFETY: any bits make a vector, and vectors of one size leave no padding between them.
unsafe impl<S: Isa> Zeroable for Tile<S> {}
// SAFETY: likewise.
unsafe impl<S: Isa> Pod for Tile<S> {}

/// A quantized format whose stored weights have at most `BITS` bits, which is 4, 5, 6 or 8. With 4, a group has 32.
pub(crate) trait Quantized<const BITS: u32> {
    const BLOCK: Block;
    const GROUP: usize = 32;
    const OFFSET: i32 = 0;
    const HAS_MINIMUMS: bool = false;
    /// Whether its weights are so fine that it pays to round the largest inputs by themselves.
    const HAS_OUTLIER: bool = false;

    /// Unpacks one block of each row into the tile, where it is block number `slot`.
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize);
}
