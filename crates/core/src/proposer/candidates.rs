//! Proposes what the target itself ranked first after refuted tokens, like Token Recycling (Luo et al., 2024).
//!
//! The target checks `a red car .` and writes `a blue`. In the same pass it has found that `car` follows `a red`, and
//! `.` follows that. So the hints after `blue` are `car` and `.`, and after a later `red` it is `car` again.

use rustc_hash::FxHashMap;

use super::interface::{Cursor, Kind, Proposal, Proposer, Ranked};
use crate::{Retrieval, Token};

pub const KIND: Kind = Kind {
    name: "candidates",
    create: |config, _| (config.retrieval == Retrieval::Longest).then(|| Box::<Candidates>::default() as _),
    accuracy: 0.2,
    // From `foretoken-replay fit`, on the prompts that docs/contributing.md names.
    prior: (-2.89, [1.97, 0.19, 0.14, 0.49, 0.02]),
};

#[derive(Default)]
struct Candidates {
    /// The latest for each token.
    after: FxHashMap<Token, Ranked>,
    /// Those of the latest pass, for the one position after the token that refuted them.
    fresh: Vec<Ranked>,
    last: Option<Token>,
}

impl Proposer for Candidates {
    fn reset(&mut self, _: &[Token], new: &[Token]) {
        (self.fresh, self.last) = (Vec::new(), new.last().copied());
    }

    fn push(&mut self, token: Token) {
        (self.fresh, self.last) = (Vec::new(), Some(token));
    }

    fn cursor(&self) -> Box<dyn Cursor + '_> {
        Box::new(CandidatesCursor { all: self, fresh: &self.fresh, last: self.last })
    }

    fn forget_past(&mut self, _: &[Token]) {
        self.after.clear();
    }

    fn hear_candidates(&mut self, ranked: &[Ranked]) {
        self.after.extend(ranked.iter().map(|it| (it.after, *it)));
        self.fresh = ranked.to_vec();
    }
}

struct CandidatesCursor<'a> {
    all: &'a Candidates,
    fresh: &'a [Ranked],
    last: Option<Token>,
}

impl Cursor for CandidatesCursor<'_> {
    fn propose(&self) -> Option<Proposal> {
        let ranked = self.fresh.first().or_else(|| self.all.after.get(&self.last?))?;
        let goes_on = self.fresh.get(1).is_some_and(|next| next.after == ranked.token);
        let flags = [self.fresh.is_empty(), goes_on, Some(ranked.after) == self.last].map(f64::from);
        Some(Proposal { token: ranked.token, evidence: [ranked.probability, flags[0], flags[1], flags[2]] })
    }

    fn advance(&mut self, token: Token) {
        let rest = self.fresh.get(1..).filter(|rest| rest.first().is_some_and(|next| next.after == token));
        (self.fresh, self.last) = (rest.unwrap_or_default(), Some(token));
    }
}
