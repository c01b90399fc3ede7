//! Lets a draft model with another tokenizer answer in the target's tokens.
//!
//! The target's tokens are kept as text, of which only the changed end is tokenized again. Where the two tokenizers
//! end their tokens at different places, there are two cases:
//!
//! - The target has `under` and the draft model would have written `understand`. So the model is also asked about the
//!   place before its last token, and what remains of a longer token counts as a guess: `stand`.
//! - The draft model writes `under`, then `stand`, and the target has `understand`. The second guess then replaces the
//!   first. After a real `under` it is dropped, since the target would not have stopped there.
//!
//! All of this is on bytes, so a character may be split between tokens.

use std::sync::Arc;

use super::mapping::Mapping;
use crate::{Evaluation, Token, common_prefix};

/// The draft model's candidates that are translated at each position.
const CANDIDATES: usize = 16;

/// Candidates for one position, with their logits.
pub type Row = Vec<(Token, f32)>;

/// The draft model's guesses in the target's tokens.
pub struct Translated {
    pub rows: Vec<Row>,
    /// In place of the last row: the token that the last drafted one grows into, and its probability.
    pub grown: Option<(Token, f64)>,
}

/// One sequence's text in both vocabularies.
pub struct Translation {
    mapping: Arc<Mapping>,
    text: Vec<u8>,
    /// The target's tokens and the draft model's, and where each ends in the text.
    source: Vec<Token>,
    source_ends: Vec<usize>,
    tokens: Vec<Token>,
    ends: Vec<usize>,
    /// After each word, its end in the text and the number of tokens so far.
    words: Vec<(usize, usize)>,
}

impl Translation {
    pub fn new(mapping: Arc<Mapping>) -> Self {
        let (text, source, source_ends, tokens, ends, words) = Default::default();
        Self { mapping, text, source, source_ends, tokens, ends, words }
    }

    /// The job in the draft model's tokens. Beyond its `capacity` the oldest go, half of that many at a time.
    pub fn evaluation(&mut self, job: &Evaluation, capacity: usize) -> Evaluation {
        self.follow(&job.tokens);
        let skipped = self.tokens.len().saturating_sub(capacity).next_multiple_of(capacity.div_ceil(2));
        let tokens = self.tokens[skipped..].to_vec();
        let settled = |count: usize| self.settled(count.min(job.tokens.len())).saturating_sub(skipped);
        // Its cache cannot be cut where the target's tokens were.
        let erased = job.erased.iter().map(|range| settled(range.start)..capacity).collect();
        let outputs = self.outputs_for(job.outputs).min(tokens.len());
        Evaluation { real: settled(job.real), outputs, erased, tokens, ..Evaluation::default() }
    }

    fn follow(&mut self, source: &[Token]) {
        let Mapping { target, draft, .. } = &*self.mapping;
        let kept = common_prefix(&self.source, source);
        let words = self.settled_words(kept);
        self.text.truncate(self.offset(kept));
        self.source.truncate(kept);
        self.source_ends.truncate(kept);
        for &token in &source[kept..] {
            let marker = target.is_marker(token).then(|| draft.text(self.mapping.to_draft(token)));
            self.text.extend(marker.unwrap_or(target.text(token)));
            self.source.push(token);
            self.source_ends.push(self.text.len());
        }

        self.words.truncate(words);
        let (mut at, count) = self.words.last().copied().unwrap_or_default();
        self.tokens.truncate(count);
        self.ends.truncate(count);
        while at < self.text.len() {
            let (length, word) = draft.first_word(&self.text[at..]);
            self.ends.extend(word.iter().scan(at, |end, &token| {
                *end += draft.text(token).len();
                Some(*end)
            }));
            self.tokens.extend(word);
            at += length;
            self.words.push((at, self.tokens.len()));
        }
    }

    /// How many of the draft model's tokens stay as they are, whatever follows the first `count` of the target's.
    fn settled(&self, count: usize) -> usize {
        self.words[..self.settled_words(count)].last().map_or(0, |word| word.1)
    }

    /// The draft model's outputs that it takes to guess after each of the target's last `outputs` tokens.
    fn outputs_for(&self, outputs: usize) -> usize {
        match outputs {
            0 => 0,
            _ => (self.tokens.len() + 1 - self.before(self.source.len() + 1 - outputs)).max(2).min(self.tokens.len()),
        }
    }

    /// `rows` are the outputs of the latest evaluation, for a job with so many. The first `real` of the target's tokens are not drafted.
    pub fn guesses(&self, rows: &[Row], outputs: usize, real: usize) -> Translated {
        let row_after = |count: usize| (count + rows.len()).checked_sub(self.tokens.len() + 1).map(|at| &rows[at]);
        let mut translated = Translated { rows: Vec::new(), grown: None };
        for position in self.source.len() + 1 - outputs..=self.source.len() {
            let (offset, count) = (self.offset(position), self.before(position));
            let started = |count: usize| &self.text[self.ends[..count].last().map_or(0, |&end| end)..offset];
            let Some(row) = row_after(count) else { break };
            let mut options = self.continuations(row, started(count), 1.0);
            if let Some(earlier) = count.checked_sub(1).and_then(row_after).filter(|_| position == self.source.len()) {
                let ends_here = earlier.iter().find(|entry| entry.0 == self.tokens[count - 1]);
                // A token that the model finds impossible is the start of a longer one, if there is any.
                let weight = ends_here.map_or(1e-9, |entry| probability(entry.1, total(earlier)));
                options.extend(self.continuations(earlier, started(count - 1), 1.0 / weight));
            }
            options.sort_by(|a, b| b.2.total_cmp(&a.2));
            let sum: f64 = options.iter().map(|option| option.2).sum();

            let mut shares: Vec<(Token, f64)> = Vec::new();
            for (rank, (token, text, weight)) in options.into_iter().take(CANDIDATES).enumerate() {
                let is_drafted = self.tokens.get(count) == Some(&token) && position < self.source.len();
                let guess = match self.grows(self.source[position - 1], text) {
                    _ if is_drafted => Some(self.source[position]),
                    Some(grown) if rank == 0 && position == self.source.len() && position > real => {
                        translated.grown = Some((grown, weight / sum));
                        return translated;
                    }
                    Some(_) => None,
                    None if self.mapping.draft.is_marker(token) => self.mapping.to_target(token),
                    None => self.mapping.target.first_token(text),
                };
                match shares.iter_mut().find(|share| Some(share.0) == guess) {
                    Some(share) => share.1 += weight,
                    None => shares.extend(guess.map(|guess| (guess, weight))),
                }
            }
            translated.rows.push(shares.into_iter().map(|(token, share)| (token, share.ln() as f32)).collect());
        }
        translated
    }

    /// The row's tokens that go on beyond `started`, each with the rest of its text and its weight.
    fn continuations(&self, row: &Row, started: &[u8], factor: f64) -> Vec<(Token, &[u8], f64)> {
        let total = total(row);
        let rest = |token| self.mapping.draft.text(token).strip_prefix(started).filter(|rest| !rest.is_empty());
        row.iter()
            .filter_map(|&(token, logit)| Some((token, rest(token)?, factor * probability(logit, total))))
            .collect()
    }

    /// The longer token that the target would have written in place of `last`, if `text` follows that.
    fn grows(&self, last: Token, text: &[u8]) -> Option<Token> {
        let target = &self.mapping.target;
        // White space is split by what follows it.
        let next_word: &[u8] = match text.last() {
            Some(b' ') => b" x",
            Some(b'\n' | b'\t') => b"x",
            _ => b"",
        };
        let first = target.first_token(&[target.text(last), text, next_word].concat())?;
        (target.text(first).len() > target.text(last).len()).then_some(first)
    }

    fn offset(&self, count: usize) -> usize {
        self.source_ends[..count].last().map_or(0, |&end| end)
    }

    /// The draft model's tokens that end within the first `count` of the target's.
    fn before(&self, count: usize) -> usize {
        self.ends.partition_point(|&end| end <= self.offset(count))
    }

    /// The last word may grow, and the one before may lend it white space.
    fn settled_words(&self, count: usize) -> usize {
        self.words.partition_point(|word| word.0 < self.offset(count)).saturating_sub(1)
    }
}

/// The logarithm of the sum of e^logit.
fn total(row: &Row) -> f64 {
    let highest = row.iter().map(|entry| entry.1).fold(f32::NEG_INFINITY, f32::max);
    f64::from(highest) + row.iter().map(|entry| f64::from((entry.1 - highest).exp())).sum::<f64>().ln()
}

fn probability(logit: f32, total: f64) -> f64 {
    (f64::from(logit) - total).exp()
}
