//! Says which batches to time for a table of costs, and makes the table from their timings.
//!
//! It times the sizes 1, 2 and 4 four times in a row each. If the first or the second of those is slower than the last
//! two, a change of size is dear, and the other sizes get four batches too. Otherwise they get two, and there is time
//! for more sizes. A size whose two fastest timings disagree is timed again.

use std::collections::BTreeMap;

use super::Timings;
use super::curve::LEAST_SLOPE;

/// The sizes that are timed: about 30 passes in all.
const FIRST_SIZES: [usize; 3] = [1, 2, 4];
const LATER_SIZES_IF_DEAR: [usize; 4] = [6, 8, 16, 32];
const SIZES_IF_FREE: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];
/// A draft model's steps are short, and its last size tells what reading a prompt costs.
const SIZES_OF_DRAFT: [usize; 6] = [1, 2, 4, 8, 32, 128];
/// The batches after a change of size that may be slower for it.
const UNSTEADY: usize = 2;
/// Two timings agree if they are this share apart, or as much as a thread can take to wake up.
const AGREEMENT: f64 = 0.1;
const WAKING_MS: f64 = 0.2;
/// The most steady timings of one size.
const MOST_TRIES: usize = 5;
/// A change of size is free unless it adds this share of a single token's batch. It adds 34% and more on an H100.
const DEAR: f64 = 0.08;

pub struct Survey {
    is_of_draft: bool,
    /// The largest batch that there is room for.
    largest: usize,
    /// The size of the latest batch. The very first only pages the weights in.
    latest: Option<usize>,
    runs: BTreeMap<usize, Vec<f64>>,
    /// Known once the first sizes are done.
    change: Option<[f64; 2]>,
}

impl Survey {
    pub fn of_target(largest: usize) -> Self {
        Self { is_of_draft: false, largest: largest.max(1), latest: None, runs: BTreeMap::new(), change: None }
    }

    pub fn of_draft(largest: usize) -> Self {
        Self { is_of_draft: true, ..Self::of_target(largest) }
    }

    /// The size of the next batch to time, unless it is done.
    pub fn next_size(&self) -> Option<usize> {
        let Some(latest) = self.latest else { return Some(self.largest.min(2)) };
        let Some(change) = self.change else { return self.unfinished(&FIRST_SIZES, UNSTEADY).next() };
        if change != [0.0; 2] {
            return self
                .unfinished(if self.is_of_draft { &SIZES_OF_DRAFT[3..] } else { &LATER_SIZES_IF_DEAR }, UNSTEADY)
                .next();
        }
        // The sizes take turns, so that a slow spell meets them alike. If it met the single token, which all costs are
        // held against, every draft would seem cheap. So that comes again at the end.
        let unfinished = self.unfinished(if self.is_of_draft { &SIZES_OF_DRAFT } else { &SIZES_IF_FREE }, 0);
        unfinished.min_by_key(|&size| self.steady(size, 0).len()).or((latest != 1).then_some(1))
    }

    /// Takes the time of the batch that [`Self::next_size`] has asked for.
    pub fn record(&mut self, ms: f64) {
        let Some(size) = self.next_size() else { return };
        if self.latest.replace(size).is_some() {
            self.runs.entry(size).or_default().push(ms.max(1e-3));
        }
        if self.change.is_none() && self.unfinished(&FIRST_SIZES, UNSTEADY).next().is_none() {
            self.change = Some(self.price_of_change());
        }
    }

    /// Load can only make a batch slower, so the single token counts with its fastest timing. The other sizes count with
    /// the mean of their two fastest: the noisier the machine, the less does a draft seem free by luck.
    pub fn timings(&self) -> Timings {
        let single = fastest(self.steady(1, 0));
        let ms = |size: usize, run: &[f64]| match size {
            1 => single,
            _ => fastest(run).midpoint(second_fastest(run)).max(single * (1.0 + LEAST_SLOPE * (size - 1) as f64)),
        };
        let steady = self.runs.iter().map(|(&size, run)| (size, ms(size, run))).collect();
        Timings { steady, change: self.change.unwrap_or_default() }
    }

    /// Whether the timings of at least two sizes in three have agreed. Otherwise the machine was busy.
    pub fn is_reliable(&self) -> bool {
        3 * self.runs.values().filter(|run| agree(run)).count() >= 2 * self.runs.len()
    }

    /// The timings of a size, but for the first few.
    fn steady(&self, size: usize, unsteady: usize) -> &[f64] {
        self.runs.get(&size).and_then(|run| run.get(unsteady..)).unwrap_or_default()
    }

    /// The first sizes have had their tries in a row, and get some more later, when a slow spell may be over.
    fn unfinished(&self, sizes: &[usize], unsteady: usize) -> impl Iterator<Item = usize> {
        sizes.iter().copied().filter(move |&size| {
            let run = self.steady(size, unsteady);
            let tries = if unsteady == 0 && FIRST_SIZES.contains(&size) { 2 * MOST_TRIES } else { MOST_TRIES };
            size <= self.largest && (run.len() < 2 || (!agree(run) && run.len() < tries))
        })
    }

    /// A change shows in each of the first sizes, and a hiccup does not, so the least of them counts. It is held against
    /// the slower of two steady timings, so that one that is fast by luck makes no change seem dear.
    fn price_of_change(&self) -> [f64; 2] {
        let added = |place: usize| self.runs.values().map(move |run| run[place] - second_fastest(&run[UNSTEADY..]));
        let change = [0, 1].map(|place| added(place).fold(f64::INFINITY, f64::min).max(0.0));
        if change[0] + change[1] > WAKING_MS + DEAR * fastest(self.steady(1, 0)) { change } else { [0.0; 2] }
    }
}

fn second_fastest(timings: &[f64]) -> f64 {
    let mut rising = timings.to_vec();
    rising.sort_by(f64::total_cmp);
    rising.get(1).copied().unwrap_or(f64::INFINITY)
}

fn fastest(timings: &[f64]) -> f64 {
    timings.iter().copied().fold(f64::INFINITY, f64::min)
}

fn agree(timings: &[f64]) -> bool {
    second_fastest(timings) <= (1.0 + AGREEMENT) * fastest(timings) + WAKING_MS
}
