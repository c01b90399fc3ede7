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
    /// The length to fill it up to with any tokens, so that it does not split a batch.
    pub padded: usize,
    /// For a recurrent target: how many real tokens to evaluate again in this pass, rather than in one before it.
    pub spare: usize,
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
