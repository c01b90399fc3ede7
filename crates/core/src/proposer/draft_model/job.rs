//! The work that the engine hands out, and what comes back.

use std::ops::Range;

use crate::{SequenceId, Token};

/// Each model has at most one job at a time, which is answered with one [`Outcome`].
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// For different slots of the model, so they can share a batch.
    Evaluate(Vec<Evaluation>),
    /// A sequence's part of the model's context is full: choose at least `excess` of these tokens to drop.
    Shift { sequence: SequenceId, tokens: Vec<Token>, excess: usize },
}

impl Job {
    /// In the order of its evaluations. One that only empties a slot has none.
    pub fn sequences(&self) -> Vec<SequenceId> {
        match self {
            Self::Evaluate(evaluations) => evaluations.iter().filter_map(|evaluation| evaluation.sequence).collect(),
            Self::Shift { sequence, .. } => vec![*sequence],
        }
    }
}

/// Run the model over `tokens`, and guess the token after each of the last `outputs` of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evaluation {
    pub sequence: Option<SequenceId>,
    /// Which of the model's caches it uses.
    pub slot: usize,
    /// The model's whole context. Most of it is usually in its cache already.
    pub tokens: Vec<Token>,
    /// How many of them are real, so that no later job will take them back.
    pub real: usize,
    pub outputs: usize,
    /// The tokens that each of its batches should have, with one output, where a change of shape is dear. The model
    /// evaluates cached tokens again to fill a batch up.
    pub batch_size: Option<usize>,
    /// Whether its slot may be started from another that is shared, and is shared itself.
    pub is_shared: bool,
    /// For a head: the most tokens to read. It leaps over earlier ones.
    pub most_read: Option<usize>,
    /// Cuts to make in the cache, in order, before comparing it with `tokens`. One may reach past its end.
    pub erased: Vec<Range<usize>>,
    /// The answer up to the last guess, for samplers with a memory: the tokens pushed since the reset,
    /// then the drafted ones.
    pub answer: Vec<Token>,
    /// How many tokens of `answer` are real rather than drafted.
    pub settled: usize,
}

impl Evaluation {
    /// Makes the cuts in a list of cached tokens.
    pub fn erase_from(&self, cache: &mut Vec<Token>) {
        for range in &self.erased {
            cache.drain(range.start.min(cache.len())..range.end.min(cache.len()));
        }
    }
}

/// The model's token for one position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    pub token: Token,
    /// Its probability after all sampling options, which the user's `min_confidence` refers to.
    pub confidence: f64,
    /// The same, but no higher than before temperature and truncation: those make the model seem
    /// surer without making it right more often. Acceptance is predicted from this.
    pub strength: f64,
    /// Whether it is a longer token for the position before, as a model with another tokenizer can find.
    pub replaces_last: bool,
}

impl Guess {
    pub fn new(token: Token, confidence: f64) -> Self {
        Self { token, confidence, strength: confidence, replaces_last: false }
    }
}

/// What one [`Evaluation`] gave. Too few guesses mean that the model has no token for the next position.
pub type Reply = Vec<Guess>;

/// What the model really did, which a cache that was warm makes less than it was asked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Effort {
    pub tokens: usize,
    pub ms: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// A sequence without a reply has failed, and does without the model until its next reset.
    Evaluated { replies: Vec<Option<Reply>>, effort: Effort },
    /// If the ranges drop too little, the oldest tokens go too.
    Shifted { ranges: Vec<Range<usize>> },
    /// All of its sequences have failed.
    Failed,
}
