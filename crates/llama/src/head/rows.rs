//! The target's latest hidden rows for one sequence, kept until its head has read them.

use std::collections::VecDeque;
use std::ops::Range;

use foretoken_core::Token;

/// Rows that have been read stay for this many positions, so that the head can follow a short erase.
const KEPT_AFTER_READING: usize = 32;

#[derive(Default)]
pub struct Rows {
    /// The position of the first. The others follow without a gap, each with its token.
    start: usize,
    rows: VecDeque<(Token, Vec<f32>)>,
}

impl Rows {
    /// Notes what the target has evaluated, which ends all that it had from there on. Only the latest `most` stay.
    pub fn put(&mut self, position: usize, token: Token, row: Vec<f32>, most: usize) {
        if !(self.start..=self.start + self.rows.len()).contains(&position) {
            *self = Self { start: position, rows: VecDeque::new() };
        }
        self.rows.truncate(position - self.start);
        self.rows.push_back((token, row));
        self.drop_before((position + 1).saturating_sub(most));
    }

    /// The latest of these positions, without a gap up to their end, for which it has the rows of this text.
    pub fn matching(&self, tokens: &[Token], positions: Range<usize>) -> Range<usize> {
        let is_right = |&position: &usize| self.entry(position).is_some_and(|entry| entry.0 == tokens[position]);
        positions.end - positions.clone().rev().take_while(is_right).count()..positions.end
    }

    pub fn get(&self, position: usize) -> Option<&[f32]> {
        Some(&self.entry(position)?.1)
    }

    pub fn note_read(&mut self, end: usize) {
        self.drop_before(end.saturating_sub(KEPT_AFTER_READING));
    }

    fn entry(&self, position: usize) -> Option<&(Token, Vec<f32>)> {
        self.rows.get(position.checked_sub(self.start)?)
    }

    fn drop_before(&mut self, position: usize) {
        let count = position.saturating_sub(self.start).min(self.rows.len());
        self.rows.drain(..count);
        self.start += count;
    }
}
