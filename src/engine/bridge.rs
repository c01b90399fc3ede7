//! Questions from a job's thread to the JavaScript thread. The job waits; JavaScript does not.

use std::ops::Range;
use std::sync::Arc;

use foretoken_core::Token;
use foretoken_llama::sampling::{Candidates, Outside};
use foretoken_llama::{Error, Result};
use napi::Status;
use napi::bindgen_prelude::{FnArgs, Uint32Array};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::worker::Host;
use crate::candidates::Columns;
use crate::draft_context::NativeDraftContext;
use crate::loan::Loan;
use crate::runtime::{RUNTIME, lock};

#[napi(discriminant = "kind", object_from_js = false)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time, and napi cannot convert a box")]
pub enum Question {
    Shift {
        tokens: Uint32Array,
        excess: u32,
    },
    /// For the loan of a borrowed context. `Responder::lend` answers it.
    Borrow {},
    Allowed {
        drafted: Vec<u32>,
        tokens: Vec<u32>,
    },
    Custom {
        index: u32,
        answer: Uint32Array,
        columns: Columns,
    },
}

/// The answer to the question of the same kind.
#[napi(discriminant = "kind", object_to_js = false)]
#[expect(clippy::large_enum_variant, reason = "as above")]
pub enum Response {
    Shift { ranges: Vec<(u32, u32)> },
    Allowed { tokens: Vec<u32> },
    Custom { columns: Columns },
}

/// The same, without JavaScript's arrays, which belong to its thread.
enum Owned {
    Shift(Vec<Range<usize>>),
    Loan(Option<Arc<Loan>>),
    Allowed(Vec<Token>),
    Custom(Candidates),
}

impl TryFrom<Response> for Owned {
    type Error = Error;

    fn try_from(response: Response) -> Result<Self> {
        Ok(match response {
            Response::Shift { ranges } => Self::Shift(ranges.iter().map(|it| it.0 as usize..it.1 as usize).collect()),
            Response::Allowed { tokens } => Self::Allowed(tokens),
            Response::Custom { columns } => Self::Custom(columns.try_into()?),
        })
    }
}

/// Takes the answer to one question.
#[napi]
pub struct Responder(Option<oneshot::Sender<Result<Owned>>>);

#[napi]
impl Responder {
    #[napi]
    pub fn answer(&mut self, response: Response) {
        self.send(response.try_into());
    }

    /// Hands the job the context's loan, which then lasts until the job ends.
    #[napi]
    pub fn lend(&mut self, context: &NativeDraftContext) {
        let loan = lock(&context.loan).clone();
        self.send(Ok(Owned::Loan(loan)));
    }

    #[napi]
    pub fn fail(&mut self, message: String) {
        self.send(Err(Error::Evaluation(message)));
    }

    fn send(&mut self, reply: Result<Owned>) {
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
    fn ask(&self, question: Question) -> Result<Owned> {
        let (sender, receiver) = oneshot::channel();
        self.listener.call((question, Responder(Some(sender))).into(), ThreadsafeFunctionCallMode::NonBlocking);
        let reply = RUNTIME.block_on(self.cancellation.run_until_cancelled(receiver));
        reply.and_then(std::result::Result::ok).unwrap_or(Err(Error::Cancelled))
    }

    /// Gives none if the loan was recalled before the answer.
    pub fn borrow(&self) -> Result<Option<Arc<Loan>>> {
        match self.ask(Question::Borrow {})? {
            Owned::Loan(loan) => Ok(loan),
            _ => Err(Error::Cancelled),
        }
    }
}

impl Outside for Bridge {
    fn allowed(&self, drafted: &[Token], tokens: Vec<Token>) -> Result<Vec<Token>> {
        match self.ask(Question::Allowed { drafted: drafted.to_vec(), tokens })? {
            Owned::Allowed(tokens) => Ok(tokens),
            _ => Err(Error::Cancelled),
        }
    }

    fn custom(&self, index: usize, answer: &[Token], candidates: Candidates) -> Result<Candidates> {
        let (answer, columns) = (answer.to_vec().into(), (&candidates).into());
        match self.ask(Question::Custom { index: index as u32, answer, columns })? {
            Owned::Custom(candidates) => Ok(candidates),
            _ => Err(Error::Cancelled),
        }
    }
}

impl Host for Bridge {
    fn shift(&self, tokens: Vec<Token>, excess: usize) -> Result<Vec<Range<usize>>> {
        match self.ask(Question::Shift { tokens: tokens.into(), excess: excess as u32 })? {
            Owned::Shift(ranges) => Ok(ranges),
            _ => Err(Error::Cancelled),
        }
    }
}
