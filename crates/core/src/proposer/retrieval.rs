//! Proposes what followed the last time the text ended like this.
//!
//! With the state `the cat sat . the cat`, the hint is `sat`, then `.`.

use super::interface::{Cursor, Kind, Proposal, Proposer, match_strength};
use crate::index::suffix::{Match, SEPARATOR, SuffixIndex};
use crate::{Retrieval, Token, common_prefix};

pub const KIND: Kind = Kind {
    name: "retrieval",
    create: |config, _| (config.retrieval != Retrieval::Off).then(|| Box::new(Retriever::new(config.retrieval)) as _),
    accuracy: 0.25,
    // The bias is a little below the fit, which in replay keeps the worst answers from losing time.
    prior: (-0.05, [0.81, -3.68, -2.18, 1.02, 0.66]),
};

/// Tokens indexed again ahead of the part of a state that changed, so that matches reach into it.
const LEAD_IN: usize = 64;
/// How much text that has left the state is kept, beyond the state's own length, before the index
/// starts over.
const REMEMBERED_TOKENS: usize = 1 << 18;

struct Retriever {
    mode: Retrieval,
    index: SuffixIndex,
    /// A text that the caller has named beside the state, and the state's match in it.
    input: SuffixIndex,
    in_input: Match,
}

impl Retriever {
    fn new(mode: Retrieval) -> Self {
        Self { mode, index: SuffixIndex::default(), input: SuffixIndex::default(), in_input: Match::EMPTY }
    }

    fn shortest_match(&self) -> usize {
        if let Retrieval::Ngram(size) = self.mode { size } else { 0 }
    }

    fn match_input(&mut self, state: &[Token]) {
        let last = &state[state.len().saturating_sub(self.shortest_match().max(LEAD_IN))..];
        self.in_input = last.iter().fold(Match::EMPTY, |matched, &token| self.input.advance(matched, token));
    }
}

impl Proposer for Retriever {
    fn reset(&mut self, old: &[Token], new: &[Token]) {
        let kept = common_prefix(old, new);
        let is_overgrown = self.index.token_count() > 2 * new.len() + REMEMBERED_TOKENS;
        let start = if kept == old.len() {
            kept
        } else if self.mode == Retrieval::Longest && !is_overgrown {
            self.index.append(SEPARATOR);
            kept.saturating_sub(LEAD_IN)
        } else {
            self.index = SuffixIndex::default();
            0
        };
        new[start..].iter().for_each(|&token| self.index.append(token));
        self.match_input(new);
    }

    fn push(&mut self, token: Token) {
        self.index.append(token);
        self.in_input = self.input.advance(self.in_input, token);
    }

    fn cursor(&self) -> Box<dyn Cursor + '_> {
        Box::new(Matches { retriever: self, in_state: self.index.end(), in_input: self.in_input })
    }

    fn forget_past(&mut self, state: &[Token]) {
        if self.index.token_count() > state.len() {
            self.index = SuffixIndex::default();
            self.reset(&[], state);
        }
    }

    fn set_input(&mut self, input: &[Token], state: &[Token]) {
        self.input = SuffixIndex::default();
        input.iter().for_each(|&token| self.input.append(token));
        self.match_input(state);
    }
}

struct Matches<'a> {
    retriever: &'a Retriever,
    in_state: Match,
    in_input: Match,
}

impl Cursor for Matches<'_> {
    /// The input is usually part of the state too, so it counts only where it matches further back.
    fn propose(&self) -> Option<Proposal> {
        let Retriever { index, input, .. } = self.retriever;
        let found = [input.continuation(self.in_input), index.continuation(self.in_state)].into_iter().flatten();
        let found = found.max_by_key(|found| found.match_length)?;
        let (length, lead) = (found.match_length, f64::from(found.lead.min(8)));
        let evidence = [match_strength(length.into()), f64::from(length == 0), f64::from(found.contested), lead.ln()];
        (length as usize >= self.retriever.shortest_match()).then_some(Proposal { token: found.token, evidence })
    }

    fn advance(&mut self, token: Token) {
        self.in_state = self.retriever.index.advance(self.in_state, token);
        self.in_input = self.retriever.input.advance(self.in_input, token);
    }
}
