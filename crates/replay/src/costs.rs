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
    /// The draft's size over the target's.
    pub size_ratio: f64,
    /// As [`Device::named`] takes it.
    pub device: String,
    /// The target's. The draft is taken to be Q8_0.
    pub bytes_per_weight: f64,
}

impl Costs {
    /// The seconds that plain decoding takes for these answers at once, after their first tokens.
    pub fn plain_seconds(&self, recordings: &[&Recording]) -> f64 {
        let longest = recordings.iter().map(|recording| recording.answer.len()).max().unwrap_or(0);
        let pass = |position| {
            let open = recordings.iter().zip(0..).filter(|(recording, _)| position < recording.answer.len());
            batches_of(open.map(|(_, lane)| (lane, 1)).collect())
        };
        (1..longest).flat_map(pass).map(|size| seconds(&self.target, size)).sum()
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
