//! The predictor's state machine. Calls only record what happened; [`Engine::poll`] says what to do.

use std::collections::VecDeque;

use crate::control::{Budget, Controller, Race, Turn, expected_gain};
use crate::model::{Drafter, Purpose, Step};
use crate::plan::{Knowledge, Plan};
use crate::sources::{Hints, Sources};
use crate::{Candidate, Config, Demand, Guess, Job, ModelTraits, Outcome, Stats, Target, Token};

/// The number of real tokens that a probe guesses.
const PROBE_OUTPUTS: usize = 10;

/// The caller's name for a call that waits. Each is settled exactly once.
pub type Ticket = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Answer a waiting call. The draft continues the state as it is now.
    Settle { ticket: Ticket, draft: Vec<Candidate> },
    /// Start this job, and report its outcome to [`Engine::finish`].
    Start(Job),
}

/// A draft that is being waited for.
struct Round {
    tickets: Vec<Ticket>,
    demand: Demand,
    /// Decided once, at the first look.
    turn: Option<Turn>,
    /// What its steps have cost, in single-token passes of the target.
    drafting: f64,
}

pub struct Engine {
    config: Config,
    target: Target,
    state: Vec<Token>,
    sources: Sources,
    controller: Controller,
    /// During a repeatable answer, the controller that learns from timings waits here.
    set_aside: Option<Controller>,
    race: Race,
    budget: Budget,
    drafter: Option<Drafter>,
    /// The latest real tokens, each with the hints that there were for it.
    recent: VecDeque<(Hints, Token)>,
    round: Option<Round>,
    prefill: Vec<Ticket>,
    settled: VecDeque<Action>,
    /// Whether a generation is under way, so that work in the background may pay.
    is_active: bool,
    /// Whether the model rests until its path is used up or refuted.
    is_held: bool,
    /// Whether the model takes no part in this answer.
    is_left_out: bool,
    stats: Stats,
}

impl Engine {
    pub fn new(config: Config) -> Self {
        Self {
            sources: Sources::new(config.retrieval),
            config,
            target: Target::default(),
            state: Vec::new(),
            controller: Controller::new(&Target::default()),
            set_aside: None,
            race: Race::default(),
            budget: Budget::default(),
            drafter: None,
            recent: VecDeque::new(),
            round: None,
            prefill: Vec::new(),
            settled: VecDeque::new(),
            is_active: false,
            is_held: false,
            is_left_out: false,
            stats: Stats::default(),
        }
    }

    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    /// Starts over for another target: no text, timing or model carries over.
    pub fn set_target(&mut self, target: Target) {
        self.reset(Vec::new());
        self.sources = Sources::new(self.config.retrieval);
        (self.controller, self.race) = (Controller::new(&target), Race::default());
        self.target = target;
        self.set_model(None);
    }

    /// Brings in a model or takes it away. The outcome of a job that is out must not be reported after this.
    pub fn set_model(&mut self, traits: Option<ModelTraits>) {
        self.drafter = traits.map(|traits| {
            self.learner().meet_model(&traits);
            Drafter::new(traits, self.config.max_tokens, &self.state)
        });
        (self.budget, self.race.steps) = Default::default();
    }

    pub fn set_predicted_output(&mut self, tokens: Vec<Token>) {
        self.sources.set_predicted_output(tokens);
    }

    /// Replaces a text to look up in beside the state, such as the user's message.
    pub fn set_input(&mut self, tokens: &[Token]) {
        self.sources.set_input(tokens, &self.state);
    }

    /// Empties the state, and keeps nothing of what was ever in it, in the model's cache either.
    pub fn forget_history(&mut self) {
        self.reset(Vec::new());
        self.sources.forget_past(&[]);
        if let Some(drafter) = &mut self.drafter {
            drafter.start_over(&[], 0);
            drafter.owes_erasure = true;
        }
    }

    /// Drops the model's guesses, because the way they are sampled has changed.
    pub fn forget_guesses(&mut self) {
        if let Some(drafter) = &mut self.drafter {
            drafter.forget_path();
        }
    }

    /// Replaces the state. Calls that are waiting get no draft.
    pub fn reset(&mut self, tokens: Vec<Token>) {
        self.abandon_round();
        self.end_prefill();
        self.stats.abandon();
        self.recent.clear();
        if let Some(learner) = self.set_aside.take() {
            self.controller = learner;
        }
        self.controller.acceptance.trust.begin_answer();
        self.sources.reset(&self.state, &tokens);
        if let Some(drafter) = &mut self.drafter {
            drafter.reset(&self.state, &tokens);
        }
        (self.state, self.is_active, self.is_held) = (tokens, false, false);
        self.is_left_out = false;
    }

    /// Makes the drafts from here to the next reset follow from the state's tokens alone: not from timings, nor from
    /// earlier requests. That is for a target whose rounding depends on the drafts. Call it after a reset, with the
    /// model set. The target has the first `cached` tokens in its cache, and the model reuses no more than that.
    pub fn make_repeatable(&mut self, cached: usize) {
        let fixed = Controller::with_fixed_costs(&self.target, self.drafter.as_ref().map(|drafter| &drafter.traits));
        let learner = std::mem::replace(&mut self.controller, fixed);
        self.set_aside.get_or_insert(learner);
        self.budget = Budget::default();
        self.sources.forget_past(&self.state);
        self.set_input(&[]);
        if let Some(drafter) = &mut self.drafter {
            drafter.start_over(&self.state, cached);
            self.is_left_out =
                self.config.min_tokens == 0 && !Budget::admits(&drafter.traits, self.target.device, self.state.len());
        }
    }

    /// Lets the model evaluate the state now, if that is cheap beside the `target_backlog` tokens that
    /// the target has to evaluate, or if drafts are owed anyway.
    pub fn prefill(&mut self, ticket: Ticket, target_backlog: usize) {
        self.prefill.push(ticket);
        let Some(drafter) = &self.drafter else { return };
        let is_owed = self.config.min_tokens > 0 || (self.is_repeatable() && self.uses_model());
        if !is_owed && self.is_repeatable() {
            self.end_prefill();
        } else if drafter.traits.own_compute && !is_owed {
            // It catches up in the background instead.
            self.is_active = true;
            self.end_prefill();
        } else if !is_owed && !Budget::allows_prefill(&drafter.traits, drafter.backlog(), target_backlog) {
            self.end_prefill();
        }
    }

    /// Adds real tokens to the state. A draft that is being waited for is too late now.
    pub fn push(&mut self, tokens: &[Token]) {
        for &token in tokens {
            self.abandon_round();
            self.stats.judge(token);
            let hints = self.sources.hints(&self.sources.cursor());
            if let Some(guess) = self.drafter.as_mut().and_then(|drafter| drafter.push(token, self.state.len())) {
                self.controller.acceptance.observe_guess(&hints, guess, token);
            }
            self.controller.acceptance.observe_hints(&hints, token);
            if self.recent.len() == PROBE_OUTPUTS {
                self.recent.pop_front();
            }
            self.recent.push_back((hints, token));
            self.sources.push(token);
            self.state.push(token);
        }
    }

    /// Asks for a draft. Calls that overlap get the same one, fitted to the latest demand.
    pub fn predict(&mut self, ticket: Ticket, demand: Demand) {
        self.is_active = true;
        let round = self.round.get_or_insert(Round { tickets: Vec::new(), demand, turn: None, drafting: 0.0 });
        round.tickets.push(ticket);
        round.demand = demand;
    }

    /// Ends work in the background; a waiting `predict` gets what is ready. With `until_exhausted`, the
    /// model also sits out later rounds until the tokens it has drafted are used up or refuted.
    pub fn stop(&mut self, until_exhausted: bool) {
        if let Some(round) = &self.round {
            self.answer(&self.knowledge().plan(round.demand));
        }
        self.is_active = false;
        self.is_held |= until_exhausted;
    }

    /// Reports that the target took `ms` for a batch of `size` tokens: the last real one and a draft.
    pub fn verified(&mut self, size: usize, ms: f64) {
        self.learner().observe_verification(size, ms);
        // The table is trusted for small batches only, so this errs in the model's favour.
        self.race.passes.observe(ms / self.controller.pass_cost(size.min(4)));
        self.stats.verifying_ms += ms;
    }

    /// Reports that the target took `ms` to undo a refuted draft.
    pub fn rolled_back(&mut self, ms: f64) {
        self.learner().observe_rollback(ms);
        self.stats.verifying_ms += ms;
    }

    /// Reports the outcome of the job that is out.
    pub fn finish(&mut self, outcome: Outcome) {
        let Some(drafter) = &mut self.drafter else { return };
        let Some(running) = drafter.running.take() else { return };
        match outcome {
            Outcome::Shifted { .. } if running.is_stale => {}
            Outcome::Shifted { ranges } => drafter.shift(ranges),
            Outcome::Evaluated { guesses, ms } => {
                self.stats.drafting_ms += ms;
                if running.size > 0 {
                    self.learner().observe_drafting(running.size, ms);
                }
                if matches!(running.purpose, Purpose::Step { .. }) {
                    self.race.steps.observe(ms);
                }
                match running.purpose {
                    _ if running.is_stale => {}
                    Purpose::Step { hinted } => self.extend_path(&hinted, &guesses, running.size),
                    Purpose::Probe => {
                        for ((hints, actual), guess) in self.recent.iter().zip(guesses) {
                            self.controller.acceptance.observe_guess(hints, guess, *actual);
                        }
                    }
                    Purpose::Shift | Purpose::CatchUp | Purpose::Instalment => {}
                }
            }
        }
    }

    /// The next thing to do. Call it after every event until it returns nothing.
    pub fn poll(&mut self) -> Option<Action> {
        if self.drafter.as_ref().is_none_or(|drafter| drafter.path.is_empty()) {
            self.is_held = false;
        }
        let job = self.work_on_prefill().or_else(|| self.work_on_round()).or_else(|| self.work_ahead());
        let job = job.or_else(|| self.drafter.as_mut()?.erase());
        job.map(Action::Start).or_else(|| self.settled.pop_front())
    }

    fn work_on_prefill(&mut self) -> Option<Job> {
        if self.prefill.is_empty() {
            return None;
        }
        match &mut self.drafter {
            Some(drafter) if drafter.running.is_some() => return None,
            Some(drafter) if drafter.backlog() > 1 => return Some(drafter.catch_up()),
            _ => self.end_prefill(),
        }
        None
    }

    fn work_on_round(&mut self) -> Option<Job> {
        let plan = self.knowledge().plan(self.round.as_ref()?.demand);
        let (is_repeatable, uses_model) = (self.is_repeatable(), self.uses_model());
        let round = self.round.as_mut()?;
        if let Some(drafter) = self.drafter.as_mut().filter(|_| uses_model && !self.is_held) {
            if is_repeatable && drafter.running.is_some() {
                return None;
            }
            let (controller, backlog) = (&self.controller, drafter.backlog());
            let mut wants_step = plan.owes_step();
            if !wants_step && round.turn.is_none_or(|turn| turn == Turn::Draft) && !drafter.is_busy_with_chores() {
                let gain = plan.worth_of_step(controller) / controller.rate();
                let catching_up = || controller.drafting_cost(backlog.max(1)) - controller.drafting_cost(1);
                match *round.turn.get_or_insert_with(|| self.budget.turn(gain, catching_up())) {
                    Turn::Draft => wants_step = gain > 0.0,
                    _ if drafter.running.is_some() => {}
                    Turn::CatchUp { share } => return Some(drafter.pay_instalment(share)),
                    Turn::StayBehind => {}
                    Turn::Useless => {
                        let could_help = matches!(round.demand, Demand::Loop { usable: 1.., .. })
                            && expected_gain(plan.draft()) < 1.0;
                        let cost = drafter.probe_size().filter(|_| could_help).map(|it| controller.drafting_cost(it));
                        if cost.is_some_and(|cost| self.budget.allows_probe(cost)) {
                            return Some(drafter.probe(self.recent.len()));
                        }
                    }
                }
            }
            if wants_step || drafter.is_busy_for_round() {
                return drafter.running.is_none().then(|| drafter.step(plan.hints_to_check(controller, backlog)));
            }
        }
        self.answer(&plan);
        None
    }

    fn work_ahead(&mut self) -> Option<Job> {
        let drafter = self.drafter.as_ref()?;
        let is_free = drafter.traits.own_compute && drafter.running.is_none() && self.round.is_none();
        let is_wanted = self.is_active && !self.is_held && !self.is_repeatable();
        if !(is_free && is_wanted && self.knowledge().should_run_ahead(self.stats.unjudged())) {
            return None;
        }
        let drafter = self.drafter.as_mut()?;
        // A round waits for a step but not for a catch-up, so only the former has to be short.
        Some(if drafter.backlog() > self.config.max_tokens + 2 { drafter.catch_up() } else { drafter.step(Vec::new()) })
    }

    /// Takes in the guesses of a step of `size` tokens, as far as they rest on tokens that are drafted.
    fn extend_path(&mut self, hinted: &[Token], guesses: &[Guess], size: usize) {
        let Some(drafter) = &mut self.drafter else { return };
        self.controller.observe_step(size > hinted.len() + 1);
        if let Some(round) = &mut self.round {
            round.drafting += self.controller.drafting_cost(size.min(hinted.len() + 2));
        }
        let mut cursor =
            drafter.path.iter().fold(self.sources.cursor(), |at, step| self.sources.advance(at, step.token));
        for index in 0..=hinted.len() {
            let Some(&guess) = guesses.get(index) else {
                drafter.is_at_dead_end = true;
                return;
            };
            let token = self.controller.acceptance.best(&self.sources.hints(&cursor), guess).token;
            drafter.path.push_back(Step { token, guess });
            if hinted.get(index) != Some(&token) {
                return;
            }
            cursor = self.sources.advance(cursor, token);
        }
    }

    fn is_repeatable(&self) -> bool {
        self.set_aside.is_some()
    }

    /// The controller that is told the timings.
    fn learner(&mut self) -> &mut Controller {
        self.set_aside.as_mut().unwrap_or(&mut self.controller)
    }

    fn uses_model(&self) -> bool {
        let has_lost = self.is_repeatable() && self.config.min_tokens == 0 && self.race.is_lost();
        !(self.is_left_out || has_lost)
    }

    fn knowledge(&self) -> Knowledge<'_> {
        Knowledge {
            config: &self.config,
            target: &self.target,
            sources: &self.sources,
            controller: &self.controller,
            drafter: self.drafter.as_ref(),
        }
    }

    fn answer(&mut self, plan: &Plan) {
        let Some(round) = self.round.take() else { return };
        let draft = plan.draft();
        let usable = match round.demand {
            Demand::Everything => draft.len(),
            Demand::Loop { usable, .. } => usable.max(1),
        };
        self.stats.offer(draft, usable);
        self.controller.observe_round(draft, round.drafting);
        self.settle(round.tickets, draft);
    }

    /// Takes back what was promised for the state that is being left.
    fn abandon_round(&mut self) {
        for action in &mut self.settled {
            if let Action::Settle { draft, .. } = action {
                draft.clear();
            }
        }
        if let Some(round) = self.round.take() {
            self.settle(round.tickets, &[]);
        }
    }

    fn end_prefill(&mut self) {
        let tickets = std::mem::take(&mut self.prefill);
        self.settle(tickets, &[]);
    }

    fn settle(&mut self, tickets: Vec<Ticket>, draft: &[Candidate]) {
        self.settled.extend(tickets.into_iter().map(|ticket| Action::Settle { ticket, draft: draft.to_vec() }));
    }
}
