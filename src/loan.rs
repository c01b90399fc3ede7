//! The time for which Rust may use one of node-llama-cpp's contexts.
//!
//! `lib/draft/lender.ts` takes the context's lock and its disposal guard, and starts a loan. Each job holds the loan
//! while it runs, so a recall ends it only when the last of them is over. JavaScript then hears what is in the
//! context, and lets go of the lock.

use std::sync::{Arc, Mutex};

use napi::bindgen_prelude::Uint32Array;
use napi_derive::napi;

use crate::draft_context::SharedContext;
use crate::promise::Settler;
use crate::runtime::lock;

/// One of the user's sequences, and the tokens in it.
#[napi(object, object_to_js = false)]
pub struct LentSequence {
    pub slot: u32,
    pub tokens: Uint32Array,
}

#[napi(object, object_from_js = false)]
pub struct ReturnedSequence {
    pub tokens: Uint32Array,
    /// What it has evaluated, as a token meter counts.
    pub input_tokens: u32,
    pub output_tokens: u32,
}

pub struct Loan {
    pub context: SharedContext,
    /// The slots to report on.
    pub slots: Vec<usize>,
    pub settler: Mutex<Settler<Vec<ReturnedSequence>>>,
}

/// The loan that has not been recalled yet, if any.
pub type OpenLoan = Arc<Mutex<Option<Arc<Loan>>>>;

impl Loan {
    /// What has become of the lent sequences. A second call has nothing to tell.
    pub fn report(&mut self) -> Vec<ReturnedSequence> {
        let mut context = self.context.lock();
        let report = |slot: usize| {
            let (tokens, usage) = context.as_mut()?.model()?.report(slot)?;
            let (input_tokens, output_tokens) = (usage.input as u32, usage.output as u32);
            Some(ReturnedSequence { tokens: tokens.to_vec().into(), input_tokens, output_tokens })
        };
        self.slots.drain(..).map_while(report).collect()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let report = self.report();
        lock(&self.settler).settle(Ok(report));
    }
}
