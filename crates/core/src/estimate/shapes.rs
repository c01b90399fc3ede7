//! Keeps the target's passes at one size where a change is dear.
//!
//! On an H100, an 8B takes 5.6 ms for four tokens, but 1.8 ms more after a pass of another size, and 3.2 ms more in the
//! pass after that. No single round repays that, so each size is also judged by what it would have brought lately.

use std::collections::BTreeMap;

/// The weight of the latest round in what a size usually brings, and the rounds for which that is trusted to go on.
/// In replay, on `bench/recordings.jsonl` under the `h100` tables, a third of either changes the speed by 3% at most.
const RATE: f64 = 0.3;
const HORIZON: f64 = 10.0;

/// All amounts are in tokens.
#[derive(Clone, Default)]
pub struct Shapes {
    /// The size of the latest pass, and whether the one before had it too. None after a prompt.
    latest: Option<(usize, bool)>,
    /// The value that passes of each size would have had lately.
    usual: BTreeMap<usize, f64>,
}

impl Shapes {
    /// What a pass of this size costs beyond its steady price, now and in the rounds after it. `change` is what the
    /// first and the second pass of a new size add.
    pub fn surcharge(&self, size: usize, change: [f64; 2]) -> f64 {
        let (now, next) = match self.latest {
            Some((latest, true)) if latest == size => (0.0, 0.0),
            Some((latest, false)) if latest == size => (change[1], 0.0),
            _ => (change[0], change[1]),
        };
        let best = self.usual.values().copied().fold(f64::NEG_INFINITY, f64::max);
        let staying = match self.usual.get(&size) {
            Some(usual) => next + HORIZON * (best - usual),
            None if self.usual.is_empty() => next,
            None => f64::INFINITY,
        };
        now + staying.min(change[0] + change[1])
    }

    /// Notes the size of a pass, and the value that each size had for it.
    pub fn observe(&mut self, size: usize, values: impl IntoIterator<Item = (usize, f64)>) {
        self.latest = Some((size, self.latest.is_some_and(|(latest, _)| latest == size)));
        let blend = |(size, value): (usize, f64)| {
            (size, self.usual.get(&size).map_or(value, |usual| usual + RATE * (value - usual)))
        };
        self.usual = values.into_iter().map(blend).collect();
    }
}
