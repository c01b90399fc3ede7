//! The drafting logic of foretoken. It knows no llama.cpp, Node.js, thread or clock: events and
//! durations go in, and [`Action`]s come out.
//!
//! A round goes like this:
//!
//! 1. The target asks for a draft ([`Engine::predict`]).
//! 2. The [`sources`] hint at the next tokens from the text so far, and the draft [`model`] guesses
//!    them, one [`Job`] at a time.
//! 3. The [`control`]ler turns hints and guesses into probabilities, and weighs them against the
//!    costs it has measured: another job, or an answer of the best length, zero included.
//! 4. The target reports its pass ([`Engine::verified`]) and its real tokens ([`Engine::push`]),
//!    from which costs and probabilities are learned.
//!
//! ```
//! use foretoken_core::{Action, Config, Demand, Engine, Retrieval};
//!
//! let mut engine = Engine::new(Config { max_tokens: 2, retrieval: Retrieval::Ngram(2), ..Config::default() });
//! engine.reset(vec![1, 2, 3, 4, 9, 1, 2]);
//! engine.predict(0, Demand::Everything);
//! let Some(Action::Settle { draft, .. }) = engine.poll() else { panic!("retrieval needs no job") };
//! assert_eq!(draft.iter().map(|candidate| candidate.token).collect::<Vec<_>>(), [3, 4]);
//! ```

mod config;
pub mod control;
mod engine;
pub mod model;
mod plan;
pub mod sources;
mod stats;

pub use config::{Config, Demand, Device, ModelTraits, Retrieval, Target};
pub use engine::{Action, Engine, Ticket};
pub use model::{Evaluation, Guess, Job, Outcome};
pub use stats::{Stats, Tally};

/// A token id.
pub type Token = u32;

/// Where a drafted token came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Model,
    Retrieval,
    PredictedOutput,
}

/// A token of a draft.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub token: Token,
    pub source: Source,
    /// The chance that the target accepts this token, if it accepts all before it.
    pub probability: f64,
}

/// The number of leading tokens that two lists share.
pub fn common_prefix(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
