//! llama.cpp's samplers behind checks. [`Candidates`] pass through a [`Chain`] of stages, each built
//! from a [`StageSpec`]; [`DraftSampler`] uses such chains to turn a draft model's logits into guesses.

mod candidates;
mod chain;
mod draft;
mod grammar;
mod greedy;
mod spec;
mod stage;

pub use candidates::{Candidates, TokenData};
pub use chain::Chain;
pub use draft::{DraftSampler, Outside, Penalty, Settings};
pub use grammar::{Grammar, Triggers};
pub use greedy::Greedy;
pub use spec::StageSpec;
