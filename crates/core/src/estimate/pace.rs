//! Running averages over rounds. Time is counted in plain passes, so that they survive a change in the machine's load.

use super::Shapes;

// These were chosen by hand in the replay. Halving or doubling one moves its mean speed by 0.2% at most.

/// The weight of the latest round.
const RATE: f64 = 0.15;
/// The same for what the model gains, which is to hold for whole answers.
const SLOW_RATE: f64 = 0.05;

#[derive(Clone)]
pub struct Pace {
    /// The tokens expected of a round, and the time spent on it.
    tokens: f64,
    passes: f64,
    /// The share of model steps that have a real token to take in first, as after a draft that was all accepted.
    pub double_steps: f64,
    /// The time that the draft model saves in a round, or would if it had read the text.
    pub model_gain: Option<f64>,
    /// Time that is set aside for trying an idle model again.
    pub saved_for_probes: f64,
    pub shapes: Shapes,
    /// The answer's real tokens, less the time that its rounds have taken.
    lead: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            tokens: 1.0,
            passes: 1.0,
            double_steps: 0.0,
            model_gain: None,
            saved_for_probes: 0.0,
            shapes: Shapes::default(),
            lead: 0.0,
        }
    }
}

impl Pace {
    /// The going rate, in tokens per plain pass. Plain decoding is always there to be had.
    pub fn rate(&self) -> f64 {
        (self.tokens / self.passes).max(1.0)
    }

    /// The rounds that so many tokens take.
    pub fn rounds(&self, tokens: f64) -> f64 {
        tokens / self.tokens
    }

    /// How far the answer has fallen behind plain decoding, if it has.
    pub fn loss(&self) -> f64 {
        (-self.lead).max(0.0)
    }

    pub fn begin_answer(&mut self) {
        (self.shapes, self.lead) = Default::default();
    }

    pub fn observe_token(&mut self) {
        self.lead += 1.0;
    }

    pub fn observe_time(&mut self, passes: f64) {
        self.lead -= passes;
    }

    pub fn observe_round(&mut self, tokens: f64, passes: f64) {
        self.tokens += RATE * (tokens - self.tokens);
        self.passes += RATE * (passes - self.passes);
    }

    pub fn observe_step(&mut self, is_double: bool) {
        self.double_steps += RATE * (f64::from(is_double) - self.double_steps);
    }

    pub fn observe_model_gain(&mut self, gain: f64) {
        self.model_gain = Some(self.model_gain.map_or(gain, |usual| usual + SLOW_RATE * (gain - usual)));
    }
}
