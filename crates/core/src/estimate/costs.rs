//! What the target's passes and a draft model's steps cost: as learned from each timing, or from a table.

use super::curve::{CostCurve, SIZES};
use super::{CostTable, Timings};
use crate::proposer::draft_model::Effort;
use crate::{HeadTraits, ModelTraits, Target};

/// The weight of the latest timing of a checkpoint or a rollback. It is set by hand, to average about seven.
const RATE: f64 = 0.15;
/// Where a change of shape is dear, each of a draft model's batches has this many tokens of a sequence. After a draft
/// that was all accepted there are two new ones, and otherwise one that is in the cache is evaluated again.
pub const STEADY_STEP: usize = 2;

pub struct PassCosts {
    curve: CostCurve,
    /// Saving a recurrent state before a draft, and going back after a refuted one.
    checkpoint_ms: f64,
    rollback_ms: f64,
}

impl PassCosts {
    pub fn new(target: &Target) -> Self {
        Self { curve: CostCurve::of_target(target.device), checkpoint_ms: 0.0, rollback_ms: 0.0 }
    }

    /// Learns from a pass that read the weights once for each of these batches.
    pub fn observe(&mut self, batches: &[usize], ms: f64) {
        let Some(&largest) = batches.iter().max() else { return };
        let ms = ms * self.curve.expected(largest) / batches.iter().map(|&it| self.curve.expected(it)).sum::<f64>();
        self.curve.observe(largest, ms);
    }

    pub fn observe_checkpoint(&mut self, ms: f64) {
        average(&mut self.checkpoint_ms, ms);
    }

    /// `carried` real tokens were left for the next pass to evaluate again.
    pub fn observe_rollback(&mut self, ms: f64, carried: usize) {
        average(&mut self.rollback_ms, ms + self.curve.expected(1 + carried) - self.curve.expected(1));
    }
}

fn average(usual: &mut f64, ms: f64) {
    *usual += if *usual == 0.0 { ms } else { RATE * (ms - *usual) };
}

pub struct StepCosts {
    curve: CostCurve,
    /// What a step is taken to cost until both models have been timed.
    size_ratio: f64,
}

impl StepCosts {
    pub fn new(model: &ModelTraits) -> Self {
        let growing_share = model.head.map_or(1.0, |head| head.layer_share);
        Self { curve: CostCurve::of_draft(model.device, growing_share), size_ratio: model.size_ratio }
    }

    pub fn observe(&mut self, Effort { tokens, ms }: Effort) {
        if tokens > 0 {
            self.curve.observe(tokens, ms);
        }
    }
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Learned { target: &'a PassCosts, model: Option<&'a StepCosts> },
    Table(&'a CostTable),
}

/// The costs for `width` sequences that draft alike, in plain passes of those sequences. Sizes are tokens of each.
#[derive(Clone, Copy)]
pub struct Costs<'a> {
    pub source: Source<'a>,
    pub width: usize,
    /// Whether other batches come between theirs, so that each is a change of shape whatever its size.
    pub is_interleaved: bool,
    /// The longest draft that needs no checkpoint, and costs nothing to take back.
    pub snapshots: usize,
    pub head: Option<HeadTraits>,
    /// Tokens of a prompt that the pass has anyway. Only what a draft adds to them counts.
    pub lead: usize,
}

impl<'a> Costs<'a> {
    /// The only sizes that a pass may have, if the costs are from a table: those that were timed, and the largest.
    pub fn sizes(&self) -> Option<impl Iterator<Item = usize> + 'a> {
        let Source::Table(table) = self.source else { return None };
        Some(table.target.steady.iter().map(|&(size, _)| size).filter(|&size| size < SIZES).chain([SIZES]))
    }

    /// What the first and the second pass of a new size add.
    pub fn change(&self) -> [f64; 2] {
        let Source::Table(table) = self.source else { return [0.0; 2] };
        table.target.change.map(|ms| if self.is_interleaved { 0.0 } else { ms / self.unit() })
    }

    pub fn pass(&self, size: usize) -> f64 {
        self.beside_lead(size, |size| self.pass_ms(size))
    }

    /// The cost to plan with, so that sizes that have not been timed get tried.
    pub fn optimistic_pass(&self, size: usize) -> f64 {
        let Source::Learned { target, .. } = self.source else { return self.pass(size) };
        self.beside_lead(size, |size| target.curve.optimistic(size))
    }

    /// A batch of one of the sequences alone.
    pub fn lone_pass(&self, size: usize) -> f64 {
        self.pass_ms(size) / self.unit() + 2.0 * self.change()[0] + self.change()[1]
    }

    /// Taking a refuted draft of this length back.
    pub fn rollback(&self, length: usize) -> f64 {
        let ms = match self.source {
            _ if length <= self.snapshots => 0.0,
            Source::Learned { target, .. } => target.rollback_ms,
            Source::Table(table) => table.rollback_ms,
        };
        ms * self.width as f64 / self.unit()
    }

    /// Whether a step may check hints too. They would change its shape, so it may not where that is dear.
    pub fn can_check_hints(&self) -> bool {
        self.head.is_none() && self.steady_draft().is_none()
    }

    /// How many of a draft's steps take time, at most.
    pub fn paid_steps(&self) -> usize {
        if self.head.is_some_and(|head| head.guesses_at_once) { 1 } else { usize::MAX }
    }

    /// Whether a step with this many new tokens is faster in batches of [`STEADY_STEP`] than in one.
    pub fn is_step_split(&self, size: usize) -> bool {
        self.split_step(size).is_some_and(|cost| cost <= self.one_batch_step(size * self.width))
    }

    pub fn step(&self, size: usize) -> f64 {
        self.one_batch_step(size * self.width).min(self.split_step(size).unwrap_or(f64::INFINITY))
    }

    /// A step of one of the sequences alone.
    pub fn lone_step(&self, size: usize) -> f64 {
        if self.width == 1 { self.step(size) } else { self.one_batch_step(size) }
    }

    /// What the draft model takes for so many tokens of a prompt.
    pub fn prefill(&self, length: usize) -> f64 {
        self.one_batch_step(length.max(1))
    }

    fn beside_lead(&self, size: usize, ms: impl Fn(usize) -> f64) -> f64 {
        let (whole, alone) = (ms(size * self.width + self.lead), ms(self.width + self.lead));
        let own = if self.lead == 0 { whole } else { ms(self.width) + (whole - alone).max(0.0) };
        (own + self.checkpoints_ms(size)) / self.unit()
    }

    fn one_batch_step(&self, size: usize) -> f64 {
        match self.source {
            Source::Table(CostTable { draft: Some(draft), .. }) => {
                (draft.ms(size) + if self.is_interleaved { draft.change[0] } else { draft.excursion_ms() })
                    / self.unit()
            }
            Source::Learned { target, model: Some(StepCosts { curve, size_ratio }) } => {
                if curve.is_measured() && target.curve.is_measured() {
                    curve.optimistic(size) / self.unit()
                } else {
                    size_ratio * curve.expected(size) / curve.expected(1) * self.lone_pass(1)
                }
            }
            _ => 0.0,
        }
    }

    fn split_step(&self, size: usize) -> Option<f64> {
        Some(size.div_ceil(STEADY_STEP) as f64 * self.steady_draft()?.ms(STEADY_STEP * self.width) / self.unit())
    }

    fn steady_draft(&self) -> Option<&Timings> {
        let Source::Table(table) = self.source else { return None };
        table.draft.as_ref().filter(|draft| draft.is_change_dear() && !self.is_interleaved)
    }

    fn pass_ms(&self, size: usize) -> f64 {
        match self.source {
            Source::Learned { target, .. } => target.curve.expected(size),
            Source::Table(table) => table.target.ms(size) + f64::from(self.is_interleaved) * table.target.change[0],
        }
    }

    fn checkpoints_ms(&self, size: usize) -> f64 {
        let ms = match self.source {
            _ if size <= self.snapshots + 1 => 0.0,
            Source::Learned { target, .. } if !target.curve.is_measured() => 0.0,
            Source::Learned { target, .. } => target.checkpoint_ms,
            Source::Table(table) => table.checkpoint_ms,
        };
        ms * self.width as f64
    }

    fn unit(&self) -> f64 {
        self.pass_ms(self.width)
    }
}
