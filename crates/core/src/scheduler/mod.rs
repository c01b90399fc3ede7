//! Chooses the target's next pass: how far the draft model goes for each sequence, and how many tokens each gets.
//!
//! Sequences with adjacent ids share a batch as far as they have equally many tokens (`batches.rs`). So each such
//! group gets one length, the one with the most expected gain for its cost (`plan.rs`, `value.rs`). A shorter draft is
//! padded, and a longer one goes on only if its rest pays for a batch of its own. `budget.rs` decides about a model
//! that has fallen behind the text.

mod batches;
mod budget;
mod plan;
mod round;
mod value;

pub use batches::batches_of;
pub(crate) use budget::Budget;
pub use round::{Draft, Member};
pub(crate) use round::{Progress, Round, Scheduled, work_ahead};
