//! Decides when a model that has fallen behind the text is worth bringing back. All amounts are in
//! single-token passes of the target.

/// The share of the target's prefill time that the model's prefill may add before the first token.
const PREFILL_SHARE: f64 = 0.1;
/// The share of the time of unpredictable rounds that goes to probing an idle model.
const PROBE_SHARE: f64 = 0.006;

/// The rounds that an answer is trusted to go on for.
const TRUSTED_ROUNDS: f64 = 25.0;

#[derive(Default)]
pub struct Budget {
    /// What the model would have gained in the rounds that it sat out for being behind.
    forgone: f64,
    for_probing: f64,
}

impl Budget {
    /// Whether to evaluate `backlog` tokens up front, while the target has `target_backlog` to evaluate.
    pub fn allows_prefill(size_ratio: f64, backlog: usize, target_backlog: usize) -> bool {
        size_ratio * backlog as f64 <= PREFILL_SHARE * target_backlog as f64
    }

    /// Whether to catch up, asked once a round. How long the answer will go on is unknown, so the model
    /// catches up once that costs no more than staying behind has, and will in the next few rounds.
    pub fn allows_catch_up(&mut self, gain: f64, cost: f64) -> bool {
        self.forgone += gain;
        let is_allowed = gain > 0.0 && self.forgone + TRUSTED_ROUNDS * gain >= cost;
        if is_allowed {
            *self = Self::default();
        }
        is_allowed
    }

    /// Whether to probe, asked once in each round in which the model is idle and hints are of no use.
    pub fn allows_probe(&mut self, cost: f64) -> bool {
        self.for_probing += PROBE_SHARE;
        let is_allowed = self.for_probing >= cost;
        if is_allowed {
            self.for_probing = 0.0;
        }
        is_allowed
    }
}
