//! Where a draft model runs: in our llama.cpp, or on sequences of the host.

use foretoken_core::Token;
use foretoken_llama::sampling::Candidates;
use foretoken_llama::{Error, Interrupt, Request, Result};

use crate::draft_context::SharedContext;

/// What a backend gives for one request.
pub struct Rows {
    pub candidates: Vec<Candidates>,
    /// If it went on by itself, the tokens between the rows.
    pub followed: Option<Vec<Token>>,
}

pub struct Served {
    pub rows: Vec<Rows>,
    /// The tokens that it evaluated, and in how many steps.
    pub tokens: usize,
    pub steps: usize,
}

pub trait Backend: Send + Sync {
    fn evaluate(&self, requests: Vec<Request>, priority: u32, interrupt: Interrupt) -> Result<Served>;
}

pub struct NativeBackend {
    pub context: SharedContext,
    pub threads: u32,
}

impl Backend for NativeBackend {
    fn evaluate(&self, requests: Vec<Request>, priority: u32, interrupt: Interrupt) -> Result<Served> {
        let mut slot = self.context.lock();
        let context = slot.as_mut().ok_or_else(|| Error::Evaluation("its sequence is disposed".into()))?;
        (context.priority, context.threads) = (priority, self.threads);
        let (rows, tokens) = context.evaluate(&requests, interrupt)?;
        let rows = rows.into_iter().map(|candidates| Rows { candidates, followed: None }).collect();
        Ok(Served { rows, tokens, steps: 1 })
    }
}
