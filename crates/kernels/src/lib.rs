//! Matrix products and attention for a CPU, on slices.
//!
//! A pass of a model waits for memory, so several tokens should cost what one does. These kernels read each
//! weight and each cell of the cache once for the whole batch. They also give each token the same operations
//! in the same order, so its result is the same, bit for bit, in any batch and on any number of threads.
//!
//! Describe the data as [`Tensor`]s and the work as an operation, such as a [`Product`]. Then let a [`Team`] of
//! threads compute it:
//!
//! ```
//! use foretoken_kernels::{Format, InstructionSet, Product, Team, Tensor};
//!
//! # let Some(instructions) = InstructionSet::best() else { return };
//! let (weights, token) = ([1.0f32, 2.0, 3.0, 4.0], [10.0f32, 1.0]);
//! let weights = Tensor::packed(Format::F32, bytemuck::cast_slice(&weights), [2, 2, 1, 1]).unwrap();
//! let token = Tensor::packed(Format::F32, bytemuck::cast_slice(&token), [2, 1, 1, 1]).unwrap();
//! let product = Product::new(weights, token).unwrap();
//! assert_eq!(Team::new(instructions, Default::default(), 2).compute(&product), [12.0, 34.0]);
//! ```
//!
//! Each algorithm is written once. A file in `format` only unpacks weights, and a file in `isa` has only the
//! vector operations of one instruction set. [`mod@reference`] is the scalar code that they are held to.

#![allow(unsafe_code, reason = "vector instructions, and threads that write to one output")]
#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]
#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(unused, reason = "no instruction set runs the kernels there")
)]

mod attention;
mod format;
mod isa;
mod memory;
mod prefetch;
mod product;
pub mod reference;
mod rows;
mod sum;
mod team;
mod tensor;

pub use attention::{Attention, Scoring, Softmax};
pub use format::{Block, Codebook, Foreign, Format};
pub use isa::InstructionSet;
pub use memory::Shared;
pub use prefetch::{Hint, Tuner};
pub use product::Product;
pub use team::{Member, Operation, Team};
pub use tensor::Tensor;
