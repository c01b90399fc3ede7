//! The Node.js binding. `lib/` wraps these classes in the public API, and has checked the types of
//! their arguments by the time they get here.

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
