//! What the target's passes and a draft model's steps cost.

use super::curve::CostCurve;
use super::race::Fastest;
use crate::proposer::draft_model::Effort;
use crate::{Device, ModelTraits, Target};

/// The weight of the latest timing of a checkpoint or a rollback.
const RATE: f64 = 0.15;
/// A step of a small model costs more than its share of the target's size. The factor is from `bench/costs`. What
/// launching its layers adds on a GPU, in passes of the target, is an estimate.
const CPU_STEP_FACTOR: f64 = 1.4;
const GPU_STEP_OVERHEAD: f64 = 0.1;

pub struct PassCosts {
    curve: CostCurve,
    /// Saving a recurrent state before a draft, and going back after a refuted one.
    checkpoint_ms: f64,
    rollback_ms: f64,
    pub fastest: Fastest,
}

impl PassCosts {
    pub fn new(target: &Target) -> Self {
        let (checkpoint_ms, rollback_ms, fastest) = Default::default();
        Self { curve: CostCurve::of_target(target.device), checkpoint_ms, rollback_ms, fastest }
    }

    /// Costs that follow from the device alone. No timing has set their scale, so a pass takes 1.
    pub fn fixed(target: &Target) -> Self {
        let learning = Self::new(target);
        Self { curve: learning.curve.fixed(), rollback_ms: f64::from(target.is_recurrent), ..learning }
    }

    /// Learns from a pass that read the weights once for each of these batches.
    pub fn observe(&mut self, batches: &[usize], ms: f64) {
        let Some(&largest) = batches.iter().max() else { return };
        let ms = ms * self.curve.expected(largest) / batches.iter().map(|&it| self.curve.expected(it)).sum::<f64>();
        self.curve.observe(largest, ms);
        // The curve is trusted for small batches only, so this errs in the draft model's favour.
        self.fastest.observe(ms * self.curve.expected(1) / self.curve.expected(largest.min(4)));
    }

    pub fn observe_checkpoint(&mut self, ms: f64) {
        average(&mut self.checkpoint_ms, ms);
    }

    pub fn observe_rollback(&mut self, ms: f64) {
        average(&mut self.rollback_ms, ms);
    }
}

fn average(usual: &mut f64, ms: f64) {
    *usual += if *usual == 0.0 { ms } else { RATE * (ms - *usual) };
}

pub struct StepCosts {
    curve: CostCurve,
    /// What a step is taken to cost until both models have been timed.
    size_ratio: f64,
    pub fastest: Fastest,
}

impl StepCosts {
    pub fn new(model: &ModelTraits) -> Self {
        Self { curve: CostCurve::of_draft(model.device), size_ratio: model.size_ratio, fastest: Fastest::default() }
    }

    /// Costs that follow from the device and the models' sizes alone.
    pub fn fixed(model: &ModelTraits) -> Self {
        let size_ratio = match model.device {
            Device::Gpu => model.size_ratio + GPU_STEP_OVERHEAD,
            _ => model.size_ratio * CPU_STEP_FACTOR,
        };
        Self { curve: CostCurve::of_draft(model.device).fixed(), size_ratio, fastest: Fastest::default() }
    }

    pub fn observe(&mut self, Effort { tokens, steps, ms }: Effort, is_step: bool) {
        if tokens > 0 && steps > 0 {
            self.curve.observe(tokens.div_ceil(steps), ms / steps as f64);
            if is_step {
                self.fastest.observe(ms / steps as f64);
            }
        }
    }
}

/// The costs for `width` sequences that draft alike, in plain passes of those sequences. Sizes are tokens of each.
#[derive(Clone, Copy)]
pub struct Costs<'a> {
    pub target: &'a PassCosts,
    pub model: Option<&'a StepCosts>,
    pub width: usize,
}

impl Costs<'_> {
    pub fn pass(&self, size: usize) -> f64 {
        (self.target.curve.expected(size * self.width) + self.checkpoints(size)) / self.unit()
    }

    /// The cost to plan with, so that sizes that have not been timed get tried.
    pub fn optimistic_pass(&self, size: usize) -> f64 {
        (self.target.curve.optimistic(size * self.width) + self.checkpoints(size)) / self.unit()
    }

    /// A batch of one of the sequences alone.
    pub fn lone_pass(&self, size: usize) -> f64 {
        self.target.curve.expected(size) / self.unit()
    }

    pub fn rollback(&self) -> f64 {
        self.target.rollback_ms * self.width as f64 / self.unit()
    }

    pub fn step(&self, size: usize) -> f64 {
        self.lone_step(size * self.width)
    }

    pub fn lone_step(&self, size: usize) -> f64 {
        let Some(StepCosts { curve, size_ratio, .. }) = self.model else { return 0.0 };
        if curve.is_measured() && self.target.curve.is_measured() {
            curve.optimistic(size) / self.unit()
        } else {
            size_ratio * curve.expected(size) / curve.expected(1) * self.lone_pass(1)
        }
    }

    fn checkpoints(&self, size: usize) -> f64 {
        if size > 1 && self.target.curve.is_measured() { self.target.checkpoint_ms * self.width as f64 } else { 0.0 }
    }

    fn unit(&self) -> f64 {
        self.target.curve.expected(self.width)
    }
}
