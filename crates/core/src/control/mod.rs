//! The controller: what it has learned about costs and acceptance, and the prices that follow from it.

mod acceptance;
mod budget;
mod cost;
mod logistic;
mod race;
mod trust;
mod value;

pub use acceptance::Acceptance;
pub(crate) use budget::{Budget, Turn};
pub use cost::CostCurve;
pub(crate) use race::Race;
pub(crate) use value::Prices;

use crate::{Candidate, Device, ModelTraits, Target};

/// The longest draft that the controller chooses by itself.
pub(crate) const LONGEST_CHOICE: usize = cost::SIZES - 1;

/// The weight of the latest round in the running averages.
const RATE: f64 = 0.15;

/// The share of a line's best rate that later rounds are trusted to match.
const LINE_RATE_SHARE: f64 = 0.92;

/// A step of a small model costs more than its share of the target's size. The factor is from `bench/costs`. What
/// launching its layers adds on a GPU, in passes of the target, is an estimate.
const CPU_STEP_FACTOR: f64 = 1.4;
const GPU_STEP_OVERHEAD: f64 = 0.1;

pub(crate) struct Controller {
    pub acceptance: Acceptance,
    verification: CostCurve,
    drafting: CostCurve,
    size_ratio: f64,
    rollback_ms: f64,
    /// The share of model steps that have a real token to take in first, as after a draft that was all accepted.
    double_steps: f64,
    /// Running averages per round of the tokens expected and of the time spent, counted in
    /// single-token passes so that they survive a change in the machine's load.
    tokens: f64,
    passes: f64,
}

impl Controller {
    pub fn new(target: &Target) -> Self {
        Self {
            acceptance: Acceptance::default(),
            verification: CostCurve::of_target(target.device),
            drafting: CostCurve::of_draft(target.device),
            size_ratio: 1.0,
            rollback_ms: 0.0,
            double_steps: 0.0,
            tokens: 1.0,
            passes: 1.0,
        }
    }

    /// One whose costs follow from the devices and the models' sizes alone. It must be told no timings.
    pub fn with_fixed_costs(target: &Target, model: Option<&ModelTraits>) -> Self {
        let step = |model: &ModelTraits| match model.device {
            Device::Gpu => model.size_ratio + GPU_STEP_OVERHEAD,
            _ => model.size_ratio * CPU_STEP_FACTOR,
        };
        Self {
            verification: CostCurve::of_target(target.device).fixed(),
            drafting: CostCurve::of_draft(model.map_or(target.device, |model| model.device)).fixed(),
            size_ratio: model.map_or(1.0, step),
            // No timing has set the scale, so a pass takes 1.
            rollback_ms: f64::from(target.is_recurrent),
            ..Self::new(target)
        }
    }

    pub fn meet_model(&mut self, traits: &ModelTraits) {
        (self.drafting, self.size_ratio) = (CostCurve::of_draft(traits.device), traits.size_ratio);
    }

    pub fn observe_verification(&mut self, size: usize, ms: f64) {
        self.verification.observe(size, ms);
    }

    pub fn observe_drafting(&mut self, size: usize, ms: f64) {
        self.drafting.observe(size, ms);
    }

    pub fn observe_step(&mut self, is_double: bool) {
        self.double_steps += RATE * (f64::from(is_double) - self.double_steps);
    }

    pub fn observe_rollback(&mut self, ms: f64) {
        let rate = if self.rollback_ms == 0.0 { 1.0 } else { RATE };
        self.rollback_ms += rate * (ms - self.rollback_ms);
    }

    /// Moves the going rate towards that of a round that offered `draft` after `drafting` passes of work.
    pub fn observe_round(&mut self, draft: &[Candidate], drafting: f64) {
        let passes = self.pass_cost(draft.len() + 1) + drafting;
        self.tokens += RATE * (1.0 + expected_gain(draft) - self.tokens);
        self.passes += RATE * (passes - self.passes);
    }

    /// What a batch of the target costs, in its single-token passes.
    pub fn pass_cost(&self, size: usize) -> f64 {
        self.verification.expected(size) / self.verification.expected(1)
    }

    /// What a batch of the draft model costs, in single-token passes of the target.
    pub fn drafting_cost(&self, size: usize) -> f64 {
        if self.drafting.is_measured() && self.verification.is_measured() {
            self.drafting.hopeful(size) / self.verification.expected(1)
        } else {
            self.size_ratio * self.drafting.expected(size) / self.drafting.expected(1)
        }
    }

    /// The going rate, in tokens per single-token pass. Plain decoding is always there to be had.
    pub fn rate(&self) -> f64 {
        (self.tokens / self.passes).max(1.0)
    }

    /// The prices of drafts of up to `longest` tokens, with `line` on offer, of which the model has
    /// looked at the first `drafted`.
    ///
    /// Time is priced at the going rate, or at the best rate that this line offers if that is higher: easy
    /// tokens that are left out of one draft are not lost, but come as fast in the next.
    pub fn prices(&self, longest: usize, line: &[Candidate], drafted: usize) -> Prices {
        let single = self.verification.expected(1);
        let step = self.drafting_cost(1) * (1.0 - self.double_steps) + self.drafting_cost(2) * self.double_steps;
        let (mut tokens, mut rate) = (1.0, self.rate());
        for (reach, size) in reaches(line).zip(2..=longest + 1) {
            tokens += reach;
            rate = rate.max(LINE_RATE_SHARE * tokens / (self.pass_cost(size) + step * drafted.min(size - 1) as f64));
        }
        Prices {
            verification: (1..=longest + 1).map(|size| rate * self.verification.hopeful(size) / single).collect(),
            rollback: rate * self.rollback_ms / single,
            step: rate * step,
        }
    }
}

/// The chance that each prefix of a draft is accepted.
pub(crate) fn reaches(draft: &[Candidate]) -> impl Iterator<Item = f64> {
    draft.iter().scan(1.0, |reach, candidate| {
        *reach *= candidate.probability;
        Some(*reach)
    })
}

/// The number of a draft's tokens that are expected to be accepted.
pub(crate) fn expected_gain(draft: &[Candidate]) -> f64 {
    reaches(draft).sum()
}
