//! The part of the state that the draft model sees, and the part of that which is in its cache.
//!
//! The window follows the state freely and is cut down to the model's capacity only when the model is
//! about to run. Cuts are remembered, so that the cache can be shifted instead of evaluated again.

use std::ops::Range;

use crate::{Token, common_prefix};

/// A new state may have this many more tokens at its end and still be recognized as the old one with
/// a part taken out, which is how the target's context shift looks from here.
const SHIFT_SLACK: usize = 2;
/// Fewer tokens than this after a cut could match by chance, and are cheap to evaluate anyway.
const SHIFT_EVIDENCE: usize = 16;

#[derive(Default)]
pub struct Window {
    tokens: Vec<Token>,
    /// Each token's position in the state.
    origins: Vec<usize>,
    /// What the model's cache will hold once it has applied `erased`.
    cached: Vec<Token>,
    /// Cuts that the model has not heard of, each relative to the result of those before it.
    erased: Vec<Range<usize>>,
}

impl Window {
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The number of leading tokens that need no evaluation.
    pub fn evaluated(&self) -> usize {
        common_prefix(&self.tokens, &self.cached)
    }

    pub fn push(&mut self, token: Token, origin: usize) {
        self.tokens.push(token);
        self.origins.push(origin);
    }

    /// Follows the state from `old` to `new`.
    pub fn reset(&mut self, old: &[Token], new: &[Token]) {
        let mut kept = common_prefix(old, new);
        if let Some(removed) = removed_after(kept, old, new) {
            let cut = self.index_of(kept)..self.index_of(kept + removed);
            self.origins[cut.end..].iter_mut().for_each(|origin| *origin -= removed);
            self.erase(cut);
            kept = old.len() - removed;
        }

        // An edit in text that was cut out, or next to it, leaves too little before it: start over.
        let mut length = self.index_of(kept);
        let context = kept.min(SHIFT_EVIDENCE);
        if length - self.index_of(kept - context) < context {
            (length, kept) = (0, 0);
        }
        self.tokens.truncate(length);
        self.origins.truncate(length);
        self.tokens.extend(&new[kept..]);
        self.origins.extend(kept..new.len());
    }

    /// Sees all of `state` again, with no more than its first `reusable` tokens in the cache.
    pub fn start_over(&mut self, state: &[Token], reusable: usize, capacity: usize) {
        (self.tokens, self.origins) = (state.to_vec(), (0..state.len()).collect());
        self.cached.truncate(self.evaluated().min(reusable));
        // The cache may hold more than is known here, from another user of the model.
        self.erased.push(self.cached.len()..capacity);
    }

    /// Cuts out `ranges`, which may be in any order, overlap or overshoot, and then as many of the oldest
    /// tokens as it takes to leave at most `limit`. The latest token always stays.
    pub fn shift(&mut self, mut ranges: Vec<Range<usize>>, limit: usize) {
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, previous| {
            let overlaps = next.start <= previous.end;
            previous.end = if overlaps { previous.end.max(next.end) } else { previous.end };
            overlaps
        });
        for range in ranges.into_iter().rev() {
            self.erase(range.start..range.end.min(self.tokens.len().saturating_sub(1)));
        }
        self.erase(0..self.tokens.len().saturating_sub(limit));
    }

    /// Notes that the model is being handed `tokens`. Returns the cuts to apply to its cache first.
    pub fn hand_over(&mut self, tokens: &[Token]) -> Vec<Range<usize>> {
        tokens.clone_into(&mut self.cached);
        std::mem::take(&mut self.erased)
    }

    /// Takes the start that it has in common with this text to be in the cache, if that is more than is there.
    pub fn count_as_cached(&mut self, text: &[Token]) {
        let common = common_prefix(&self.tokens[..self.tokens.len().saturating_sub(1)], text);
        if common > self.evaluated() {
            (self.cached, self.erased) = (text[..common].to_vec(), Vec::new());
        }
    }

    pub fn lose_cache(&mut self) {
        (self.cached, self.erased) = Default::default();
    }

    fn index_of(&self, origin: usize) -> usize {
        self.origins.partition_point(|&other| other < origin)
    }

    fn erase(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        self.tokens.drain(range.clone());
        self.origins.drain(range.clone());
        let cached = range.start..range.end.min(self.cached.len());
        if !cached.is_empty() {
            self.cached.drain(cached.clone());
            self.erased.push(cached);
        }
    }
}

/// How many tokens were taken out of `old` at `start`, if that and a few added ones give `new`.
fn removed_after(start: usize, old: &[Token], new: &[Token]) -> Option<usize> {
    let (old, new) = (&old[start..], &new[start..]);
    (0..=SHIFT_SLACK)
        .filter_map(|added| new.len().checked_sub(added))
        .find(|&rest| rest >= SHIFT_EVIDENCE && rest < old.len() && old.ends_with(&new[..rest]))
        .map(|rest| old.len() - rest)
}
