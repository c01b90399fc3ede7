//! The state machine of one context. Calls only record what happened; [`Engine::poll`] says what to do.

use std::collections::{BTreeMap, VecDeque};

use crate::models::{Model, Models};
use crate::proposer::draft_model::ModelSlot;
use crate::scheduler::{Budget, Draft, Member, Progress, Round, Scheduled, batches_of, work_ahead};
use crate::sequence::{Event, Sequence};
use crate::{Config, Demand, Evaluation, Job, ModelId, ModelTraits, Outcome, SequenceId, Target};

/// The caller's name for a call that waits. Each is settled exactly once.
pub type Ticket = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Answer a waiting call, with a draft for each member. Each continues its state as it is now.
    Settle { ticket: Ticket, drafts: Vec<Draft> },
    /// Start this job, and report its outcome to [`Engine::finish`].
    Start { model: ModelId, job: Job },
}

pub struct Engine {
    models: Models,
    sequences: BTreeMap<SequenceId, Scheduled>,
    rounds: Vec<(Ticket, Round)>,
    jobs: VecDeque<(ModelId, Job)>,
}

impl Engine {
    pub fn new(target: Target) -> Self {
        Self { models: Models::new(target), sequences: BTreeMap::new(), rounds: Vec::new(), jobs: VecDeque::new() }
    }

    pub fn add_model(&mut self, id: ModelId, traits: ModelTraits) {
        self.models.drafts.insert(id, Model::new(traits));
    }

    pub fn remove_model(&mut self, id: ModelId) {
        let users = self.sequences.iter().filter(|(_, scheduled)| scheduled.sequence.model() == Some(id));
        for sequence in users.map(|(&sequence, _)| sequence).collect::<Vec<_>>() {
            self.set_model(sequence, None, None);
        }
        self.models.drafts.remove(&id);
    }

    pub fn open(&mut self, id: SequenceId, config: Config) {
        let sequence = Sequence::new(config, &mut self.models);
        self.sequences.insert(id, Scheduled { sequence, budget: Budget::default() });
    }

    pub fn close(&mut self, id: SequenceId) {
        self.set_model(id, None, None);
        self.sequences.remove(&id);
    }

    /// Makes the sequence's rounds wait for [`Self::set_model`], unless others are in them.
    pub fn expect_model(&mut self, id: SequenceId) {
        self.sequences.entry(id).and_modify(|scheduled| scheduled.sequence.awaits_model = true);
    }

    /// Gives the sequence this slot of the model or else the least used one, or takes its model away.
    pub fn set_model(&mut self, id: SequenceId, model: Option<ModelId>, slot: Option<usize>) {
        let seats = || self.sequences.values().filter_map(|it| Some(it.sequence.drafter.as_ref()?.model_slot));
        let model_slot = model.and_then(|model| {
            let users = |&slot: &usize| {
                seats().filter(|model_slot| (model_slot.model, model_slot.slot) == (model, slot)).count()
            };
            let least_used = (0..self.models.drafts.get(&model)?.traits.slots).min_by_key(users)?;
            Some(ModelSlot { model, sequence: id, slot: slot.unwrap_or(least_used) })
        });
        let Some(Scheduled { sequence, budget }) = self.sequences.get_mut(&id) else { return };
        sequence.hand_back(&mut self.models);
        if let Some(ModelSlot { model, slot, .. }) =
            sequence.drafter.as_ref().filter(|it| !it.is_shared).map(|drafter| drafter.model_slot)
            && let Some(model) = self.models.drafts.get_mut(&model).filter(|model| model.traits.is_private)
        {
            model.abandoned.push(slot);
        }
        sequence.set_model(model_slot, &mut self.models);
        *budget = Budget::default();
    }

    pub fn tell(&mut self, id: SequenceId, event: Event) {
        let Some(Scheduled { sequence, budget }) = self.sequences.get_mut(&id) else { return };
        for (_, round) in &mut self.rounds {
            match &event {
                Event::Reset { .. } | Event::ForgetHistory => round.drop_out(id, true),
                Event::Push(tokens) if !tokens.is_empty() => round.drop_out(id, false),
                Event::Stop { .. } => round.stop(id),
                _ => {}
            }
        }
        if matches!(event, Event::Reset { is_repeatable: true, .. }) {
            *budget = Budget::default();
        }
        sequence.apply(event, &mut self.models);
    }

    /// Asks for the drafts of one pass.
    pub fn predict(&mut self, ticket: Ticket, members: Vec<Member>) {
        let drafting = members.iter().filter(|member| !matches!(member.demand, Demand::Prompt { .. }));
        for id in drafting.filter_map(|member| member.sequence) {
            self.sequences.entry(id).and_modify(|scheduled| scheduled.sequence.begin_round());
        }
        self.rounds.push((ticket, Round::new(members)));
    }

    /// Reports that the target took `ms` for a pass with these lanes and numbers of tokens.
    pub fn verified(&mut self, members: Vec<(u32, usize)>, ms: f64) {
        self.models.passes.observe(&batches_of(members), ms);
    }

    /// Reports that the target took `ms` to save a recurrent state before a draft.
    pub fn checkpointed(&mut self, ms: f64) {
        self.models.passes.observe_checkpoint(ms);
    }

    /// Reports that the target took `ms` to undo a refuted draft, and has `carried` real tokens left to evaluate again.
    pub fn rolled_back(&mut self, ms: f64, carried: usize) {
        self.models.passes.observe_rollback(ms, carried);
    }

    /// Reports the outcome of the job that this model has.
    pub fn finish(&mut self, id: ModelId, outcome: Outcome) {
        let Some(model) = self.models.drafts.get_mut(&id) else { return };
        let (mut replies, ranges, effort) = match outcome {
            Outcome::Evaluated { replies, effort } => (replies.into_iter(), None, Some(effort)),
            Outcome::Shifted { ranges } => (vec![Some(Default::default())].into_iter(), Some(ranges), None),
            Outcome::Failed => (Vec::new().into_iter(), None, None),
        };
        for sequence in model.running.take().unwrap_or_default() {
            let reply = replies.next().flatten();
            let Some(Scheduled { sequence, .. }) = self.sequences.get_mut(&sequence) else { continue };
            let Some(drafter) = sequence.drafter.as_mut().filter(|drafter| drafter.model_slot.model == id) else {
                continue;
            };
            if let Some(ranges) = ranges.clone().filter(|_| drafter.running.as_ref().is_some_and(|it| !it.is_stale)) {
                drafter.shift(ranges);
            }
            sequence.finish(reply);
        }
        effort.into_iter().for_each(|effort| model.costs.observe(effort));
    }

    /// The next thing to do. Call it after every event until it returns nothing.
    pub fn poll(&mut self) -> Option<Action> {
        self.erase();
        for index in 0..self.rounds.len() {
            if !self.jobs.is_empty() {
                break;
            }
            match self.rounds[index].1.advance(&mut self.sequences, &mut self.models) {
                Progress::Working(jobs) => self.start(jobs),
                Progress::Ready(drafts) => return Some(Action::Settle { ticket: self.rounds.remove(index).0, drafts }),
            }
        }
        if self.rounds.is_empty() {
            let jobs = work_ahead(&mut self.sequences, &self.models);
            self.start(jobs);
        }
        self.jobs.pop_front().map(|(model, job)| Action::Start { model, job })
    }

    /// Empties the caches that hold text which must go.
    fn erase(&mut self) {
        for (&id, model) in self.models.drafts.iter_mut().filter(|(_, model)| model.running.is_none()) {
            if let Some(slot) = model.abandoned.pop() {
                let job = Job::Evaluate(vec![Evaluation { slot, ..Evaluation::default() }]);
                model.start(&job);
                self.jobs.push_back((id, job));
            }
        }
        let drafters = self.sequences.values_mut().filter_map(|scheduled| scheduled.sequence.drafter.as_mut());
        let mut idle = drafters.filter(|drafter| !self.models.is_busy(drafter.model_slot.model));
        let job = idle.find_map(|drafter| Some((drafter.model_slot.model, drafter.erase()?)));
        self.start(job);
    }

    fn start(&mut self, jobs: impl IntoIterator<Item = (ModelId, Job)>) {
        for (id, job) in jobs {
            self.models.drafts.entry(id).and_modify(|model| model.start(&job));
            self.jobs.push_back((id, job));
        }
    }
}
