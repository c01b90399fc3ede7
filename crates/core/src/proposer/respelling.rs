//! Proposes a copy of the prompt or the predicted output in the answer's own spelling.
//!
//! Text is matched without its gaps, so `if a:⏎⇥b = "c"` is found when a JSON string has `if a:\n    b`. From that
//! the [`Spelling`] learns that the answer escapes and has four spaces for a tab, and the hints are ` = \"c\"`.
//! Where the spelling is the source's, it leaves the hints to the proposers that match tokens.

use std::sync::Arc;

use super::interface::{Cursor, Kind, Proposal, Proposer, match_strength};
use super::spelling::{Spelling, is_in_gap};
use crate::index::text::{SEPARATOR, TextIndex};
use crate::vocabulary::Vocabulary;
use crate::{Retrieval, Token};

pub const KIND: Kind = Kind {
    name: "respelling",
    create: |config, target| {
        let vocabulary = target.vocabulary.clone().filter(|_| config.retrieval == Retrieval::Longest)?;
        Some(Box::new(Respelling::new(vocabulary, Vec::new(), Vec::new())))
    },
    accuracy: 0.85,
    // From `foretoken-replay fit`, on the prompts that docs/contributing.md names.
    prior: (-0.52, [1.44, -1.5, 0.0, 0.0, 0.8]),
};

/// The end of the prompt that is searched, in tokens.
const LONGEST_PROMPT: usize = 1 << 16;
/// From this many matching letters on, a spelling is learned. Below the second, a better match is looked for.
const CREDIBLE_RUN: usize = 8;
const SURE_RUN: usize = 32;
/// The letters of the source that are spelled out for one draft.
const LOOKAHEAD: usize = 400;
/// A longer gap is no indentation.
const LONGEST_GAP: usize = 256;

/// A text, and its letters: all bytes that are not in a gap.
#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    letters: Vec<u8>,
    offsets: Vec<usize>,
}

impl Text {
    fn extend(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if !is_in_gap(byte, self.bytes.last().copied()) {
                self.letters.push(byte);
                self.offsets.push(self.bytes.len());
            }
            self.bytes.push(byte);
        }
    }

    /// The gap before a letter, or at the end.
    fn gap(&self, letter: usize) -> &[u8] {
        let start = letter.checked_sub(1).map_or(0, |previous| self.offsets[previous] + 1);
        let gap = &self.bytes[start..self.offsets.get(letter).copied().unwrap_or(self.bytes.len())];
        &gap[..gap.len().min(LONGEST_GAP)]
    }
}

struct Respelling {
    vocabulary: Arc<Vocabulary>,
    prompt: Vec<u8>,
    predicted: Vec<u8>,
    /// Those two, and the index of their letters.
    source: Text,
    index: TextIndex,
    answer: Text,
    /// The source's letter that comes next, and how many before it match the answer's.
    next: usize,
    run: usize,
    /// Where the answer last followed the source for certain.
    anchor: usize,
    /// The answer's letters whose gaps have been learned from.
    learned: usize,
    spelling: Spelling,
}

impl Respelling {
    fn new(vocabulary: Arc<Vocabulary>, prompt: Vec<u8>, predicted: Vec<u8>) -> Self {
        let mut source = Text::default();
        source.extend(&prompt);
        source.extend(&[SEPARATOR]);
        let anchor = if predicted.is_empty() { 0 } else { source.letters.len() };
        source.extend(&predicted);
        let mut index = TextIndex::new(source.letters.len());
        index.append(&source.letters);
        let (answer, next, run, learned, spelling) = Default::default();
        Self { vocabulary, prompt, predicted, source, index, answer, next, run, anchor, learned, spelling }
    }

    /// Moves to the longest match, and among equals to the first after the anchor.
    fn search(&mut self) {
        let found = self.index.find(&self.answer.letters).into_iter();
        let best = found.max_by_key(|it| (it.length, it.exact, self.anchor.wrapping_sub(it.end + 1)));
        if let Some(best) = best.filter(|best| best.length > self.run) {
            (self.next, self.run) = (best.end, best.length);
        }
    }
}

impl Proposer for Respelling {
    fn reset(&mut self, _: &[Token], new: &[Token]) {
        let prompt = self.vocabulary.decode(&new[new.len().saturating_sub(LONGEST_PROMPT)..]);
        *self = Self::new(self.vocabulary.clone(), prompt, std::mem::take(&mut self.predicted));
    }

    fn set_predicted_output(&mut self, output: &[Token]) {
        *self = Self::new(self.vocabulary.clone(), std::mem::take(&mut self.prompt), self.vocabulary.decode(output));
    }

    fn push(&mut self, token: Token) {
        let known = self.answer.letters.len();
        self.answer.extend(self.vocabulary.text(token));
        for letter in &self.answer.letters[known..] {
            let goes_on = self.run > 0 && self.source.letters.get(self.next) == Some(letter);
            (self.next, self.run) = if goes_on { (self.next + 1, self.run + 1) } else { (self.next, 0) };
        }
        if self.run < SURE_RUN {
            self.search();
        }
        if self.run >= CREDIBLE_RUN {
            let end = self.answer.letters.len();
            for letter in self.learned.max(end + 1 - self.run)..end {
                let in_source = self.source.gap(self.next - (end - letter));
                self.spelling.learn(in_source, self.answer.gap(letter), self.answer.letters[letter]);
            }
            (self.learned, self.anchor) = (end, self.next);
        }
    }

    fn cursor(&self) -> Box<dyn Cursor + '_> {
        let mut place =
            RespellingCursor { vocabulary: &self.vocabulary, text: Vec::new(), at: 0, run: self.run, doubt: None };
        let letters = self.source.letters[self.next..].iter().take(LOOKAHEAD).take_while(|&&it| it != SEPARATOR);
        let started = self.answer.gap(self.answer.letters.len());
        if self.run > 0 && (self.spelling.differs || (self.run >= CREDIBLE_RUN && !started.is_empty())) {
            let mut spelling = self.spelling.clone();
            for (&letter, index) in letters.zip(self.next..) {
                let gap = self.source.gap(index);
                if index == self.next {
                    place.text = spelling.finish(gap, started, letter);
                } else if !gap.is_empty() || letter == b'"' {
                    place.doubt = place.doubt.or((!spelling.has_shown(gap)).then_some(place.text.len()));
                    place.text.extend(spelling.spell(gap, letter));
                }
                if !spelling.differs {
                    place.text.clear();
                    break;
                }
                place.text.push(letter);
            }
        }
        Box::new(place)
    }
}

struct RespellingCursor<'a> {
    vocabulary: &'a Vocabulary,
    /// What the answer will be, and how much of that has been drafted.
    text: Vec<u8>,
    at: usize,
    run: usize,
    /// Where the first indentation starts that is a guess.
    doubt: Option<usize>,
}

impl Cursor for RespellingCursor<'_> {
    fn propose(&self) -> Option<Proposal> {
        let token = self.vocabulary.first_token(self.text.get(self.at..).filter(|rest| !rest.is_empty())?)?;
        let covered = self.at..self.at + self.vocabulary.text(token).len();
        let is_doubtful = self.doubt.is_some_and(|at| covered.contains(&at));
        let strength = match_strength((self.run + self.at) as f64 / 3.0);
        Some(Proposal { token, evidence: [strength, f64::from(is_doubtful), 0.0, 0.0] })
    }

    fn advance(&mut self, token: Token) {
        let text = self.vocabulary.text(token);
        self.at = if self.text[self.at..].starts_with(text) { self.at + text.len() } else { self.text.len() };
    }
}
