//! The draft model as one sequence sees it: what it has guessed beyond the state, and the jobs that get more.
//!
//! With the state `1 2` and the path `3`, a step that also checks the hints `4 5` evaluates `1 2 3 4 5`
//! for three guesses. If those are `4 9 6`, the path becomes `3 4 9`: the last rested on the wrong `5`.

mod job;
mod window;

use std::collections::VecDeque;

pub use job::{Effort, Evaluation, Guess, Job, Outcome, Reply};
use window::Window;

use crate::estimate::Claim;
use crate::{Config, ModelId, ModelTraits, SequenceId, Token};

/// What `stats` calls it.
pub const NAME: &str = "model";

/// A probe sees this many of the latest tokens.
const PROBE_CONTEXT: usize = 16;
/// A head's probe reads at most this many. On a CPU that takes about half of a pass, so it can be saved up for.
const HEADS_PROBE_CONTEXT: usize = 128;

/// A position beyond the state that the model has looked at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    /// The token drafted here: the guess, or a hint that looked better.
    pub token: Token,
    pub guess: Guess,
    /// What a head itself said of its guess.
    pub claim: Option<Claim>,
}

/// Why a job was handed out.
#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    Shift,
    CatchUp,
    /// A round's share of a long catch-up.
    Instalment,
    /// Extends the path, also checking these hinted tokens.
    Step {
        hinted: Vec<Token>,
    },
    /// Guesses the latest real tokens, to see whether an idle model has become useful.
    Probe,
}

pub(crate) struct Running {
    pub purpose: Purpose,
    /// Whether it evaluates a real token before those that it guesses after.
    pub is_double: bool,
    /// Whether the state has since moved away from what it works on.
    pub is_stale: bool,
}

/// Which model a sequence drafts with, and in which of its caches.
#[derive(Clone, Copy)]
pub(crate) struct ModelSlot {
    pub model: ModelId,
    pub sequence: SequenceId,
    pub slot: usize,
}

pub(crate) struct Drafter {
    pub model_slot: ModelSlot,
    pub traits: ModelTraits,
    pub path: VecDeque<Step>,
    /// Whether the model had no token for the position after the path.
    pub is_at_dead_end: bool,
    /// Whether its cache holds text that must go, even if no other job comes.
    pub owes_erasure: bool,
    pub running: Option<Running>,
    /// See [`Evaluation::is_shared`].
    pub is_shared: bool,
    window: Window,
    /// The part of the context that is kept free for the path.
    headroom: usize,
    /// The tokens pushed since the reset.
    answer: Vec<Token>,
}

impl Drafter {
    pub fn new(model_slot: ModelSlot, traits: ModelTraits, config: &Config, state: &[Token]) -> Self {
        let mut window = Window::default();
        window.reset(&[], state);
        Self {
            model_slot,
            traits,
            path: VecDeque::new(),
            is_at_dead_end: false,
            owes_erasure: false,
            running: None,
            // Only a cache that can be cut anywhere is of use to a text that has just its start in common.
            is_shared: config.shares_prompts && traits.is_private && (traits.can_shift || traits.head.is_some()),
            window,
            headroom: config.max_tokens.min(traits.capacity / 2),
            answer: Vec::new(),
        }
    }

    pub fn reset(&mut self, old: &[Token], new: &[Token]) {
        self.window.reset(old, new);
        self.answer.clear();
        self.forget_path();
    }

    /// Keeps no trace of earlier requests but the first `reusable` tokens of the state in its cache.
    pub fn start_over(&mut self, state: &[Token], reusable: usize) {
        self.window.start_over(state, reusable.min(state.len().saturating_sub(1)), self.traits.capacity);
    }

    /// Counts on the model to copy as much as it can from the slots that hold these texts.
    pub fn start_from<'a>(&mut self, texts: impl Iterator<Item = &'a Vec<Token>>) {
        if self.is_shared {
            texts.for_each(|text| self.window.count_as_cached(text));
        }
    }

    /// Follows a real token, which stands at `position` in the state. Returns the step for it, if any.
    pub fn push(&mut self, token: Token, position: usize) -> Option<Step> {
        self.window.push(token, position);
        self.answer.push(token);
        let step = self.path.pop_front();
        if step.is_none_or(|step| step.token != token) {
            self.forget_path();
        }
        step
    }

    pub fn forget_path(&mut self) {
        self.path.clear();
        self.is_at_dead_end = false;
        if let Some(running) = &mut self.running {
            running.is_stale = true;
        }
    }

    /// The number of real tokens that the model must evaluate before it can go on.
    pub fn backlog(&self) -> usize {
        self.unread().min(self.traits.longest_backlog())
    }

    fn unread(&self) -> usize {
        self.window.tokens().len() - self.window.evaluated()
    }

    pub fn can_step(&self) -> bool {
        !self.is_at_dead_end && !self.window.tokens().is_empty() && self.path.len() <= self.headroom
    }

    pub fn must_shift(&self) -> bool {
        self.excess() > 0
    }

    /// Whether a step can come next, without a shift or a catch-up before it.
    fn is_ready_to_step(&self) -> bool {
        !self.must_shift() && self.backlog() <= self.traits.batch_size
    }

    /// Whether it is reading in the background, which a round should not wait for unless it must.
    pub fn is_catching_up(&self) -> bool {
        self.running.as_ref().is_some_and(|running| matches!(running.purpose, Purpose::CatchUp))
    }

    /// Whether a job is out that would take the target's cores if the round went on, whatever it adds to the draft.
    pub fn is_busy_for_round(&self) -> bool {
        let is_awaited = |purpose: &Purpose| matches!(purpose, Purpose::Probe | Purpose::Instalment);
        self.running.as_ref().is_some_and(|running| self.traits.head.is_some() || is_awaited(&running.purpose))
    }

    /// The next job on the way to a longer path. A step also checks the tokens in `hinted`.
    pub fn step(&mut self, mut hinted: Vec<Token>, batch_size: Option<usize>) -> Job {
        if !self.is_ready_to_step() {
            return self.catch_up(usize::MAX);
        }
        hinted.truncate(self.headroom - self.path.len());
        let drafted: Vec<Token> = self.path.iter().map(|step| step.token).chain(hinted.iter().copied()).collect();
        let tokens = [self.window.tokens(), &drafted].concat();
        let answer = [&self.answer[..], &drafted].concat();
        let (real, outputs) = (self.window.tokens().len(), hinted.len() + 1);
        self.evaluate(
            Evaluation { tokens, real, outputs, batch_size, answer, ..Evaluation::default() },
            Purpose::Step { hinted },
        )
    }

    /// The next job on the way to having evaluated all real tokens but the last, which the next step needs.
    pub fn catch_up(&mut self, most: usize) -> Job {
        self.catch_up_by(most.min(self.traits.batch_size), Purpose::CatchUp)
    }

    /// The same, for no more than this share of the backlog.
    pub fn pay_instalment(&mut self, share: f64) -> Job {
        let count = (share * self.backlog() as f64).ceil() as usize;
        self.catch_up_by(count.min(self.traits.batch_size), Purpose::Instalment)
    }

    fn catch_up_by(&mut self, count: usize, purpose: Purpose) -> Job {
        let excess = self.excess();
        if excess > 0 {
            self.running = Some(Running { purpose: Purpose::Shift, is_double: false, is_stale: false });
            return Job::Shift { sequence: self.model_slot.sequence, tokens: self.window.tokens().to_vec(), excess };
        }
        let length = self.window.tokens().len();
        let end = (length - self.backlog() + count).min(length - 1);
        self.evaluate(
            Evaluation { tokens: self.window.tokens()[..end].to_vec(), real: end, ..Evaluation::default() },
            purpose,
        )
    }

    /// The job that empties its cache, if that is owed and no other is out.
    pub fn erase(&mut self) -> Option<Job> {
        (self.owes_erasure && self.running.is_none()).then(|| self.evaluate(Evaluation::default(), Purpose::CatchUp))
    }

    /// The size of a probe, if the model has been idle for long enough to have one. A head's is an ordinary step.
    pub fn probe_size(&self) -> Option<usize> {
        let size = if self.traits.head.is_some() { self.backlog().min(HEADS_PROBE_CONTEXT) } else { PROBE_CONTEXT };
        (self.unread().min(self.traits.capacity).min(self.answer.len()) > PROBE_CONTEXT).then_some(size)
    }

    /// Guesses the latest `outputs` real tokens. It leaps over the rest of the backlog, so that its cost
    /// does not grow with the time that the model was idle.
    pub fn probe(&mut self, outputs: usize) -> Job {
        if self.traits.head.is_some() {
            let (tokens, answer) = (self.window.tokens().to_vec(), self.answer.clone());
            let (real, most_read) = (tokens.len(), Some(HEADS_PROBE_CONTEXT));
            let job = Evaluation { tokens, real, outputs: 1, most_read, answer, ..Evaluation::default() };
            return self.evaluate(job, Purpose::Step { hinted: Vec::new() });
        }
        let window = self.window.tokens();
        let known = self.window.evaluated().min(self.traits.capacity - PROBE_CONTEXT);
        let last = window.len() - 1;
        let tokens = [&window[..known], &window[last - PROBE_CONTEXT..last]].concat();
        let answer = self.answer[..self.answer.len() - 1].to_vec();
        self.evaluate(Evaluation { tokens, real: known, outputs, answer, ..Evaluation::default() }, Purpose::Probe)
    }

    /// A model that cannot shift its cache reads again all that stays, so it drops half, and seldom.
    pub fn shift(&mut self, ranges: Vec<std::ops::Range<usize>>) {
        let limit = self.traits.capacity - self.headroom;
        self.window.shift(ranges, if self.traits.can_shift { limit } else { limit.div_ceil(2) });
    }

    /// After a failure, nothing is known of its cache.
    pub fn lose_cache(&mut self) {
        self.forget_path();
        self.window.lose_cache();
    }

    fn excess(&self) -> usize {
        (self.window.tokens().len() + self.headroom).saturating_sub(self.traits.capacity)
    }

    fn evaluate(&mut self, mut job: Evaluation, purpose: Purpose) -> Job {
        self.running = Some(Running { purpose, is_double: self.backlog() > 1, is_stale: false });
        self.owes_erasure = false;
        (job.sequence, job.slot, job.is_shared) =
            (Some(self.model_slot.sequence), self.model_slot.slot, self.is_shared);
        (job.erased, job.settled) = (self.window.hand_over(&job.tokens), self.answer.len().min(job.answer.len()));
        Job::Evaluate(vec![job])
    }
}
