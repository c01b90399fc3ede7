//! What a machine takes for a batch.

use std::collections::BTreeMap;

use foretoken_core::Device;
use serde::Deserialize;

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
