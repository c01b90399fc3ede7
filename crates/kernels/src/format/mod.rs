//! How numbers are stored. A quantized format only unpacks its blocks into a [`Tile`], and a format of floats
//! only loads a vector: the arithmetic is the same for all.

mod codebook;
mod floats;
mod fp4;
mod iq1;
mod iq2;
mod iq3;
mod iq4;
mod q1_0;
mod q2_k;
mod q4_0;
mod q4_k;
mod q5_0;
mod q6_k;
mod q8_0;
mod read;
mod ternary;

use std::ffi::c_void;

use crate::rows::Rows;
use bytemuck::{Pod, Zeroable};
pub use codebook::Codebook;
pub(crate) use floats::{Bf16, F8, F16, F32, Float, FloatRows, decode_row};
pub(crate) use iq2::IQ2_SIZES;
pub(crate) use iq3::{IQ3_S_SIZES, IQ3_XXS_SIZES};
pub(crate) use iq4::IQ4_VALUES;

use crate::isa::{Isa, MOST_LANES};
use crate::prefetch::Prefetcher;

/// The unit in which a format stores a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The numbers that it holds, and the bytes that they take.
    pub length: usize,
    pub bytes: usize,
    /// How many rows have their blocks interleaved, and how many bytes of weights each has in its turn.
    pub rows: usize,
    pub turn: usize,
}

impl Block {
    const fn plain(length: usize, bytes: usize) -> Self {
        Self { length, bytes, rows: 1, turn: 8 }
    }
}

/// Work that is generic over a format.
pub(crate) trait Visitor {
    fn floats<F: Float>(self);
    fn quantized<const BITS: u32, Q: Quantized<BITS>>(self);
}

macro_rules! formats {
    (
        floats: $($float:ident),*;
        quantized: $($name:ident = $type:ty),*;
        repacked: $($(#[$only:meta])? $layout:ident of $plain:ident = $repacked:ty),*;
    ) => {
        /// GGUF's formats, and the layouts into which ggml repacks them. In `Q4K8x4`, 8 rows take turns after 4 bytes.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Format {
            $($float,)*
            $($name,)*
            $($(#[$only])? $layout,)*
            /// Any other, for the cache of attention alone.
            Foreign(Foreign),
        }

        impl Format {
            /// All that a [`Product`](crate::Product) takes.
            pub const WEIGHTS: &[Self] = &[$(Self::$float,)* $(Self::$name,)* $($(#[$only])? Self::$layout,)*];

            #[inline(always)]
            pub const fn block(self) -> Block {
                match self {
                    $(Self::$float => Block::plain(1, $float::BYTES),)*
                    $(Self::$name => <$type>::BLOCK,)*
                    $($(#[$only])? Self::$layout => <$repacked>::BLOCK,)*
                    Self::Foreign(Foreign { block, bytes, .. }) => Block::plain(block, bytes),
                }
            }

            /// The format as it is in a file, before any repacking.
            pub fn plain(self) -> Self {
                match self {
                    $($(#[$only])? Self::$layout => Self::$plain,)*
                    _ => self,
                }
            }

            pub(crate) fn visit(self, visitor: impl Visitor) {
                match self {
                    $(Self::$float => visitor.floats::<$float>(),)*
                    $(Self::$name => visitor.quantized::<_, $type>(),)*
                    $($(#[$only])? Self::$layout => visitor.quantized::<_, $repacked>(),)*
                    Self::Foreign(_) => unreachable!("a foreign format has no code here"),
                }
            }
        }
    };
}

formats! {
    floats: F32, F16, Bf16, F8;
    quantized:
        Q8_0 = q8_0::Q8_0,
        Q1_0 = q1_0::Q1_0,
        Q2_0 = q1_0::Q2_0,
        Q4_0 = q4_0::Q4_0,
        Q4_1 = q4_0::Q4_1,
        Q5_0 = q5_0::Q5_0,
        Q5_1 = q5_0::Q5_1,
        Q2K = q2_k::Q2K,
        Q3K = q2_k::Q3K,
        Q4K = q4_k::Q4K,
        Q5K = q4_k::Q5K,
        Q6K = q6_k::Q6K,
        Iq1S = iq1::Iq1S,
        Iq1M = iq1::Iq1M,
        Iq2Xxs = iq2::Iq2Xxs,
        Iq2Xs = iq2::Iq2Xs,
        Iq2S = iq2::Iq2S,
        Iq3Xxs = iq3::Iq3Xxs,
        Iq3S = iq3::Iq3S,
        Iq4Nl = iq4::Iq4Nl,
        Iq4Xs = iq4::Iq4Xs,
        Tq1_0 = ternary::Tq1_0,
        Tq2_0 = ternary::Tq2_0,
        Mxfp4 = fp4::Mxfp4,
        Nvfp4 = fp4::Nvfp4;
    repacked:
        Q4_0_8x8 of Q4_0 = q4_0::Q4_0<8, 8>,
        Q4K8x8 of Q4K = q4_k::Q4K<8, 8>,
        #[cfg(target_arch = "x86_64")] Q2K8x8 of Q2K = q2_k::Q2K<8>,
        #[cfg(target_arch = "x86_64")] Iq4Nl8x8 of Iq4Nl = iq4::Iq4Nl<8, 8>,
        #[cfg(target_arch = "x86_64")] Mxfp4_8x8 of Mxfp4 = fp4::Mxfp4<8, 8>,
        #[cfg(target_arch = "aarch64")] Q8_0_4x4 of Q8_0 = q8_0::Q8_0<4, 4>,
        #[cfg(target_arch = "aarch64")] Q8_0_4x8 of Q8_0 = q8_0::Q8_0<4, 8>,
        #[cfg(target_arch = "aarch64")] Q1_0_4x4 of Q1_0 = q1_0::Q1_0<4, 4>,
        #[cfg(target_arch = "aarch64")] Q1_0_4x8 of Q1_0 = q1_0::Q1_0<4, 8>,
        #[cfg(target_arch = "aarch64")] Q4_0_4x4 of Q4_0 = q4_0::Q4_0<4, 4>,
        #[cfg(target_arch = "aarch64")] Q4_0_4x8 of Q4_0 = q4_0::Q4_0<4, 8>,
        #[cfg(target_arch = "aarch64")] Q4K8x4 of Q4K = q4_k::Q4K<8, 4>,
        #[cfg(target_arch = "aarch64")] Q5K8x4 of Q5K = q4_k::Q5K<8, 4>,
        #[cfg(target_arch = "aarch64")] Q5K8x8 of Q5K = q4_k::Q5K<8, 8>,
        #[cfg(target_arch = "aarch64")] Q6K8x4 of Q6K = q6_k::Q6K<8, 4>,
        #[cfg(target_arch = "aarch64")] Q6K8x8 of Q6K = q6_k::Q6K<8, 8>,
        #[cfg(target_arch = "aarch64")] Iq4Nl4x4 of Iq4Nl = iq4::Iq4Nl<4, 4>,
        #[cfg(target_arch = "aarch64")] Mxfp4_4x4 of Mxfp4 = fp4::Mxfp4<4, 4>;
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

    /// The size of its [`Codebook`], which is 0 for most.
    pub fn codebook_entries(self) -> usize {
        match self {
            Self::Iq2Xxs | Self::Iq3Xxs => 256,
            Self::Iq2Xs | Self::Iq3S => 512,
            Self::Iq2S => 1024,
            Self::Iq1S | Self::Iq1M => 2048,
            _ => 0,
        }
    }

    /// Whether [`Attention`](crate::Attention) reads a cache in this format.
    pub fn is_for_caches(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16 | Self::F8 | Self::Q8_0 | Self::Foreign(_))
    }
}

/// The columns of a tile: the longest block of any format.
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

/// What a format may use while it unpacks a block.
pub(crate) struct Unpacking<'a> {
    pub codebook: &'a Codebook,
    pub prefetcher: &'a mut Prefetcher,
    pub step_bytes: usize,
    /// A block has one step of the prefetcher for each 32 columns. Those that it leaves are taken after it.
    pub steps_left: usize,
}

impl Unpacking<'_> {
    /// A long block calls this as it goes. Otherwise memory would idle meanwhile, and the core wait for it afterwards.
    #[inline(always)]
    pub fn prefetch(&mut self) {
        self.prefetcher.step(self.step_bytes);
        self.steps_left -= 1;
    }
}

/// A quantized format whose stored weights have at most `BITS` bits, which is 4 to 8. With 4, a group has 32.
pub(crate) trait Quantized<const BITS: u32> {
    const BLOCK: Block;
    const GROUP: usize = 32;
    const OFFSET: i32 = 0;
    const HAS_MINIMUMS: bool = false;
    /// Whether its weights are so fine that it pays to round the largest inputs by themselves.
    const HAS_OUTLIER: bool = false;

    /// Unpacks one block of each row into the tile, where it is block number `slot`.
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, slot: usize);
}
