//! Timings as a shared machine gives them: a load that drifts, jitter, and now and then a hiccup.

/// The share of the load that is left after a timing, and how far it moves, as a fraction.
const LOAD_MEMORY: f64 = 0.97;
const LOAD_STEP: f64 = 0.04;
/// How far a timing strays each way, as a fraction.
const JITTER: f64 = 0.1;
const HICCUP_CHANCE: f64 = 0.15;
/// The logarithm of the most that a hiccup lengthens a timing.
const LONGEST_HICCUP: f64 = 0.6;

pub(crate) struct Stopwatch {
    rng: fastrand::Rng,
    load: f64,
}

impl Stopwatch {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), load: 0.0 }
    }

    /// The milliseconds that it shows for so many seconds.
    pub fn read(&mut self, seconds: f64) -> f64 {
        self.load = LOAD_MEMORY * self.load + LOAD_STEP * self.either_way();
        let hiccup = if self.rng.f64() < HICCUP_CHANCE { LONGEST_HICCUP * self.rng.f64() } else { 0.0 };
        1e3 * seconds * (self.load + hiccup + JITTER * self.either_way()).exp()
    }

    fn either_way(&mut self) -> f64 {
        2.0 * self.rng.f64() - 1.0
    }
}
