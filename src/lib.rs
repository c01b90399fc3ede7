//! The Node.js binding. Token ids, timings and requests for drafts come in from `lib/`, and drafts go back as promises.
//!
//! [`engine`] passes those events to the core's engine, and runs the jobs that it asks for on [`runtime`]'s threads, on the
//! draft models of [`draft_context`] or on a [`head`]. [`door`] is the way into node-llama-cpp's own llama.cpp. The other
//! modules each wrap one type of the crates below for JavaScript. `lib/` has checked the types of all arguments before they
//! get here.

pub mod candidates;
pub mod chain;
pub mod checkpoint;
pub mod costs;
pub mod door;
pub mod draft_context;
pub mod engine;
mod error;
pub mod gathering;
pub mod grammar;
pub mod head;
pub mod loan;
pub mod logging;
pub mod memory;
pub mod parameters;
mod promise;
pub mod runtime;
pub mod saved_state;
pub mod token_texts;
