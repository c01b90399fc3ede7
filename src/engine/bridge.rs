//! Questions from a job's thread to the JavaScript thread. The job waits; JavaScript does not.

use std::ops::Range;

use foretoken_core::Token;
use foretoken_llama::sampling::{Candidates, Outside};
use foretoken_llama::{Error, Interrupt, Request, Result};
use napi::Status;
use napi::bindgen_prelude::{FnArgs, Uint32Array};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::backend::{Backend, Rows, Served};
use super::worker::Host;
use crate::candidates::Columns;
use crate::runtime::RUNTIME;

/// A [`Request`] to a model on the host.
#[napi(object, object_from_js = false)]
pub struct HostRequest {
    pub slot: u32,
    pub tokens: Uint32Array,
    pub real: u32,
    pub outputs: u32,
    /// A start and an end for each cut.
    pub erased: Vec<(u32, u32)>,
    pub needs_all_logits: bool,
    pub follow: Option<HostFollow>,
    pub favoured: Vec<u32>,
}

/// The model goes on with its own top token from the first output at which that is not the next of the tokens.
#[napi(object)]
pub struct HostFollow {
    pub outputs: u32,
    pub least_reach: f64,
    pub least_confidence: f64,
}

#[napi(object, object_to_js = false)]
pub struct HostReply {
    pub rows: Vec<Columns>,
    /// If it went on by itself, the tokens between the rows.
    pub followed: Option<Vec<u32>>,
    /// The tokens that it evaluated, and in how many steps.
    pub tokens: u32,
    pub steps: u32,
}

#[napi(discriminant = "kind", object_from_js = false)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time, and napi cannot convert a box")]
pub enum Question {
    Shift { tokens: Uint32Array, excess: u32 },
    Evaluate { requests: Vec<HostRequest>, priority: u32 },
    Allowed { drafted: Vec<u32>, tokens: Vec<u32> },
    Custom { index: u32, answer: Uint32Array, columns: Columns },
}

/// The answer to the question of the same kind.
#[napi(discriminant = "kind", object_to_js = false)]
#[expect(clippy::large_enum_variant, reason = "as above")]
pub enum Response {
    Shift { ranges: Vec<(u32, u32)> },
    Evaluate { replies: Vec<HostReply> },
    Allowed { tokens: Vec<u32> },
    Custom { columns: Columns },
}

/// The same, without JavaScript's arrays, which belong to its thread.
enum Owned {
    Shift(Vec<Range<usize>>),
    Evaluate(Served),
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
            Response::Evaluate { replies } => {
                let tokens = replies.iter().map(|reply| reply.tokens as usize).sum();
                let steps = replies.iter().map(|reply| reply.steps as usize).max().unwrap_or(0);
                let rows = replies.into_iter().map(|HostReply { rows, followed, .. }| {
                    Ok(Rows {
                        candidates: rows.into_iter().map(Candidates::try_from).collect::<Result<_>>()?,
                        followed,
                    })
                });
                Self::Evaluate(Served { rows: rows.collect::<Result<_>>()?, tokens, steps })
            }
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
}

impl Backend for Bridge {
    fn evaluate(&self, requests: Vec<Request>, priority: u32, _: Interrupt) -> Result<Served> {
        let requests = requests.into_iter().map(|request| HostRequest {
            slot: request.slot as u32,
            tokens: request.tokens.into(),
            real: request.real as u32,
            outputs: request.outputs as u32,
            erased: request.erased.iter().map(|range| (range.start as u32, range.end as u32)).collect(),
            needs_all_logits: request.needs_all_logits,
            follow: request.follow.map(|it| HostFollow {
                outputs: it.outputs as u32,
                least_reach: it.least_reach,
                least_confidence: it.least_confidence,
            }),
            favoured: request.favoured,
        });
        match self.ask(Question::Evaluate { requests: requests.collect(), priority })? {
            Owned::Evaluate(served) => Ok(served),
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
