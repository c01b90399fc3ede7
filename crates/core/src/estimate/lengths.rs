//! How long an answer will go on, judged by the latest ones of its context. node-llama-cpp does not tell a sequence
//! its `maxTokens`.

use std::collections::VecDeque;

/// The latest answers whose lengths count. This and the next are set by hand.
const REMEMBERED: usize = 16;
/// The answers that it takes to say anything.
const EVIDENCE: usize = 3;

#[derive(Default)]
pub struct AnswerLengths {
    /// The latest first.
    lengths: VecDeque<usize>,
}

impl AnswerLengths {
    pub fn observe(&mut self, length: usize) {
        self.lengths.push_front(length);
        self.lengths.truncate(REMEMBERED);
    }

    /// The tokens that are expected to follow the first `written`.
    pub fn remaining(&self, written: usize) -> Option<f64> {
        let rests = self.lengths.iter().filter(|&&length| length > written).map(|length| length - written);
        let count = rests.clone().count();
        (count >= EVIDENCE).then(|| rests.sum::<usize>() as f64 / count as f64)
    }

    /// The most tokens that can follow, if several answers were cut off at one length and none went further.
    pub fn most_remaining(&self, written: usize) -> Option<usize> {
        let &limit = self.lengths.iter().max().filter(|&&limit| limit > written)?;
        (self.lengths.iter().filter(|&&length| length == limit).count() >= EVIDENCE).then_some(limit - written)
    }
}
