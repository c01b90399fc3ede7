//! Counts of what was drafted and what was accepted.

use std::collections::VecDeque;

use crate::{Candidate, Token};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub drafted: u64,
    pub accepted: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Drafts asked for, empty ones included.
    pub rounds: u64,
    /// How many of the latest rounds in a row offered nothing.
    pub empty_rounds: u64,
    /// Indexed by position in the draft.
    pub by_position: Vec<Tally>,
    /// Indexed by `Source as usize`.
    pub by_source: [Tally; 3],
    pub drafting_ms: f64,
    pub verifying_ms: f64,
    /// The part of the latest draft that no pushed token has judged yet, with positions.
    open: VecDeque<(usize, Candidate)>,
}

impl Stats {
    pub fn total(&self) -> Tally {
        Tally {
            drafted: self.by_source.iter().map(|tally| tally.drafted).sum(),
            accepted: self.by_source.iter().map(|tally| tally.accepted).sum(),
        }
    }

    /// Counts a draft, of which the target can accept the first `usable` tokens.
    pub(crate) fn offer(&mut self, draft: &[Candidate], usable: usize) {
        self.rounds += 1;
        self.empty_rounds = if draft.is_empty() { self.empty_rounds + 1 } else { 0 };
        self.by_position.resize(self.by_position.len().max(draft.len()), Tally::default());
        for (tally, candidate) in self.by_position.iter_mut().zip(draft) {
            tally.drafted += 1;
            self.by_source[candidate.source as usize].drafted += 1;
        }
        self.open = draft.iter().copied().enumerate().take(usable).collect();
    }

    pub(crate) fn judge(&mut self, token: Token) {
        match self.open.pop_front() {
            Some((position, candidate)) if candidate.token == token => {
                self.by_position[position].accepted += 1;
                self.by_source[candidate.source as usize].accepted += 1;
            }
            _ => self.abandon(),
        }
    }

    pub(crate) fn abandon(&mut self) {
        self.open.clear();
    }

    /// The number of offered tokens that await the target's verdict.
    pub(crate) fn unjudged(&self) -> usize {
        self.open.len()
    }
}
