//! The clock's only say in an answer whose drafts must be repeatable: whether the draft model clearly loses.
//!
//! It compares the fastest step with the fastest pass, because load can only make a timing longer.

/// A step that takes this share of a pass gains too little even if it is always right.
const LOSING_SHARE: f64 = 0.75;
/// The timings of each model that a verdict needs.
const EVIDENCE: u32 = 6;

#[derive(Default)]
pub struct Fastest {
    ms: Option<f64>,
    count: u32,
}

impl Fastest {
    pub fn observe(&mut self, ms: f64) {
        *self = Self { ms: Some(self.ms.map_or(ms, |fastest| fastest.min(ms))), count: self.count.saturating_add(1) };
    }

    fn known(&self) -> Option<f64> {
        self.ms.filter(|_| self.count >= EVIDENCE)
    }

    /// Whether these steps of a draft model lose to those passes of the target.
    pub fn loses_to(&self, passes: &Self) -> bool {
        self.known().zip(passes.known()).is_some_and(|(step, pass)| step > LOSING_SHARE * pass)
    }
}
