//! Proposes what followed in earlier answers, by the longest match and by frequency, like SuffixDecoding (Oliaro et
//! al., 2024).
//!
//! With `the total is 12` twice and `the total was 9` once in the memory, the hint after `so the total` is ` is`. The
//! memory holds text, so it serves any model. It matches any digit with any other, since templates repeat with other
//! numbers, but an exact match weighs more.

use std::sync::{Arc, RwLockReadGuard};

use super::interface::{Cursor, Kind, Proposal, Proposer, match_strength};
use crate::index::text::{LONGEST_MATCH, SEPARATOR, TextIndex};
use crate::vocabulary::Vocabulary;
use crate::{Memory, Token};

pub const KIND: Kind = Kind {
    name: "memory",
    create: |config, target| {
        let (memory, vocabulary) = (config.memory.clone()?, target.vocabulary.clone()?);
        Some(Box::new(Recall { memory, vocabulary, tail: Vec::new() }))
    },
    accuracy: 0.3,
    prior: (-2.5, [1.08, 3.1, 0.8, -1.7, 0.75]),
};

/// What follows a match is read this far to find its first token.
const LOOKAHEAD: usize = 40;

struct Recall {
    memory: Memory,
    vocabulary: Arc<Vocabulary>,
    /// The end of the state's text.
    tail: Vec<u8>,
}

impl Proposer for Recall {
    fn reset(&mut self, _: &[Token], new: &[Token]) {
        self.tail = self.vocabulary.decode(&new[new.len().saturating_sub(LONGEST_MATCH)..]);
    }

    fn push(&mut self, token: Token) {
        self.tail.drain(..self.tail.len().saturating_sub(LONGEST_MATCH));
        self.tail.extend(self.vocabulary.text(token));
    }

    fn cursor(&self) -> Box<dyn Cursor + '_> {
        Box::new(MemoryCursor {
            index: self.memory.unless_busy(),
            vocabulary: &self.vocabulary,
            tail: self.tail.clone(),
        })
    }
}

struct MemoryCursor<'a> {
    index: Option<RwLockReadGuard<'a, TextIndex>>,
    vocabulary: &'a Vocabulary,
    tail: Vec<u8>,
}

/// The matches that one token follows.
struct Votes {
    /// None where a text ends.
    token: Option<Token>,
    weight: f64,
    count: f64,
    longest: usize,
}

impl Cursor for MemoryCursor<'_> {
    fn propose(&self) -> Option<Proposal> {
        let index = self.index.as_ref()?;
        let mut all: Vec<Votes> = Vec::new();
        for found in index.find(&self.tail) {
            let rest = &index.text()[found.end..];
            let length = rest.iter().take(LOOKAHEAD).take_while(|&&byte| byte != SEPARATOR).count();
            let token = self.vocabulary.first_token(&rest[..length]);
            let at = all.iter().position(|votes| votes.token == token).unwrap_or_else(|| {
                all.push(Votes { token, weight: 0.0, count: 0.0, longest: 0 });
                all.len() - 1
            });
            all[at].weight += (found.length.pow(2) + found.exact.pow(2)) as f64;
            all[at].count += 1.0;
            all[at].longest = all[at].longest.max(found.length);
        }
        // Among equals the latest wins.
        let best = all.iter().rev().max_by(|a, b| a.weight.total_cmp(&b.weight))?;
        let share = |part: fn(&Votes) -> f64| 2.0 * part(best) / all.iter().map(part).sum::<f64>() - 1.0;
        let strength = match_strength(best.longest as f64 / 4.0);
        let evidence = [strength, share(|votes| votes.weight), best.count.ln(), share(|votes| votes.count)];
        Some(Proposal { token: best.token?, evidence })
    }

    fn advance(&mut self, token: Token) {
        self.tail.extend(self.vocabulary.text(token));
    }
}
