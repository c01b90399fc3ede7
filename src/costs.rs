//! Tables of costs as JavaScript holds them, and the survey that it times a target with.

use foretoken_core::estimate::{CostTable, Survey, Timings};
use napi_derive::napi;

#[napi(object)]
pub struct BatchTimes {
    /// Sizes with their milliseconds.
    pub steady: Vec<(u32, f64)>,
    /// What the first and the second batch of a new size add.
    pub change: (f64, f64),
    /// False if the machine was too busy for these to be kept.
    pub is_reliable: bool,
}

impl From<&Survey> for BatchTimes {
    fn from(survey: &Survey) -> Self {
        let Timings { steady, change } = survey.timings();
        let steady = steady.into_iter().map(|(size, ms)| (size as u32, ms)).collect();
        Self { steady, change: change.into(), is_reliable: survey.is_reliable() }
    }
}

impl From<BatchTimes> for Timings {
    fn from(BatchTimes { steady, change, .. }: BatchTimes) -> Self {
        Self { steady: steady.into_iter().map(|(size, ms)| (size as usize, ms)).collect(), change: change.into() }
    }
}

#[napi(object)]
pub struct MeasuredCosts {
    pub target: BatchTimes,
    pub draft: Option<BatchTimes>,
    pub checkpoint_ms: f64,
    pub rollback_ms: f64,
}

impl From<MeasuredCosts> for CostTable {
    fn from(MeasuredCosts { target, draft, checkpoint_ms, rollback_ms }: MeasuredCosts) -> Self {
        Self { target: target.into(), draft: draft.map(Into::into), checkpoint_ms, rollback_ms }
    }
}

#[napi]
pub struct NativeSurvey(Survey);

#[napi]
impl NativeSurvey {
    #[napi(constructor)]
    pub fn new(largest_batch: u32) -> Self {
        Self(Survey::of_target(largest_batch as usize))
    }

    #[napi]
    pub fn next_size(&self) -> Option<u32> {
        self.0.next_size().map(|size| size as u32)
    }

    #[napi]
    pub fn record(&mut self, ms: f64) {
        self.0.record(ms);
    }

    #[napi]
    pub fn finish(&self) -> BatchTimes {
        (&self.0).into()
    }
}
