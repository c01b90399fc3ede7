//! Does the engine's jobs, on a thread that may block.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use foretoken_core::{Evaluation, Job, Outcome, Token};
use foretoken_llama::sampling::{Candidates, DraftSampler, Outside};
use foretoken_llama::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::sequence::SharedContext;

/// Where a draft model runs: in our llama.cpp, or on a sequence of the host.
pub trait Backend: Send + Sync {
    /// The candidates for each output of the job.
    fn evaluate(&self, job: &Evaluation, priority: u32, cancellation: &CancellationToken) -> Result<Vec<Candidates>>;
}

pub struct NativeBackend {
    pub context: SharedContext,
    pub threads: u32,
}

impl Backend for NativeBackend {
    fn evaluate(&self, job: &Evaluation, priority: u32, cancellation: &CancellationToken) -> Result<Vec<Candidates>> {
        let mut slot = self.context.lock();
        let context = slot.as_mut().ok_or_else(|| Error::Evaluation("its sequence is disposed".into()))?;
        (context.priority, context.threads) = (priority, self.threads);
        context.evaluate(&job.tokens, job.outputs, &job.erased, &|| cancellation.is_cancelled())
    }
}

/// The user's say in a job.
pub trait Host: Outside + Send + Sync {
    /// The ranges to drop from a full context, which must lose `excess` tokens.
    fn shift(&self, tokens: Vec<Token>, excess: usize) -> Result<Vec<Range<usize>>>;
}

pub struct Worker {
    pub backend: Arc<dyn Backend>,
    pub host: Arc<dyn Host>,
    pub sampler: DraftSampler,
    pub priority: u32,
    pub cancellation: CancellationToken,
}

impl Worker {
    /// A panic comes back as an error like any other.
    pub fn run(&mut self, job: Job) -> Result<Outcome> {
        catch_unwind(AssertUnwindSafe(|| self.work(job))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
            Err(Error::Evaluation(format!("panic: {}", text.unwrap_or("no message"))))
        })
    }

    fn work(&mut self, job: Job) -> Result<Outcome> {
        match job {
            Job::Shift { tokens, excess } => Ok(Outcome::Shifted { ranges: self.host.shift(tokens, excess)? }),
            Job::Evaluate(job) => {
                let start = Instant::now();
                let rows = self.backend.evaluate(&job, self.priority, &self.cancellation)?;
                let guesses = self.sampler.guess(&job, rows, &*self.host)?;
                Ok(Outcome::Evaluated { guesses, ms: start.elapsed().as_secs_f64() * 1e3 })
            }
        }
    }
}
