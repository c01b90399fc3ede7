//! What batches cost on a device, as a [`Survey`](super::Survey) has timed them once. Unlike learned costs, a table
//! never changes, so the same request gets the same drafts from it.

/// What one model takes for a batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timings {
    /// Rising sizes, each with its milliseconds once batches of that size follow each other.
    pub steady: Vec<(usize, f64)>,
    /// What the first and the second batch after one of another size take on top of that. llama.cpp builds a new graph
    /// for the first, and CUDA records it during the second. Both are zero where that makes no difference, as on a CPU.
    pub change: [f64; 2],
}

impl Timings {
    pub fn is_change_dear(&self) -> bool {
        self.change != [0.0; 2]
    }

    /// Sizes that were not timed lie on the line through the two nearest that were.
    pub fn ms(&self, size: usize) -> f64 {
        let above = self.steady.partition_point(|&(timed, _)| timed < size).min(self.steady.len() - 1).max(1);
        let (low, low_ms) = self.steady[above - 1];
        let Some(&(high, high_ms)) = self.steady.get(above) else { return low_ms * size as f64 };
        let on_line = low_ms + (high_ms - low_ms) * (size as f64 - low as f64) / (high - low) as f64;
        if size > high { on_line.max(high_ms) } else { on_line }
    }

    /// What it adds to leave a steady size for one batch, and to come back.
    pub(crate) fn excursion_ms(&self) -> f64 {
        2.0 * self.change[0] + self.change[1]
    }

    /// Whether it has a single token's time, and only times that can be divided by.
    fn is_sound(&self) -> bool {
        self.steady.first().is_some_and(|first| first.0 == 1)
            && self.steady.is_sorted_by(|a, b| a.0 < b.0)
            && self.steady.iter().all(|&(_, ms)| ms.is_normal() && ms > 0.0)
            && self.change.iter().all(|ms| ms.is_finite() && *ms >= 0.0)
    }
}

/// A target's costs, with those of its draft model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CostTable {
    /// With an output for each token.
    pub target: Timings,
    /// With one output.
    pub draft: Option<Timings>,
    /// For a recurrent target: saving its state before a draft, and going back to that after a refuted one.
    pub checkpoint_ms: f64,
    pub rollback_ms: f64,
}

impl CostTable {
    pub fn is_sound(&self) -> bool {
        self.target.is_sound() && self.draft.as_ref().is_none_or(Timings::is_sound)
    }

    pub fn is_change_dear(&self) -> bool {
        self.target.is_change_dear() || self.draft.as_ref().is_some_and(Timings::is_change_dear)
    }
}
