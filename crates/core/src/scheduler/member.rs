//! The sequences of a pass, and what each gets.

use std::collections::BTreeMap;

use super::budget::Budget;
use crate::sequence::Sequence;
use crate::{Candidate, Demand, SequenceId, Token};

/// A sequence of the target that has tokens in the pass.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// None for one that gets no draft, only padding.
    pub sequence: Option<SequenceId>,
    /// llama.cpp's id for it. Members come in this order.
    pub lane: u32,
    pub demand: Demand,
}

impl Member {
    pub fn alone(sequence: SequenceId, demand: Demand) -> Self {
        Self { sequence: Some(sequence), lane: 0, demand }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub candidates: Vec<Candidate>,
    /// The length to fill it up to with any tokens, so that it neither splits a batch nor changes its size.
    pub padded: usize,
    /// Whether the pass must keep its shape, of which the outputs are a part: the tokens that fill it up need them too.
    pub keeps_shape: bool,
    /// For a recurrent target: how many real tokens to evaluate again in this pass, rather than in one before it.
    pub spare: usize,
    /// Whether the rest of the answer gets no drafts, so that the caller can spare itself the asking.
    pub is_last: bool,
}

impl Draft {
    pub fn tokens(&self) -> Vec<Token> {
        self.candidates.iter().map(|candidate| candidate.token).collect()
    }
}

/// A sequence, with what the scheduler remembers about it.
pub struct Scheduled {
    pub sequence: Sequence,
    pub budget: Budget,
}

pub type Sequences = BTreeMap<SequenceId, Scheduled>;
