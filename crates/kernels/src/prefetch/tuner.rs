//! Keeps a [`Contest`] for each kind of work, and times the operations that take part in it.
//!
//! The best hint depends on the format and on the batch: one token waits for memory, and sixteen for arithmetic.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Instant;

use super::Hint;
use super::contest::Contest;
use crate::Format;

/// Batches of up to 1, 4, 8 and 16 tokens, and all longer ones, each have their own hint.
const BATCHES: [usize; 4] = [1, 4, 8, 16];
/// Smaller matrices have their own hints. A model of those may fit a cache, where prefetching only costs time.
const LARGE_BYTES: usize = 2 << 20;
/// An operation on less data takes a few microseconds, most of which are not spent waiting for memory.
const LEAST_TIMED_BYTES: usize = 64 << 10;

/// An operation, as far as its time depends on it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Workload {
    /// The format of a product's weights, or `None` for attention.
    pub weights: Option<Format>,
    pub tokens: usize,
    /// The size of the weights or of the keys, and of one of their rows.
    pub bytes: usize,
    pub row_bytes: usize,
}

impl Workload {
    fn kind(&self) -> usize {
        let format = Format::WEIGHTS.iter().position(|&it| Some(it) == self.weights).map_or(0, |index| index + 1);
        let batch = BATCHES.partition_point(|&most| most < self.tokens);
        2 * (format * (BATCHES.len() + 1) + batch) + usize::from(self.bytes >= LARGE_BYTES)
    }
}

/// Chooses prefetch hints by timing the operations that use them.
pub struct Tuner {
    kinds: Vec<Kind>,
    is_fixed: bool,
}

struct Kind {
    /// The contest's next hint, which all threads read without a lock.
    hint: AtomicU8,
    contest: Mutex<Contest<Workload>>,
}

impl Default for Tuner {
    fn default() -> Self {
        Self::starting_with(Hint::default())
    }
}

impl Tuner {
    pub fn starting_with(hint: Hint) -> Self {
        let kind = |_| Kind { hint: AtomicU8::new(hint as u8), contest: Mutex::new(Contest::new(hint)) };
        Self { kinds: (0..2 * (Format::WEIGHTS.len() + 1) * (BATCHES.len() + 1)).map(kind).collect(), is_fixed: false }
    }

    /// One that never tries another hint, to compare with.
    pub fn fixed(hint: Hint) -> Self {
        Self { is_fixed: true, ..Self::starting_with(hint) }
    }

    pub(crate) fn attempt(&self, work: Workload, has_stopwatch: bool) -> Attempt<'_> {
        let kind = &self.kinds[work.kind()];
        let start = (has_stopwatch && !self.is_fixed && work.bytes >= LEAST_TIMED_BYTES).then(Instant::now);
        Attempt { hint: Hint::ALL[usize::from(kind.hint.load(Ordering::Relaxed))], kind, work, start }
    }
}

/// One thread's part in one operation. Dropping it reports the time.
pub(crate) struct Attempt<'a> {
    pub hint: Hint,
    kind: &'a Kind,
    work: Workload,
    start: Option<Instant>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let Some(time) = self.start.map(|start| start.elapsed()) else { return };
        // Another context is reporting, and one time more or less does not matter.
        let Ok(mut contest) = self.kind.contest.try_lock() else { return };
        if let Some(winner) = contest.record(self.work, self.hint, time) {
            let name = self.work.weights.map_or_else(|| "attention".into(), |format| format!("{format:?} weights"));
            tracing::debug!("The fastest prefetch for {name} in a batch of {} is {}.", self.work.tokens, winner.name());
        }
        // Even an equal value would take the line from the other threads' caches.
        if contest.next_hint() != self.hint {
            self.kind.hint.store(contest.next_hint() as u8, Ordering::Relaxed);
        }
    }
}
