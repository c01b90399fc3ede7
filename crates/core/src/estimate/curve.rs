//! Learns what a batch of each size costs.
//!
//! Cost is neither linear nor even monotonic: on llama.cpp's CPU kernels, 8 tokens can be cheaper than 5, and
//! on a GPU all sizes cost about the same. An answer has too few rounds to try every size, so this is a
//! Kalman filter over the logarithms of all the costs, in which one timing moves the sizes that resemble it.

use crate::Device;

// These were chosen by hand in the replay, whose clock has noise and hiccups. Without `OUTLIER` its mean speed falls by 22%.
// Halving any of them moves that by 0.3% at most.

/// The largest size with a cost of its own. Larger batches cost in proportion.
pub const SIZES: usize = 64;

/// The deviation of one timing, as a fraction.
const NOISE: f64 = 0.085;
/// Timings further than this many deviations from the belief are taken as partly hiccups.
const OUTLIER: f64 = 1.0;
/// The deviation by which all costs move together between rounds: load and context length change.
const DRIFT: f64 = 0.05;
/// How much certainty about the shape is lost each round, so that shunned sizes get another try.
const FORGETTING: f64 = 0.002;
/// Sizes are taken to be this many deviations cheaper than believed, so that unknown ones get tried.
const OPTIMISM: f64 = 0.25;
/// Until a batch of several tokens has been timed, all such are taken to cost this share of the belief.
/// A first belief that is too dear would otherwise never be tested.
const FIRST_TRY: f64 = 0.82;
/// Each further token is taken to add at least this share of the first. If noise made tokens seem free,
/// every round would draft them, and a single token would never be timed again.
pub const LEAST_SLOPE: f64 = 0.005;

#[derive(Clone)]
pub struct CostCurve {
    /// Believed ln(ms), by size less one.
    mean: [f64; SIZES],
    covariance: Vec<[f64; SIZES]>,
    first_covariance: Vec<[f64; SIZES]>,
    is_measured: bool,
    has_timed_several: bool,
}

/// A first belief about one size.
struct Belief {
    /// In single-token batches.
    cost: f64,
    /// The deviations of its logarithm that it shares with all sizes: for the cost of a token, for not being a
    /// single token, and for not being a multiple of four.
    doubts: [f64; 3],
    /// The deviation that it shares with the sizes near it, and the one that is its own.
    local_doubts: [f64; 2],
}

impl Belief {
    /// Each further token adds `slope`, and a size that is no multiple of four about `penalty` of its cost:
    /// llama.cpp's CPU kernels work on four tokens at once and make further passes for the rest.
    fn linear(size: usize, slope: f64, penalty: f64) -> Self {
        let added = slope * (size - 1) as f64;
        let uneven = f64::from(size > 1 && !size.is_multiple_of(4)) * (8.0 / size as f64).min(1.0);
        Self {
            cost: (1.0 + added) * (penalty * uneven).exp(),
            doubts: [0.24 * added / (1.0 + added), 0.1 * f64::from(size > 1), 0.06 * uneven],
            local_doubts: [0.075, 0.06],
        }
    }

    /// Arithmetic hides behind the reading of the weights at first, and then takes over.
    fn bent(size: usize, knee: f64) -> Self {
        let (arithmetic, cost) = (size as f64 / knee, |size: usize| (size as f64 / knee).hypot(1.0));
        Self {
            cost: cost(size) / cost(1),
            doubts: [0.4 * (arithmetic / cost(size)).powi(2), 0.0, 0.0],
            local_doubts: [0.03, 0.01],
        }
    }
}

impl CostCurve {
    /// On llama.cpp's CPU kernels the slope is on the dear side: a long draft that disappoints loses more than a
    /// short one.
    pub fn of_target(device: Device) -> Self {
        Self::new(device, 0.07, 1.0)
    }

    /// On those kernels, a small model loses more than a large one at a size that is no multiple of four. Only
    /// `growing_share` of a step takes longer for more tokens.
    pub fn of_draft(device: Device, growing_share: f64) -> Self {
        Self::new(device, 0.25, growing_share)
    }

    /// Until the first timing, costs are in units of one single-token batch.
    fn new(device: Device, penalty: f64, growing_share: f64) -> Self {
        let beliefs: [Belief; SIZES] = std::array::from_fn(|index| match device {
            Device::Gpu => Belief::linear(index + 1, 0.03, 0.0),
            Device::Cpu => Belief::linear(index + 1, 0.42, penalty),
            Device::Kernels { knee } => Belief::bent(index + 1, knee),
        });
        let octave = |index: usize| (index as f64 + 1.0).log2();
        let between = |a: usize, b: usize| {
            let [near, own] = beliefs[a].local_doubts;
            beliefs[a].doubts.iter().zip(beliefs[b].doubts).map(|(a, b)| a * b).sum::<f64>()
                + near * near * (-0.5 * (octave(a) - octave(b)).powi(2)).exp()
                + own * own * f64::from(a == b)
        };
        let covariance: Vec<[f64; SIZES]> = (0..SIZES).map(|a| std::array::from_fn(|b| between(a, b))).collect();
        Self {
            mean: beliefs.each_ref().map(|belief| (1.0 + growing_share * (belief.cost - 1.0)).ln()),
            first_covariance: covariance.clone(),
            covariance,
            is_measured: false,
            // On our kernels a few tokens are cheap enough to be tried anyway.
            has_timed_several: matches!(device, Device::Kernels { .. }),
        }
    }

    pub fn is_measured(&self) -> bool {
        self.is_measured
    }

    /// The believed cost of a batch.
    pub fn expected(&self, size: usize) -> f64 {
        let (index, scale) = locate(size);
        self.mean[index].exp() * scale
    }

    /// The cost to plan with: lower where the belief is weak.
    pub fn optimistic(&self, size: usize) -> f64 {
        let (index, _) = locate(size);
        let discount = if size > 1 && !self.has_timed_several { FIRST_TRY } else { 1.0 };
        let lowered = discount * self.expected(size) * (-OPTIMISM * self.covariance[index][index].sqrt()).exp();
        if size > 1 { lowered.max(self.optimistic(1) * (1.0 + LEAST_SLOPE * index as f64)) } else { lowered }
    }

    pub fn observe(&mut self, size: usize, ms: f64) {
        if !(ms.is_finite() && ms > 0.0) {
            return;
        }
        // The first timing sets the scale, of which nothing was known.
        let drift = if self.is_measured { DRIFT * DRIFT } else { 1e4 };
        for (row, first_row) in self.covariance.iter_mut().zip(&self.first_covariance) {
            for (value, first) in row.iter_mut().zip(first_row) {
                *value += FORGETTING * (first - *value) + drift;
            }
        }
        self.is_measured = true;
        self.has_timed_several |= size > 1;

        let (index, scale) = locate(size);
        let shared = self.covariance[index];
        let surprise = (ms / scale).ln() - self.mean[index];
        let usual = shared[index] + NOISE * NOISE;
        let variance = usual * (surprise.abs() / (OUTLIER * usual.sqrt())).max(1.0);
        for ((mean, row), own) in self.mean.iter_mut().zip(&mut self.covariance).zip(shared) {
            let gain = own / variance;
            *mean += gain * surprise;
            row.iter_mut().zip(shared).for_each(|(value, other)| *value -= gain * other);
        }
    }
}

fn locate(size: usize) -> (usize, f64) {
    let bounded = size.clamp(1, SIZES);
    (bounded - 1, size as f64 / bounded as f64)
}
