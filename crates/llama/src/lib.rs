//! Draft models on llama.cpp: [`Model`] holds the weights, [`Context`] the caches of its sequences, and
//! [`sampling`] turns logits into guesses.
//!
//! llama.cpp aborts the process on bad input, so every id, size and position is checked here first.

#![allow(unsafe_code, reason = "this crate wraps llama.cpp's C interface so that no other has to")]

mod cache;
mod context;
mod error;
mod guard;
mod header;
mod kind;
mod library;
mod model;
pub mod sampling;
mod threads;

pub use context::{Context, ContextOptions, Interrupt, Request};
pub use error::{Error, Result};
pub use header::Header;
pub use library::{Capabilities, capabilities};
pub use model::Model;
