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

pub struct Retriever {
    mode: Retrieval,
    index: SuffixIndex,
}

impl Retriever {
    pub fn new(mode: Retrieval) -> Self {
        Self { mode, index: SuffixIndex::default() }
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
    }

    /// Forgets all text but `state`, which it is at.
    pub fn forget_past(&mut self, state: &[Token]) {
        if self.index.token_count() > state.len() {
            self.index = SuffixIndex::default();
            state.iter().for_each(|&token| self.push(token));
        }
    }

    pub fn push(&mut self, token: Token) {
        if self.mode != Retrieval::Off {
            self.index.append(token);
        }
    }

    pub fn cursor(&self) -> Match {
        self.index.end()
    }

    pub fn advance(&self, cursor: Match, token: Token) -> Match {
        self.index.advance(cursor, token)
    }

    pub fn propose(&self, cursor: Match) -> Option<Continuation> {
        let needed = if let Retrieval::Ngram(size) = self.mode { size } else { 0 };
        self.index.continuation(cursor).filter(|found| found.match_length as usize >= needed)
    }
}
