//! Proposes what followed the last time the text ended like this.
//!
//! With the state `the cat sat . the cat`, the hint is `sat`, then `.`.

use super::suffix_index::{Continuation, Match, SEPARATOR, SuffixIndex};
use crate::{Retrieval, Token};

/// Tokens indexed again ahead of the part of a state that changed, so that matches reach into it.
const LEAD_IN: usize = 64;
/// How much text that has left the state is kept, beyond the state's own length, before the index
/// starts over.
const REMEMBERED_TOKENS: usize = 1 << 18;

/// The matches in the state's text and in the input.
pub type Matches = [Match; 2];

pub struct Retriever {
    mode: Retrieval,
    index: SuffixIndex,
    /// A text that the caller has named beside the state, and the state's match in it.
    input: SuffixIndex,
    in_input: Match,
}

impl Retriever {
    pub fn new(mode: Retrieval) -> Self {
        Self { mode, index: SuffixIndex::default(), input: SuffixIndex::default(), in_input: Match::EMPTY }
    }

    pub fn set_input(&mut self, tokens: &[Token], state: &[Token]) {
        self.input = SuffixIndex::default();
        if self.mode != Retrieval::Off {
            tokens.iter().for_each(|&token| self.input.append(token));
        }
        self.match_input(state);
    }

    fn match_input(&mut self, state: &[Token]) {
        let needed = if let Retrieval::Ngram(size) = self.mode { size.max(LEAD_IN) } else { LEAD_IN };
        let last = &state[state.len().saturating_sub(needed)..];
        self.in_input = last.iter().fold(Match::EMPTY, |matched, &token| self.input.advance(matched, token));
    }

    /// Follows the state to `tokens`, of which the first `kept` were in the old state. `is_edited`
    /// says whether the old state had more than those.
    pub fn reset(&mut self, tokens: &[Token], kept: usize, is_edited: bool) {
        let is_overgrown = self.index.token_count() > 2 * tokens.len() + REMEMBERED_TOKENS;
        let start = if !is_edited {
            kept
        } else if self.mode == Retrieval::Longest && !is_overgrown {
            self.index.append(SEPARATOR);
            kept.saturating_sub(LEAD_IN)
        } else {
            self.index = SuffixIndex::default();
            0
        };
        tokens[start..].iter().for_each(|&token| self.push(token));
        self.match_input(tokens);
    }

    /// Forgets the text that has left `state`, which it is at.
    pub fn forget_past(&mut self, state: &[Token]) {
        if self.index.token_count() > state.len() {
            self.index = SuffixIndex::default();
            state.iter().for_each(|&token| self.push(token));
            self.match_input(state);
        }
    }

    pub fn push(&mut self, token: Token) {
        if self.mode != Retrieval::Off {
            self.index.append(token);
            self.in_input = self.input.advance(self.in_input, token);
        }
    }

    pub fn cursor(&self) -> Matches {
        [self.index.end(), self.in_input]
    }

    pub fn advance(&self, [in_state, in_input]: Matches, token: Token) -> Matches {
        [self.index.advance(in_state, token), self.input.advance(in_input, token)]
    }

    /// The input is usually part of the state too, so it counts only where it matches further back.
    pub fn propose(&self, [in_state, in_input]: Matches) -> Option<Continuation> {
        let needed = if let Retrieval::Ngram(size) = self.mode { size } else { 0 };
        let found = [self.input.continuation(in_input), self.index.continuation(in_state)].into_iter().flatten();
        found.max_by_key(|found| found.match_length).filter(|found| found.match_length as usize >= needed)
    }
}
