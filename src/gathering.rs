//! [`Gathering`] for `lib/loop/passes.ts`, with a clock. It is quick, so it runs on the JavaScript thread.

use std::time::Instant;

use foretoken_core::{Gathering, Next, Work};
use napi::bindgen_prelude::Either;
use napi_derive::napi;

use crate::engine::types::PassDemand;

#[napi(discriminant = "kind", object_to_js = false)]
pub enum PassWork {
    Prompt { size: u32, longest_part: u32 },
    Opening { size: u32, room: u32 },
    Token { room_alone: u32, room_shared: u32 },
}

#[napi(object, object_from_js = false)]
pub struct Admitted {
    pub ticket: u32,
    pub demand: PassDemand,
}

#[napi]
pub struct NativeGathering {
    gathering: Gathering,
    start: Instant,
}

#[napi]
impl NativeGathering {
    #[napi(constructor)]
    pub fn new(batch_size: u32, uses_cpu: bool) -> Self {
        Self { gathering: Gathering::new(batch_size as usize, uses_cpu), start: Instant::now() }
    }

    #[napi]
    pub fn begin(&mut self, lane: u32) {
        self.gathering.begin(lane);
    }

    #[napi]
    pub fn enter(&mut self, lane: u32) {
        self.gathering.enter(lane, self.now());
    }

    #[napi]
    pub fn leave(&mut self, lane: u32) {
        self.gathering.leave(lane, self.now());
    }

    #[napi]
    pub fn excuse(&mut self, lane: u32) {
        self.gathering.excuse(lane);
    }

    #[napi]
    pub fn join(&mut self, ticket: u32, lane: u32, work: PassWork) {
        let work = match work {
            PassWork::Prompt { size, longest_part } => {
                Work::Prompt { size: size as usize, longest_part: longest_part as usize }
            }
            PassWork::Opening { size, room } => Work::Opening { size: size as usize, room: room as usize },
            PassWork::Token { room_alone, room_shared } => {
                Work::Token { room_alone: room_alone as usize, room_shared: room_shared as usize }
            }
        };
        self.gathering.join(ticket, lane, work);
    }

    #[napi]
    pub fn passed(&mut self, ms: f64) {
        self.gathering.passed(ms);
    }

    #[napi]
    pub fn is_alone(&self, lane: u32) -> bool {
        self.gathering.is_alone(lane, self.now())
    }

    /// The members of the next pass, which are none if nobody waits, or else the milliseconds to wait before asking again.
    #[napi]
    pub fn next_pass(&mut self) -> Either<Vec<Admitted>, f64> {
        match self.gathering.next(self.now()) {
            Next::Idle => Either::A(Vec::new()),
            Next::Wait(ms) => Either::B(ms),
            Next::Pass(members) => {
                Either::A(members.into_iter().map(|(ticket, _, it)| Admitted { ticket, demand: it.into() }).collect())
            }
        }
    }

    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64() * 1e3
    }
}
