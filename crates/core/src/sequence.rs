//! One sequence: its tokens, and what its proposers and its draft model make of them.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::estimate::{Claim, CostTable, Experience};
use crate::models::Models;
use crate::proposer::draft_model::{self, Drafter, ModelSlot, Purpose, Step};
use crate::proposer::{Hints, Proposers, Ranked};
use crate::{Candidate, Config, Guess, ModelId, Reply, SharedGrammar, Target, Token};

/// The number of real tokens that a probe guesses.
const PROBE_OUTPUTS: usize = 10;
/// Hints are laid out as far as they have this chance of being reached. It only saves work: the replay is as fast with 0.
const NEGLIGIBLE: f64 = 0.01;

/// What happens to a sequence.
#[derive(Clone, Debug)]
pub enum Event {
    /// Replaces the state, of which the target has evaluated `cached` tokens. Calls that are waiting get no draft.
    ///
    /// The drafts of a repeatable answer follow from its tokens and the table of costs alone: not from its own timings,
    /// nor from earlier requests. That is for a target whose rounding depends on the drafts, and needs a table.
    Reset {
        tokens: Vec<Token>,
        cached: usize,
        is_repeatable: bool,
    },
    /// Adds real tokens to the state. A draft that is being waited for is too late now.
    Push(Vec<Token>),
    /// Ends work in the background; a waiting call gets what is ready. With `until_exhausted`, the model also sits
    /// out later rounds until the tokens it has drafted are used up or refuted.
    Stop {
        until_exhausted: bool,
    },
    /// The answer is over, with this many tokens.
    End {
        length: usize,
    },
    /// What the target and this sequence's draft model cost. It comes before a reset.
    Costs(CostTable),
    /// Replaces a text to look up in beside the state, such as the user's message.
    Input(Vec<Token>),
    PredictedOutput(Vec<Token>),
    /// What the target ranked first after the refuted tokens of a draft.
    Candidates(Vec<Ranked>),
    /// The grammar that binds the target's next token, if one does. It is followed through real tokens until the next.
    Grammar(Option<SharedGrammar>),
    /// The way the model's guesses are sampled has changed.
    ForgetGuesses,
    /// Empties the state, and keeps nothing of what was ever in it, in the model's cache either.
    ForgetHistory,
}

/// The longest draft on offer: the model's path, then a tail of hints.
#[derive(Default)]
pub struct Chain {
    pub candidates: Vec<Candidate>,
    /// How many candidates the model has looked at.
    pub known: usize,
    /// Whether the model could look at the next one.
    pub is_open: bool,
}

pub struct Sequence {
    pub config: Config,
    pub state: Vec<Token>,
    proposers: Proposers,
    pub experience: Experience,
    pub drafter: Option<Drafter>,
    pub table: Option<Arc<CostTable>>,
    /// The latest real tokens, each with the hints that there were for it.
    pub recent: VecDeque<(Hints, Token)>,
    /// The tokens of the latest draft that no real token has judged yet.
    pub unjudged: VecDeque<Token>,
    /// Whether its model is still being loaded.
    pub awaits_model: bool,
    pub answer: Answer,
}

/// What holds from one reset to the next.
#[derive(Default)]
pub struct Answer {
    /// The state's length at its start, and how much of that the target had evaluated.
    pub prompt: usize,
    pub cached: usize,
    pub is_repeatable: bool,
    /// Whether the model reads the prompt with the target, once that is decided.
    pub reads_prompt: Option<bool>,
    /// Whether a generation is under way, so that work in the background may pay.
    pub is_active: bool,
    /// Whether the model rests until its path is used up or refuted.
    pub is_held: bool,
    pub has_failed: bool,
    /// Whether the model cannot pay on the loop that checks its drafts.
    pub is_left_out: bool,
}

impl Sequence {
    pub fn new(config: Config, models: &mut Models) -> Self {
        let (state, drafter, table, recent, unjudged, awaits_model, answer) = Default::default();
        let (proposers, experience) = (Proposers::new(&config, &models.target), models.experience(None).clone());
        Self { config, state, proposers, experience, drafter, table, recent, unjudged, awaits_model, answer }
    }

    pub fn model(&self) -> Option<ModelId> {
        self.drafter.as_ref().map(|drafter| drafter.model_slot.model)
    }

    /// The tokens of the answer so far.
    pub fn written(&self) -> usize {
        self.state.len() - self.answer.prompt
    }

    /// The tokens of a short prompt that go before the last one in the next pass, if that is the answer's first.
    pub fn lead(&self) -> usize {
        let unread = self.answer.prompt.saturating_sub(self.answer.cached);
        if self.written() == 0 { unread.saturating_sub(1) } else { 0 }
    }

    pub fn set_model(&mut self, model_slot: Option<ModelSlot>, models: &mut Models) {
        let traits = model_slot.and_then(|model_slot| Some((model_slot, models.drafts.get(&model_slot.model)?.traits)));
        self.drafter = traits.map(|(model_slot, traits)| Drafter::new(model_slot, traits, &self.config, &self.state));
        self.awaits_model = false;
        self.begin(models);
    }

    pub fn apply(&mut self, event: Event, models: &mut Models) {
        match event {
            Event::Reset { tokens, cached, is_repeatable } => {
                self.reset(tokens, models);
                (self.answer.cached, self.answer.is_repeatable) = (cached, is_repeatable && self.table.is_some());
                if self.answer.is_repeatable {
                    self.forget_past();
                    self.apply(Event::Input(Vec::new()), models);
                }
                self.begin(models);
            }
            Event::Push(tokens) => tokens.into_iter().for_each(|token| self.push(token)),
            Event::Stop { until_exhausted } => {
                self.answer.is_active = false;
                self.answer.is_held |= until_exhausted && self.drafter.as_ref().is_some_and(|it| !it.path.is_empty());
            }
            Event::End { length } => {
                models.lengths.observe(length);
                self.hand_back(models);
            }
            Event::Costs(table) => self.table = table.is_sound().then(|| Arc::new(table)),
            Event::Input(tokens) => self.proposers.each().for_each(|it| it.set_input(&tokens, &self.state)),
            Event::PredictedOutput(tokens) => self.proposers.each().for_each(|it| it.set_predicted_output(&tokens)),
            Event::Candidates(ranked) => self.proposers.each().for_each(|it| it.hear_candidates(&ranked)),
            Event::Grammar(grammar) => self.proposers.each().for_each(|it| it.set_grammar(grammar.as_ref())),
            Event::ForgetGuesses => self.drafter.iter_mut().for_each(Drafter::forget_path),
            Event::ForgetHistory => {
                self.reset(Vec::new(), models);
                self.forget_past();
                if let Some(drafter) = &mut self.drafter {
                    drafter.start_over(&[], 0);
                    drafter.owes_erasure = true;
                }
            }
        }
        self.answer.is_held &= self.drafter.as_ref().is_some_and(|drafter| !drafter.path.is_empty());
    }

    /// The latest pass has given a head better rows than those from which it guessed what is left of its path.
    pub fn begin_round(&mut self) {
        self.answer.is_active = true;
        self.drafter.iter_mut().filter(|drafter| drafter.traits.head.is_some()).for_each(Drafter::forget_path);
    }

    /// Gives the context what this answer has taught.
    pub fn hand_back(&self, models: &mut Models) {
        if !self.answer.is_repeatable && self.written() > 0 {
            models.experience(self.model()).clone_from(&self.experience);
        }
    }

    /// Takes in what came of the job that is out for it. Without a reply the model has failed.
    pub fn finish(&mut self, reply: Option<Reply>) {
        let Some(drafter) = &mut self.drafter else { return };
        let Some(running) = drafter.running.take() else { return };
        let Some(guesses) = reply else {
            drafter.lose_cache();
            self.answer.has_failed = true;
            return;
        };
        match running.purpose {
            _ if running.is_stale => {}
            Purpose::Step { hinted } => {
                self.experience.pace.observe_step(running.is_double);
                self.extend_path(&hinted, &guesses);
            }
            Purpose::Probe => {
                for ((hints, actual), guess) in self.recent.iter().zip(guesses) {
                    self.experience.acceptance.observe_guess(hints, guess, *actual);
                }
            }
            Purpose::Shift | Purpose::CatchUp | Purpose::Instalment => {}
        }
    }

    /// Lays out up to `longest` candidates. Beyond the first `owed`, it ends where hints become hopeless.
    pub fn chain(&self, target: &Target, longest: usize, owed: usize, min_confidence: f64) -> Chain {
        let acceptance = &self.experience.acceptance;
        let (mut candidates, mut walk, mut reach) = (Vec::new(), self.proposers.walk(), 1.0);
        for &Step { token, guess, .. } in self.drafter.iter().flat_map(|drafter| &drafter.path).take(longest) {
            let best = acceptance.best(&walk.hints, guess);
            let is_doubted = best.source == draft_model::NAME && guess.confidence < min_confidence;
            if is_doubted || !target.can_verify(token) {
                return Chain { known: candidates.len(), candidates, is_open: false };
            }
            // What was learned since the step may favour the other token, but the path rests on this one.
            let probability =
                if best.token == token { best.probability } else { best.probability.min(1.0 - best.probability) };
            candidates.push(Candidate { token, probability, source: walk.credit(token, best.source) });
            reach *= probability;
            walk.advance(token);
        }

        let known = candidates.len();
        while candidates.len() < longest && (candidates.len() < owed || reach >= NEGLIGIBLE) {
            let Some(hint) = acceptance.best_hint(&walk.hints).filter(|it| target.can_verify(it.token)) else { break };
            candidates.push(Candidate { source: walk.credit(hint.token, hint.source), ..hint });
            reach *= hint.probability;
            walk.advance(hint.token);
        }
        Chain { candidates, known, is_open: known < longest && self.drafter.as_ref().is_some_and(Drafter::can_step) }
    }

    fn reset(&mut self, tokens: Vec<Token>, models: &mut Models) {
        self.hand_back(models);
        self.recent.clear();
        self.unjudged.clear();
        self.proposers.reset(&self.state, &tokens);
        if let Some(drafter) = &mut self.drafter {
            drafter.reset(&self.state, &tokens);
        }
        self.answer = Answer { prompt: tokens.len(), ..Answer::default() };
        self.state = tokens;
    }

    /// Starts the answer from the context's experience, or a repeatable one from none.
    fn begin(&mut self, models: &mut Models) {
        if self.answer.is_repeatable {
            self.experience = Experience::default();
            // The model reuses no more of its cache than the target does.
            self.drafter.iter_mut().for_each(|drafter| drafter.start_over(&self.state, self.answer.cached));
        } else {
            self.experience.clone_from(models.experience(self.model()));
            self.experience.acceptance.trust.begin_answer();
            self.experience.pace.begin_answer();
        }
        if let Some(drafter) = &mut self.drafter {
            drafter
                .start_from(models.drafts.get(&drafter.model_slot.model).into_iter().flat_map(|it| it.shared.values()));
        }
    }

    fn forget_past(&mut self) {
        self.proposers.each().for_each(|proposer| proposer.forget_past(&self.state));
    }

    fn push(&mut self, token: Token) {
        if self.unjudged.pop_front() != Some(token) {
            self.unjudged.clear();
        }
        let (hints, acceptance) = (self.proposers.push(token), &mut self.experience.acceptance);
        if let Some(step) = self.drafter.as_mut().and_then(|drafter| drafter.push(token, self.state.len())) {
            acceptance.observe_guess(&hints, step.guess, token);
            step.claim.into_iter().for_each(|claim| self.experience.places.observe(claim, step.guess.token == token));
        }
        acceptance.observe_hints(&hints, token);
        self.experience.pace.observe_token();
        if self.recent.len() == PROBE_OUTPUTS {
            self.recent.pop_front();
        }
        self.recent.push_back((hints, token));
        self.state.push(token);
    }

    /// Takes in the guesses of a step, as far as the tokens `between` them are the ones to draft.
    fn extend_path(&mut self, between: &[Token], guesses: &[Guess]) {
        let Some(drafter) = &mut self.drafter else { return };
        let mut walk = self.proposers.walk();
        drafter.path.iter().for_each(|step| walk.advance(step.token));
        for index in 0..=between.len() {
            let place = drafter.path.len();
            match (guesses.get(index), drafter.path.back_mut()) {
                (Some(&guess), _) if !guess.replaces_last => {
                    let claim = drafter.traits.head.map(|_| Claim { place, strength: guess.strength });
                    let strength = claim.map_or(guess.strength, |claim| self.experience.places.strength_of(claim));
                    let guess = Guess { strength, ..guess };
                    let token = self.experience.acceptance.best(&walk.hints, guess).token;
                    drafter.path.push_back(Step { token, guess, claim });
                    if between.get(index) != Some(&token) {
                        return;
                    }
                    walk.advance(token);
                }
                (Some(grown), Some(last)) => {
                    let guess = Guess::new(grown.token, grown.strength * last.guess.strength);
                    *last = Step { token: guess.token, guess, claim: None };
                    return;
                }
                _ => {
                    drafter.is_at_dead_end = true;
                    return;
                }
            }
        }
    }
}
