//! Questions from a job's thread to the JavaScript thread. The job waits; JavaScript does not.

use std::ops::Range;

use foretoken_core::{Evaluation, Token};
use foretoken_llama::sampling::{Candidates, Outside};
use foretoken_llama::{Error, Result};
use napi::Status;
use napi::bindgen_prelude::{FnArgs, Uint32Array};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::worker::{Backend, Host};
use crate::candidates::Columns;
use crate::runtime::RUNTIME;

#[napi(discriminant = "kind", object_from_js = false)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time, and napi cannot convert a box")]
pub enum Question {
    /// Answered with `numbers`: the start and end of each range.
    Shift { tokens: Uint32Array, excess: u32 },
    /// Answered with `rows`. `erased` is a start and an end for each cut.
    Evaluate { tokens: Uint32Array, outputs: u32, erased: Vec<(u32, u32)>, priority: u32 },
    /// Answered with `numbers`.
    Allowed { drafted: Vec<u32>, tokens: Vec<u32> },
    /// Answered with one row.
    Custom { index: u32, answer: Uint32Array, columns: Columns },
}

type Reply = (Vec<u32>, Vec<Candidates>);

/// Takes the answer to one question.
#[napi]
pub struct Responder(Option<oneshot::Sender<Result<Reply>>>);

#[napi]
impl Responder {
    #[napi]
    pub fn answer(&mut self, numbers: Vec<u32>, rows: Vec<Columns>) {
        let rows: Result<_> = rows.into_iter().map(Candidates::try_from).collect();
        self.send(rows.map(|rows| (numbers, rows)));
    }

    #[napi]
    pub fn fail(&mut self, message: String) {
        self.send(Err(Error::Evaluation(message)));
    }

    fn send(&mut self, reply: Result<Reply>) {
        drop(self.0.take().map(|sender| sender.send(reply)));
    }
}

type Arguments = FnArgs<(Question, Responder)>;
/// Weak: only a promise that JavaScript is waiting for keeps the process alive.
pub type Listener = ThreadsafeFunction<Arguments, (), Arguments, Status, false, true>;

pub struct Bridge {
    pub listener: Listener,
    pub cancellation: CancellationToken,
}

impl Bridge {
    fn ask(&self, question: Question) -> Result<Reply> {
        let (sender, receiver) = oneshot::channel();
        self.listener.call((question, Responder(Some(sender))).into(), ThreadsafeFunctionCallMode::NonBlocking);
        let reply = RUNTIME.block_on(self.cancellation.run_until_cancelled(receiver));
        reply.and_then(std::result::Result::ok).unwrap_or(Err(Error::Cancelled))
    }
}

impl Backend for Bridge {
    fn evaluate(&self, job: &Evaluation, priority: u32, _: &CancellationToken) -> Result<Vec<Candidates>> {
        let erased = job.erased.iter().map(|range| (range.start as u32, range.end as u32)).collect();
        let (_, rows) = self.ask(Question::Evaluate {
            tokens: job.tokens.clone().into(),
            outputs: job.outputs as u32,
            erased,
            priority,
        })?;
        Ok(rows)
    }
}

impl Outside for Bridge {
    fn allowed(&self, drafted: &[Token], tokens: Vec<Token>) -> Result<Vec<Token>> {
        Ok(self.ask(Question::Allowed { drafted: drafted.to_vec(), tokens })?.0)
    }

    fn custom(&self, index: usize, answer: &[Token], candidates: Candidates) -> Result<Candidates> {
        let question =
            Question::Custom { index: index as u32, answer: answer.to_vec().into(), columns: (&candidates).into() };
        self.ask(question)?.1.pop().ok_or(Error::Cancelled)
    }
}

impl Host for Bridge {
    fn shift(&self, tokens: Vec<Token>, excess: usize) -> Result<Vec<Range<usize>>> {
        let (bounds, _) = self.ask(Question::Shift { tokens: tokens.into(), excess: excess as u32 })?;
        Ok(bounds.chunks_exact(2).map(|pair| pair[0] as usize..pair[1] as usize).collect())
    }
}
