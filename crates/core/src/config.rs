//! What the engine is told about its user, its target and its draft model.

use std::sync::Arc;

use crate::vocabulary::{Fit, Vocabulary};
use crate::{Memory, Token};

/// The user's bounds on a draft. The three public predictors differ in this and in having a model.
#[derive(Clone)]
pub struct Config {
    /// Tokens to offer even where they do not pay, as far as a source has them.
    pub min_tokens: usize,
    pub max_tokens: usize,
    /// A draft ends before a guess that the model itself gives a lower probability.
    pub min_confidence: f64,
    /// Whether such guesses may still fill up a pass that has to keep its size.
    pub fills_with_doubtful: bool,
    pub retrieval: Retrieval,
    pub memory: Option<Memory>,
    /// Whether the draft model may start from what it has read for other such sequences, and keeps its text for them.
    pub shares_prompts: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            min_tokens: 0,
            max_tokens: 31,
            min_confidence: 0.0,
            fills_with_doubtful: false,
            retrieval: Retrieval::Longest,
            memory: None,
            shares_prompts: false,
        }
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

/// What computes a model. It sets the first belief about what a batch costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    Gpu,
    /// A CPU on llama.cpp's kernels, where each token adds a good part of a pass.
    Cpu,
    /// A CPU on ours, where the arithmetic for `knee` tokens takes as long as reading the weights.
    Kernels {
        knee: f64,
    },
}

impl Device {
    /// `name` is `gpu`, `host` for llama.cpp's CPU kernels, or the instruction set of ours. The knees are fitted on
    /// the tables in `bench/costs`. Weights wider than a byte take longer to read, but also to multiply.
    pub fn named(name: &str, bytes_per_weight: f64) -> Self {
        let kernels = |knee: f64| Self::Kernels { knee: knee * bytes_per_weight.clamp(0.3, 1.0) };
        match name {
            "gpu" => Self::Gpu,
            "avx512-vnni" => kernels(12.0),
            "avx-vnni" => kernels(6.5),
            "avx2" => kernels(4.2),
            _ => Self::Cpu,
        }
    }
}

/// The model that verifies drafts.
#[derive(Clone)]
pub struct Target {
    /// Without it, any number is a token, and nothing is proposed from text.
    pub vocabulary: Option<Arc<Vocabulary>>,
    /// Tokens that end an answer. Nothing follows them, so they are not worth a place in a draft.
    pub end_tokens: Vec<Token>,
    pub device: Device,
    /// Whether undoing a refuted draft means evaluating its accepted tokens again.
    pub is_recurrent: bool,
    /// The drafted tokens that it can take back for nothing all the same, from snapshots of its state. They serve only
    /// a pass that is one batch.
    pub snapshots: usize,
}

impl Default for Target {
    fn default() -> Self {
        Self { vocabulary: None, end_tokens: Vec::new(), device: Device::Cpu, is_recurrent: false, snapshots: 0 }
    }
}

impl Target {
    pub(crate) fn can_verify(&self, token: Token) -> bool {
        self.vocabulary.as_ref().is_none_or(|it| (token as usize) < it.size()) && !self.end_tokens.contains(&token)
    }
}

/// The draft model.
#[derive(Clone, Copy, Debug)]
pub struct ModelTraits {
    /// The sequences that it has a cache for. More than these share one.
    pub slots: usize,
    /// The tokens that each cache holds, at least 2.
    pub capacity: usize,
    /// The most new tokens that one job should bring.
    pub batch_size: usize,
    /// Its size over the target's: what a step is taken to cost until one is timed.
    pub size_ratio: f64,
    /// Whether it can run during the target's pass without slowing it.
    pub own_compute: bool,
    pub device: Device,
    /// Whether it can cut tokens out of a cache without reading the rest again.
    pub can_shift: bool,
    /// Whether its caches are ours to empty when a sequence ends, and not the user's.
    pub is_private: bool,
    /// Set if it is a head.
    pub head: Option<HeadTraits>,
}

/// A head guesses from the target's hidden rows. So it reads a token only after the target has, and cannot check hints.
#[derive(Clone, Copy, Debug)]
pub struct HeadTraits {
    /// The most tokens that it reads to catch up. It leaps over earlier ones, whose rows are gone.
    pub longest_backlog: usize,
    /// Whether a draft's first step makes all of its guesses, so that the later steps are free.
    pub guesses_at_once: bool,
    /// The share of a step that each token pays for. The rest is the output matrix, which only the last one needs.
    pub layer_share: f64,
}

impl ModelTraits {
    /// The most tokens that it reads to catch up.
    pub(crate) fn longest_backlog(&self) -> usize {
        self.head.map_or(self.capacity, |head| head.longest_backlog)
    }

    /// The same in the target's tokens. Another tokenizer may need more tokens for a text.
    pub fn through(self, fit: Fit) -> Self {
        match fit {
            Fit::Text => Self { capacity: (self.capacity * 3 / 4).max(2), can_shift: false, ..self },
            Fit::Same | Fit::Near => self,
        }
    }
}

impl Default for ModelTraits {
    fn default() -> Self {
        Self {
            slots: 1,
            capacity: 4096,
            batch_size: 256,
            size_ratio: 0.1,
            own_compute: false,
            device: Device::Cpu,
            can_shift: true,
            is_private: true,
            head: None,
        }
    }
}

/// What the caller of `predict` can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// No verification loop is asking, so there is no cost to weigh: all that the sources believe in.
    Everything,
    /// A loop that takes at most `room` tokens and can accept the first `usable` of them.
    Loop { room: usize, usable: usize },
    /// The same for the answer's first pass, in which the draft follows a short prompt. No model delays that.
    Opening { room: usize },
    /// node-llama-cpp's own loop, which takes at most `room` tokens, accepts one of them, and cannot fill a pass up.
    HostLoop { room: usize },
    /// No draft: the target reads `size` tokens of the prompt, and `unread` more after this pass. The draft model
    /// keeps up with it if that pays.
    Prompt { size: usize, unread: usize },
}
