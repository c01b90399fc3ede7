//! Decides for the members of a pass that share a batch: whether the draft model goes on, and which drafts they get.

use super::budget::{Budget, Role};
use super::jobs::{WORTH_GOING_ON, Wish};
use super::member::{Draft, Member, Scheduled, Sequences};
use super::plan::{Plan, reaches_of};
use super::value::Room;
use crate::estimate::{Costs, LONGEST_CHOICE, Pace, STEADY_STEP, Source};
use crate::models::Models;
use crate::sequence::{Chain, Sequence};
use crate::{Demand, Retrieval, SequenceId};

// These are set by hand. Halving or doubling `MARGIN` moves the mean speed in the replay by 0.1%.

/// Without a cost to weigh, hints are offered as far as they have this chance of being reached.
const PLAUSIBLE: f64 = 0.08;
/// The share of a step's cost that the model must gain on top of it. Learned costs lean its way, so that it gets tried.
const MARGIN: f64 = 0.25;

/// A member in the course of a round.
pub struct Participant {
    pub member: Member,
    /// Decided once, at the first look.
    role: Option<Role>,
    /// Whether it takes what is ready.
    pub is_stopped: bool,
    /// What its steps have cost, in plain passes.
    drafting: f64,
}

impl Participant {
    pub fn new(member: Member) -> Self {
        Self { member, role: None, is_stopped: false, drafting: 0.0 }
    }
}

/// What a member can take and what it has.
#[derive(Default)]
struct Offer {
    chain: Chain,
    room: usize,
    /// The most tokens that the scheduler may choose, and those that are owed whatever they cost.
    choice: usize,
    owed: usize,
    /// Whether the model may take a step for it, and whether it could if that paid.
    can_step: bool,
    is_model_at_hand: bool,
}

/// What a group's pass is expected to be, for the pace to learn from once the round is over.
pub struct Expectation {
    /// The tokens that it brings, and its time with the drafting, in plain passes.
    tokens: f64,
    passes: f64,
    /// The sequences that it is for.
    members: Vec<SequenceId>,
    size: usize,
    values_by_size: Vec<(usize, f64)>,
}

impl Expectation {
    /// Without a shared pace, its one member has the pass to itself.
    pub fn teach(self, sequences: &mut Sequences, mut shared: Option<&mut Pace>) {
        let teach = |pace: &mut Pace| {
            pace.observe_round(self.tokens, self.passes);
            pace.shapes.observe(self.size, self.values_by_size.iter().copied());
        };
        for id in &self.members {
            let Some(Scheduled { sequence, .. }) = sequences.get_mut(id) else { continue };
            sequence.experience.pace.observe_time(self.passes);
            if shared.is_none() {
                teach(&mut sequence.experience.pace);
            }
        }
        shared.iter_mut().for_each(|pace| teach(pace));
    }
}

/// Members with adjacent lanes.
pub struct Group<'a> {
    pub participants: &'a mut [Participant],
    pub sequences: &'a mut Sequences,
    pub models: &'a Models,
    pub is_alone: bool,
    /// Whether the pass has other batches than this one.
    pub is_interleaved: bool,
    pub wishes: &'a mut Vec<(SequenceId, Wish)>,
}

impl Group<'_> {
    /// Adds its wishes, and its drafts as they are without those. Returns what to expect of them, once
    /// there are no wishes.
    pub fn plan(&mut self, drafts: &mut Vec<Draft>) -> Option<Expectation> {
        self.leave_model_out_if_host_loop_loses();
        let offers: Vec<Offer> = self.participants.iter().map(|participant| self.offer(participant)).collect();
        let (shared, choice) = (offers.iter().map(|it| it.room).min()?, offers.iter().map(|it| it.choice).max()?);
        let room = self.room(shared, choice);
        let known = offers.iter().filter(|offer| offer.can_step).map(|offer| offer.chain.known).min();
        let known = known.or(offers.iter().map(|offer| offer.chain.known).max())?;

        // The first that can step speaks for all, where they differ in their model or their experience.
        let first = offers.iter().position(|offer| offer.can_step).unwrap_or(0);
        let leader = self.sequence(&self.participants[first]);
        let own = leader.filter(|_| self.is_alone);
        let table = leader.and_then(|sequence| sequence.table.clone());
        let is_repeatable = own.is_some_and(|sequence| sequence.answer.is_repeatable);
        let costs = self.models.costs(table.as_deref(), leader.and_then(Sequence::model), offers.len(), is_repeatable);
        let lead = own.filter(|_| self.is_opening()).map_or(0, Sequence::lead);
        let costs =
            Costs { is_interleaved: self.is_interleaved || lead > 0, snapshots: self.snapshots(), lead, ..costs };
        let pace = own.map_or(&self.models.shared_pace, |sequence| &sequence.experience.pace);
        let chains: Vec<&Chain> = offers.iter().map(|offer| &offer.chain).collect();
        let plan = Plan::new(&chains, known, room, costs, pace);
        let worth = leader.filter(|_| offers[first].can_step).map(|it| plan.worth_of_step(&it.experience.acceptance));
        let gain = worth.unwrap_or(0.0) / pace.rate() / offers.len() as f64;

        let owed = if let [only] = &offers[..] { only.owed.min(only.chain.candidates.len()) } else { 0 };
        let length = plan.length().max(owed);
        for (index, offer) in offers.iter().enumerate() {
            let wish = self.wish(index, offer, &plan, (offer.chain.known == known).then_some(gain));
            self.wishes.extend(self.participants[index].member.sequence.zip(wish));
            drafts.push(self.draft(&self.participants[index], offer, &plan, length));
        }
        let is_weighed = |participant: &Participant| {
            matches!(participant.member.demand, Demand::Loop { .. } | Demand::HostLoop { .. })
        };
        if !self.wishes.is_empty() || !self.participants.iter().any(is_weighed) {
            return None;
        }
        let drafting = self.participants.iter().map(|participant| participant.drafting).fold(0.0, f64::max);
        let asked = self.sequence(&self.participants[first]).filter(|_| offers[first].is_model_at_hand);
        let size = plan.prices.size_for(length);
        Some(Expectation {
            tokens: 1.0 + plan.expected_gain(length),
            passes: costs.pass(size) + drafting,
            members: self.participants.iter().filter_map(|participant| participant.member.sequence).collect(),
            size,
            values_by_size: plan.values_by_size(asked.map(|it| (&it.experience.acceptance, it.config.min_confidence))),
        })
    }

    /// All members have room for `shared` tokens, and one may have a draft of `choice`.
    fn room(&self, shared: usize, choice: usize) -> Room {
        let (longest, full) = (shared.min(choice), shared.min(LONGEST_CHOICE) + 1);
        // A token that only fills a pass up is refuted, and a recurrent target has to go back for it.
        let fillable = match self.models.target.is_recurrent {
            _ if self
                .participants
                .iter()
                .any(|participant| matches!(participant.member.demand, Demand::HostLoop { .. })) =>
            {
                1
            }
            _ if self.is_opening() => 1,
            true => full.min(self.snapshots() + 1),
            false => full,
        };
        let losses =
            self.participants.iter().filter_map(|participant| Some(self.sequence(participant)?.experience.pace.loss()));
        Room { longest, largest: fillable.max(longest + 1), fillable, loss: losses.fold(0.0, f64::max) }
    }

    fn is_opening(&self) -> bool {
        self.participants.iter().any(|participant| matches!(participant.member.demand, Demand::Opening { .. }))
    }

    /// None where the pass has several batches: a later one can leave a sequence with the snapshots of another.
    fn snapshots(&self) -> usize {
        let has_prompt =
            self.participants.iter().any(|participant| matches!(participant.member.demand, Demand::Prompt { .. }));
        if self.is_interleaved || has_prompt { 0 } else { self.models.target.snapshots }
    }

    fn leave_model_out_if_host_loop_loses(&mut self) {
        let [Participant { member: Member { sequence: Some(id), demand: Demand::HostLoop { .. }, .. }, .. }] =
            self.participants
        else {
            return;
        };
        if let Some(Scheduled { sequence, .. }) = self.sequences.get_mut(id) {
            let costs = self.models.costs(sequence.table.as_deref(), sequence.model(), 1, false);
            sequence.answer.is_left_out = sequence.config.min_tokens == 0 && Budget::loses_on_host_loop(&costs);
        }
    }

    fn sequence(&self, participant: &Participant) -> Option<&Sequence> {
        Some(&self.sequences.get(&participant.member.sequence?)?.sequence)
    }

    fn offer(&self, participant: &Participant) -> Offer {
        let (room, usable) = match participant.member.demand {
            Demand::Everything => (usize::MAX, 0),
            Demand::Loop { room, usable } => (room, usable),
            Demand::Opening { room } => (room, room),
            Demand::HostLoop { room } => (room, 1),
            Demand::Prompt { size, .. } => return Offer { room: size.saturating_sub(1), ..Offer::default() },
        };
        let Some(sequence) = self.sequence(participant) else { return Offer { room, ..Offer::default() } };
        let config = &sequence.config;
        let owed = if participant.member.demand == Demand::Everything {
            config.max_tokens
        } else {
            config.min_tokens.min(room)
        };
        // The pass gives one token of its own.
        let left = self.models.lengths.most_remaining(sequence.written()).filter(|_| !sequence.answer.is_repeatable);
        let choice = config.max_tokens.min(room).min(usable).min(left.map_or(LONGEST_CHOICE, |left| left - 1));
        let choice = choice.min(LONGEST_CHOICE);
        let keeps_shape = !self.is_interleaved && sequence.table.as_ref().is_some_and(|table| table.is_change_dear());
        let fills =
            keeps_shape && config.fills_with_doubtful && matches!(participant.member.demand, Demand::Loop { .. });
        let min_confidence = if fills { 0.0 } else { config.min_confidence };
        let chain = sequence.chain(&self.models.target, choice.max(owed), owed, min_confidence);

        let is_far_behind = sequence.drafter.as_ref().is_some_and(|drafter| drafter.is_catching_up());
        let reach = reaches_of(&chain, 0).take(chain.known).last().unwrap_or(1.0);
        // A shared step keeps its shape only if no sequence stops before the others.
        let is_wanted = participant.role.is_none_or(|role| role == Role::Draft)
            && !is_far_behind
            && (self.is_alone || reach >= WORTH_GOING_ON || keeps_shape);
        let is_resting = participant.is_stopped || sequence.answer.is_held || self.is_opening();
        let is_usable = chain.is_open && !is_resting && uses_model(sequence, self.models);
        let can_step = is_usable && (is_wanted || chain.known < owed);
        let is_behind = is_far_behind || matches!(participant.role, Some(Role::StayBehind | Role::CatchUp { .. }));
        Offer { chain, room, choice, owed, can_step, is_model_at_hand: is_usable && !is_behind }
    }

    /// `gain` is what a step would bring, if it is this member's turn for one.
    fn wish(&mut self, index: usize, offer: &Offer, plan: &Plan, gain: Option<f64>) -> Option<Wish> {
        let (participant, models, costs) = (&mut self.participants[index], self.models, &plan.costs);
        let Scheduled { sequence, budget } = self.sequences.get_mut(&participant.member.sequence?)?;
        if matches!(participant.member.demand, Demand::Opening { .. }) {
            return None;
        }
        if sequence.awaits_model && self.is_alone && !participant.is_stopped {
            return Some(Wish::Wait);
        }
        if let Demand::Prompt { unread, .. } = participant.member.demand {
            return read_prompt(sequence, unread, models);
        }
        let (drafter, pace) = (sequence.drafter.as_ref()?, &mut sequence.experience.pace);
        let is_awaited = drafter.is_busy_for_round() || (sequence.answer.is_repeatable && drafter.running.is_some());
        if is_awaited && !participant.is_stopped {
            return Some(Wish::Wait);
        }

        let (backlog, is_owed) = (drafter.backlog(), offer.chain.known < offer.owed);
        if !offer.can_step {
            return None;
        }
        if !is_owed {
            let gain = gain?;
            let role = *participant.role.get_or_insert_with(|| {
                let written = sequence.state.len() - sequence.answer.prompt;
                let remaining = models.lengths.remaining(written).filter(|_| !sequence.answer.is_repeatable);
                let catching_up = costs.lone_step(backlog.max(1)) - costs.lone_step(1);
                let rounds = remaining.map(|tokens| pace.rounds(tokens));
                let margin = if matches!(costs.source, Source::Table(_)) { 0.0 } else { MARGIN * costs.step(1) };
                budget.role(pace, (gain - margin / costs.width as f64).max(0.0), catching_up, rounds)
            });
            match role {
                Role::Draft if gain > 0.0 => {}
                _ if models.is_busy(drafter.model_slot.model) => return None,
                Role::CatchUp { share } => {
                    pace.observe_time(share * costs.lone_step(backlog));
                    return Some(Wish::Instalment(share));
                }
                Role::Useless if offer.choice > 0 && plan.expected_gain(plan.length()) < 1.0 => {
                    return Budget::allows_probe(pace, costs.lone_step(drafter.probe_size()?)).then_some(Wish::Probe);
                }
                _ => return None,
            }
        }
        if models.is_busy(drafter.model_slot.model) {
            return Some(Wish::Wait);
        }

        let hinted = plan.hints_to_check(&offer.chain, backlog);
        pace.observe_time(costs.lone_step(backlog.max(1)) - costs.lone_step(backlog.clamp(1, 2)));
        if offer.chain.known < costs.paid_steps() {
            participant.drafting += costs.step(hinted.len() + backlog.clamp(1, 2));
        }
        Some(Wish::Step(hinted, costs.is_step_split(backlog.max(1)).then_some(STEADY_STEP)))
    }

    fn draft(&self, participant: &Participant, offer: &Offer, plan: &Plan, common: usize) -> Draft {
        let has_weak_hints = || self.sequence(participant).is_some_and(|it| it.config.retrieval == Retrieval::Longest);
        let length = match participant.member.demand {
            Demand::Prompt { .. } => return Draft::default(),
            Demand::Everything if has_weak_hints() => {
                reaches_of(&offer.chain, 0).take_while(|&reach| reach >= PLAUSIBLE).count()
            }
            // A batch of its own would cost all the others their snapshots.
            _ if self.participants.len() == 1 || plan.costs.snapshots >= common.max(1) => common.max(offer.owed),
            _ => (common + plan.extension(&offer.chain, common)).max(offer.owed),
        };
        let spare = if self.models.target.is_recurrent { plan.spare(length) } else { 0 };
        let candidates = offer.chain.candidates.iter().take(length).copied().collect();
        let padded = if participant.member.demand == Demand::Everything { 0 } else { plan.prices.size_for(common) - 1 };
        let is_last =
            self.sequence(participant).is_some_and(|it| it.answer.is_left_out && it.config.retrieval == Retrieval::Off);
        Draft { candidates, padded, keeps_shape: plan.costs.change() != [0.0; 2], spare, is_last }
    }
}

/// Lets the model keep up with the target in the prompt, if that is cheap or if drafts are owed anyway. A head
/// catches up only after the first token.
fn read_prompt(sequence: &mut Sequence, unread: usize, models: &Models) -> Option<Wish> {
    let is_used = uses_model(sequence, models);
    let (drafter, answer) =
        (sequence.drafter.as_ref().filter(|it| is_used && it.traits.head.is_none())?, &mut sequence.answer);
    let (backlog, pace) = (drafter.backlog(), &sequence.experience.pace);
    let is_owed = sequence.config.min_tokens > 0 || answer.is_repeatable;
    // With compute of its own, it catches up in the background instead.
    answer.is_active |= drafter.traits.own_compute && !is_owed;
    let reads = *answer.reads_prompt.get_or_insert_with(|| {
        let cost = models.costs(sequence.table.as_deref(), Some(drafter.model_slot.model), 1, false).prefill(backlog);
        let is_cheap = Budget::allows_prefill(&drafter.traits, backlog, answer.prompt.saturating_sub(answer.cached))
            && Budget::repays_prefill(pace, cost, models.lengths.remaining(0).map(|tokens| pace.rounds(tokens)));
        is_owed || (is_cheap && !drafter.traits.own_compute)
    });
    match backlog.saturating_sub(unread + 1) {
        _ if reads && drafter.running.is_some() => Some(Wish::Wait),
        count @ 1.. if reads => Some(Wish::Read(count)),
        _ => None,
    }
}

fn uses_model(sequence: &Sequence, models: &Models) -> bool {
    let (Some(drafter), answer) = (&sequence.drafter, &sequence.answer) else { return false };
    let costs = || models.costs(sequence.table.as_deref(), Some(drafter.model_slot.model), 1, true);
    let is_left_out = answer.is_repeatable
        && sequence.config.min_tokens == 0
        && !Budget::admits(&costs(), answer.prompt.min(drafter.traits.longest_backlog()));
    !(answer.has_failed || answer.is_left_out || is_left_out)
}
