//! The drafting logic of foretoken. It knows no llama.cpp, Node.js, thread or clock: events and
//! durations go in, and [`Action`]s come out. One [`Engine`] serves all sequences of a target's context.
//!
//! A round goes like this:
//!
//! 1. [`Gathering`] says which sequences share the target's next pass, and the target asks for their drafts
//!    ([`Engine::predict`]).
//! 2. Each sequence's [`proposer`]s hint at the next tokens from text that they know, and the draft model guesses
//!    them, one [`Job`] at a time.
//! 3. The [`estimate`]s turn hints and guesses into probabilities. The scheduler weighs those against the costs that
//!    have been measured: another job, or drafts of the best lengths, zero included.
//! 4. The target reports its pass ([`Engine::verified`]) and its real tokens ([`Event::Push`]),
//!    from which costs and probabilities are learned.
//!
//! ```
//! use foretoken_core::{Action, Config, Demand, Engine, Event, Member, Retrieval, Target};
//!
//! let mut engine = Engine::new(Target::default());
//! engine.open(7, Config { max_tokens: 2, retrieval: Retrieval::Ngram(2), ..Config::default() });
//! engine.tell(7, Event::Reset { tokens: vec![1, 2, 3, 4, 9, 1, 2], cached: 0, is_repeatable: false });
//! engine.predict(0, vec![Member::alone(7, Demand::Everything)]);
//! let Some(Action::Settle { drafts, .. }) = engine.poll() else { panic!("retrieval needs no job") };
//! assert_eq!(drafts[0].tokens(), [3, 4]);
//! ```

mod config;
mod engine;
pub mod estimate;
mod grammar;
pub mod index;
mod memory;
mod models;
mod placement;
pub mod proposer;
mod scheduler;
mod sequence;
pub mod vocabulary;

pub use config::{Config, Demand, Device, HeadTraits, ModelTraits, Retrieval, Target};
pub use engine::{Action, Engine, Ticket};
pub use grammar::{Grammar, SharedGrammar};
pub use memory::Memory;
pub use placement::Placement;
pub use proposer::draft_model::{Effort, Evaluation, Guess, Job, Outcome, Reply};
pub use scheduler::{Draft, Gathering, Member, Next, Work, batches_of};
pub use sequence::Event;

/// A token id.
pub type Token = u32;
/// The caller's names for a sequence and for a draft model.
pub type SequenceId = u32;
pub type ModelId = u32;

/// A token of a draft.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub token: Token,
    /// The name of its proposer.
    pub source: &'static str,
    /// The chance that the target accepts this token, if it accepts all before it.
    pub probability: f64,
}

/// The number of leading tokens that two lists share.
pub fn common_prefix(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The chance that each prefix of a draft with these probabilities is accepted.
fn reaches(probabilities: impl IntoIterator<Item = f64>) -> impl Iterator<Item = f64> {
    probabilities.into_iter().scan(1.0, |reach, probability| {
        *reach *= probability;
        Some(*reach)
    })
}
