//! Chooses the target's next pass: how far the draft model goes for each sequence, and how many tokens each gets.
//!
//! Sequences with adjacent ids share a batch as far as they have equally many tokens (`batches.rs`). So each such
//! group gets one length, the one with the most expected gain for its cost (`group.rs`, `plan.rs`, `value.rs`). A shorter draft is
//! padded, and a longer one goes on only if its rest pays for a batch of its own. `budget.rs` decides about a model
//! that has fallen behind the text, and `gathering.rs` who is in a pass at all.

mod batches;
mod budget;
mod gathering;
mod group;
mod jobs;
mod member;
mod plan;
mod round;
mod value;

pub use batches::batches_of;
pub(crate) use budget::Budget;
pub use gathering::{Gathering, Next, Work};
pub(crate) use jobs::work_ahead;
pub(crate) use member::Scheduled;
pub use member::{Draft, Member};
pub(crate) use round::{Progress, Round};
