//! Draft models on llama.cpp: [`Model`] holds the weights, [`Context`] the caches of its sequences, and
//! [`sampling`] turns logits into guesses. A context runs on a table of llama.cpp's functions ([`Api`]): ours for a
//! model on the CPU, or node-llama-cpp's for a context that it has made on any device. A [`head`] guesses from
//! the target's hidden rows, and always runs in node-llama-cpp's.
//!
//! llama.cpp aborts the process on bad input, so every id, size and position is checked here first.

#![allow(unsafe_code, reason = "this crate wraps llama.cpp's C interface so that no other has to")]

mod api;
mod cache;
mod checkpoint;
mod context;
mod error;
mod guard;
pub mod head;
mod header;
mod host_grammar;
mod kind;
mod library;
mod model;
mod own;
pub mod sampling;
mod saved_state;
mod threads;

pub use api::{Api, Raw};
pub use cache::Usage;
pub use checkpoint::Checkpoint;
pub use context::{Context, Interrupt, Limits, Request};
pub use error::{Error, Result};
pub use header::Header;
pub use host_grammar::{GrammarFunctions, GrammarSource};
pub use kind::may_have_head;
pub use library::{Capabilities, capabilities};
pub use model::Model;
pub use saved_state::SavedState;
