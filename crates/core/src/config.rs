//! What the engine is told about its user, its target and its draft model.

use crate::Token;

/// The user's bounds on a draft. The three public predictors differ in this and in having a model.
#[derive(Clone, Debug)]
pub struct Config {
    /// Tokens to offer even where they do not pay, as far as a source has them.
    pub min_tokens: usize,
    pub max_tokens: usize,
    /// A draft ends before a guess that the model itself gives a lower probability.
    pub min_confidence: f64,
    pub retrieval: Retrieval,
}

impl Default for Config {
    fn default() -> Self {
        Self { min_tokens: 0, max_tokens: 31, min_confidence: 0.0, retrieval: Retrieval::Longest }
    }
}

/// How the text so far is used as a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retrieval {
    Off,
    /// Only matches of at least this many tokens count, and only within the current state.
    Ngram(usize),
    /// The longest match counts, however short, also in text that has left the state.
    Longest,
}

/// The model that verifies drafts.
#[derive(Clone, Debug)]
pub struct Target {
    pub vocabulary_size: u32,
    /// Tokens that end an answer. Nothing follows them, so they are not worth a place in a draft.
    pub end_tokens: Vec<Token>,
    /// Sets the first belief about batch costs, which are nearly flat on a GPU.
    pub on_gpu: bool,
}

impl Default for Target {
    fn default() -> Self {
        Self { vocabulary_size: Token::MAX, end_tokens: Vec::new(), on_gpu: false }
    }
}

impl Target {
    pub(crate) fn can_verify(&self, token: Token) -> bool {
        token < self.vocabulary_size && !self.end_tokens.contains(&token)
    }
}

/// The draft model.
#[derive(Clone, Copy, Debug)]
pub struct ModelTraits {
    /// The tokens that its context holds, at least 2.
    pub capacity: usize,
    /// The most new tokens that one job should bring.
    pub batch_size: usize,
    /// Its size over the target's: what a step is taken to cost until one is timed.
    pub size_ratio: f64,
    /// Whether it can run during the target's pass without slowing it.
    pub own_compute: bool,
    pub on_gpu: bool,
}

/// What the caller of `predict` can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// No verification loop is asking, so there is no cost to weigh: all that the sources believe in.
    Everything,
    /// A loop that takes at most `room` tokens and can accept the first `usable` of them.
    Loop { room: usize, usable: usize },
}
