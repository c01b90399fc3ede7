//! What a machine takes for a batch.

use std::collections::BTreeMap;

use foretoken_core::{Device, batches_of};
use serde::Deserialize;

use crate::Recording;

/// Seconds by batch size. Sizes between two entries are interpolated, and larger ones cost in proportion.
#[derive(Clone, Debug, Deserialize)]
pub struct Costs {
    pub target: BTreeMap<usize, f64>,
    pub draft: BTreeMap<usize, f64>,
    /// What the first and the second batch after one of another shape take on top of that.
    #[serde(default)]
    pub target_change: [f64; 2],
    #[serde(default)]
    pub draft_change: [f64; 2],
    #[serde(default)]
    pub overhead: Overhead,
    /// The draft's size over the target's.
    pub size_ratio: f64,
    /// As [`Device::named`] takes it.
    pub device: String,
    /// The target's. The draft is taken to be Q8_0.
    pub bytes_per_weight: f64,
}

/// The seconds outside llama.cpp's batches. They matter only beside passes as short as a GPU's.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Overhead {
    /// What the host takes for each pass, for each token that it samples, and for each token of a chat.
    pub pass: f64,
    pub sampler: f64,
    pub token: f64,
    /// What foretoken takes for each round, and for each token that it chooses.
    pub round: f64,
    pub choice: f64,
}

impl Costs {
    /// The seconds that plain decoding takes for these answers at once, after their first tokens.
    pub fn plain_seconds(&self, recordings: &[&Recording]) -> f64 {
        let longest = recordings.iter().map(|recording| recording.answer.len()).max().unwrap_or(0);
        let pass = |position| {
            let open = recordings.iter().zip(0..).filter(|(recording, _)| position < recording.answer.len());
            batches_of(open.map(|(_, lane)| (lane, 1)).collect())
        };
        let mut target = Runner::new(&self.target, self.target_change);
        let mut batches = |sizes: Vec<usize>| {
            sizes.iter().map(|&size| target.evaluate(size, size)).sum::<f64>() + self.around_pass(sizes.iter().sum())
        };
        (1..longest).map(|position| batches(pass(position))).sum()
    }

    /// What the host takes beside the batches of a plain pass for so many answers.
    fn around_pass(&self, answers: usize) -> f64 {
        self.overhead.pass + self.overhead.sampler + self.overhead.token * answers as f64
    }

    /// The devices of the target and the draft.
    pub fn devices(&self) -> [Device; 2] {
        [self.bytes_per_weight, 1.0].map(|bytes| Device::named(&self.device, bytes))
    }
}

pub(crate) fn seconds(table: &BTreeMap<usize, f64>, size: usize) -> f64 {
    let (low, low_cost) = table.range(..=size).next_back().map_or((0, 0.0), |(&size, &cost)| (size, cost));
    match table.range(size + 1..).next() {
        Some((&high, &high_cost)) => low_cost + (high_cost - low_cost) * (size - low) as f64 / (high - low) as f64,
        None => low_cost * size as f64 / low as f64,
    }
}

/// One model on its device, which remembers the shape of its latest batch.
pub(crate) struct Runner<'a> {
    table: &'a BTreeMap<usize, f64>,
    change: [f64; 2],
    /// The tokens and the outputs of the latest batch, and how many in a row have had those.
    shape: (usize, usize),
    run: usize,
    pub changes: usize,
}

impl<'a> Runner<'a> {
    pub fn new(table: &'a BTreeMap<usize, f64>, change: [f64; 2]) -> Self {
        Self { table, change, shape: (0, 0), run: 0, changes: 0 }
    }

    /// The seconds of a batch.
    pub fn evaluate(&mut self, tokens: usize, outputs: usize) -> f64 {
        if tokens == 0 {
            return 0.0;
        }
        if std::mem::replace(&mut self.shape, (tokens, outputs)) != (tokens, outputs) {
            (self.run, self.changes) = (0, self.changes + 1);
        }
        self.run += 1;
        seconds(self.table, tokens) + self.change.get(self.run - 1).unwrap_or(&0.0)
    }
}
