//! Runs a draft model's batches, in a context of ours or in a borrowed one.

use std::sync::Arc;

use foretoken_llama::sampling::Candidates;
use foretoken_llama::{Error, Interrupt, Request, Result};

use super::bridge::Bridge;
use crate::draft_context::SharedContext;
use crate::loan::{Loan, OpenLoan};
use crate::runtime::lock;

/// Tests put faults in its place.
pub trait Backend: Send + Sync {
    /// Returns the candidates for each request, and the number of tokens that it evaluated.
    fn evaluate(
        &self,
        requests: &[Request],
        priority: u32,
        interrupt: Interrupt,
    ) -> Result<(Vec<Vec<Candidates>>, usize)>;
}

pub struct ContextBackend {
    pub context: SharedContext,
    pub threads: u32,
    /// For a borrowed context: its loan, and whom to ask when there is none.
    pub lender: Option<(OpenLoan, Bridge)>,
}

impl ContextBackend {
    /// A round's jobs find the loan that was made for it. Only work in the background has to ask.
    fn loan(&self) -> Result<Option<Arc<Loan>>> {
        let Some((open, bridge)) = &self.lender else { return Ok(None) };
        let mut loan = lock(open).clone();
        while loan.is_none() {
            loan = bridge.borrow()?;
        }
        Ok(loan)
    }
}

impl Backend for ContextBackend {
    fn evaluate(
        &self,
        requests: &[Request],
        priority: u32,
        interrupt: Interrupt,
    ) -> Result<(Vec<Vec<Candidates>>, usize)> {
        let _loan = self.loan()?;
        let mut slot = self.context.lock();
        let context = slot.as_mut().ok_or_else(|| Error::Evaluation("its sequence is disposed".into()))?;
        context.model().into_iter().for_each(|it| (it.priority, it.threads) = (priority, self.threads));
        context.evaluate(requests, interrupt)
    }
}
