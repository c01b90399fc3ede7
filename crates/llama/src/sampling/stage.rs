//! One llama.cpp sampler, and the checks that keep it from aborting or going wrong.

use std::sync::Arc;

use foretoken_core::Token;
use llama_cpp_sys_2 as sys;

use super::spec::check_tokens;
use super::{Candidates, StageSpec, TokenData};
use crate::{Error, Result, guard};

/// Infill compares every candidate with every other.
const MOST_INFILL_CANDIDATES: usize = 1024;
/// The probability of a logit this far below the highest is close to rounding to zero.
const UNDERFLOW: f32 = 80.0;

pub struct Stage {
    raw: *mut sys::llama_sampler,
    spec: Arc<StageSpec>,
}

// SAFETY: a sampler belongs to no thread, and what takes `&self` here only reads it.
unsafe impl Send for Stage {}
// SAFETY: as above.
unsafe impl Sync for Stage {}

impl Stage {
    pub fn new(spec: StageSpec) -> Result<Self> {
        Ok(Self { raw: spec.build()?, spec: Arc::new(spec) })
    }

    pub fn name(&self) -> &'static str {
        self.spec.name()
    }

    /// How many of the likeliest candidates it needs as a chain's first stage, if not all.
    pub fn needs(&self, is_last: bool) -> Option<usize> {
        match *self.spec {
            StageSpec::Greedy if is_last => Some(1),
            StageSpec::TopK { k: k @ 1.. } => Some(k as usize),
            _ => None,
        }
    }

    pub fn seed(&self) -> u32 {
        match *self.spec {
            // llama.cpp does not tell this one.
            StageSpec::Xtc { seed, .. } => seed,
            // SAFETY: the sampler is alive.
            _ => unsafe { sys::llama_sampler_get_seed(self.raw) },
        }
    }

    pub fn reset(&mut self) -> Result<()> {
        if let StageSpec::Dry { .. } = *self.spec {
            // SAFETY: the sampler is alive. Building it again would look for its breakers again.
            unsafe { sys::llama_sampler_reset(self.raw) };
        } else {
            *self = Self { raw: self.spec.build()?, spec: Arc::clone(&self.spec) };
        }
        Ok(())
    }

    pub fn apply(&mut self, mut candidates: Candidates) -> Result<Candidates> {
        candidates.check_possible()?;
        if let Some(model) = self.spec.model() {
            check_tokens(candidates.data().iter().map(|entry| entry.id as Token), model.vocabulary_size())?;
        }
        match *self.spec {
            // These take the logarithm of each probability, and one zero would make the result NaN.
            StageSpec::Typical { p: ..1.0, .. } | StageSpec::Mirostat1 { .. } => {
                let lowest = candidates.highest_logit() - UNDERFLOW;
                candidates.retain(|entry| entry.logit >= lowest);
            }
            StageSpec::Infill { .. } if candidates.data().len() > MOST_INFILL_CANDIDATES => {
                let expected = format!("at most {MOST_INFILL_CANDIDATES} (put a top-k stage before infill)");
                return Err(Error::argument("The number of candidates", expected, candidates.data().len()));
            }
            _ => {}
        }

        let earlier_choice = candidates.selected_token();
        let mut candidates = self.run(candidates)?;
        // llama.cpp leaves a selection's index as it is when a later stage reorders the candidates.
        if candidates.selected().is_none() {
            candidates.select(earlier_choice);
        }
        candidates.check_possible()?;
        Ok(candidates)
    }

    pub fn check(&self, token: Token) -> Result<()> {
        check_tokens([token], self.spec.model().map_or(i32::MAX as u32, |model| model.vocabulary_size()))
    }

    pub fn accept(&mut self, token: Token) -> Result<()> {
        self.check(token)?;
        // SAFETY: the token is in range.
        guard::catch(|| unsafe { guard::llama_sampler_accept(self.raw, token as i32) })
            .map_err(|cause| self.failure(cause))
    }

    fn run(&mut self, candidates: Candidates) -> Result<Candidates> {
        let sorted = candidates.is_sorted();
        let mut data = candidates.into_data();
        let mut array = sys::llama_token_data_array { data: data.as_mut_ptr(), size: data.len(), selected: -1, sorted };
        // SAFETY: the array is `data`, which is not empty, and its ids are in the stage's vocabulary.
        guard::catch(|| unsafe { guard::llama_sampler_apply(self.raw, &mut array) })
            .map_err(|cause| self.failure(cause))?;
        // XTC drops leading candidates by moving the pointer on.
        let start = (array.data.addr() - data.as_ptr().addr()) / size_of::<TokenData>();
        data.truncate(start + array.size);
        data.drain(..start);
        Candidates::new(data, array.selected.try_into().ok(), array.sorted)
    }

    fn failure(&self, cause: String) -> Error {
        Error::Sampler { stage: self.name().into(), cause }
    }
}

impl Clone for Stage {
    fn clone(&self) -> Self {
        // SAFETY: the sampler is alive, and every kind in `StageSpec` can be cloned.
        let raw = unsafe { sys::llama_sampler_clone(self.raw) };
        Self { raw, spec: Arc::clone(&self.spec) }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // SAFETY: this stage owns the sampler.
        unsafe { sys::llama_sampler_free(self.raw) }
    }
}
