//! The work that the engine hands out, and what comes back.

use std::ops::Range;

use crate::Token;

/// At most one job is out at a time, and each is answered with one [`Outcome`].
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Evaluate(Evaluation),
    /// The model's context is full: choose at least `excess` of these tokens to drop.
    Shift {
        tokens: Vec<Token>,
        excess: usize,
    },
}

/// Run the model over `tokens`, and guess the token after each of the last `outputs` of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    /// The model's whole context. Most of it is usually in its cache already.
    pub tokens: Vec<Token>,
    pub outputs: usize,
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
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Fewer guesses than `outputs` mean that the model has no token for the next position.
    Evaluated { guesses: Vec<Guess>, ms: f64 },
    /// If the ranges drop too little, the oldest tokens go too.
    Shifted { ranges: Vec<Range<usize>> },
}
