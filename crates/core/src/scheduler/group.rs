//! Decides for the members of a pass that share a batch: whether the draft model goes on, and which drafts they get.

use super::budget::{Budget, Turn};
use super::jobs::{WORTH_GOING_ON, Wish};
use super::member::{Draft, Member, Scheduled, Sequences};
use super::plan::{Plan, reaches_of};
use crate::estimate::LONGEST_CHOICE;
use crate::models::Models;
use crate::sequence::{Line, Sequence};
use crate::{Demand, Follow, Retrieval, SequenceId};

/// Without a cost to weigh, hints are offered as far as they have this chance of being reached.
const PLAUSIBLE: f64 = 0.08;
/// The share of a step's cost that the model must gain on top of it. Learned costs lean its way, so that it gets tried.
const MARGIN: f64 = 0.25;

/// A member in the course of a round.
pub struct Entry {
    pub member: Member,
    /// Decided once, at the first look.
    turn: Option<Turn>,
    /// Whether it takes what is ready.
    pub is_stopped: bool,
    /// Whether a remote model has been asked for all of its draft.
    has_followed: bool,
    /// What its steps have cost, in plain passes.
    drafting: f64,
}

impl Entry {
    pub fn new(member: Member) -> Self {
        Self { member, turn: None, is_stopped: false, has_followed: false, drafting: 0.0 }
    }
}

/// What a member can take and what it has.
#[derive(Default)]
struct Offer {
    line: Line,
    room: usize,
    /// The most tokens that the scheduler may choose, and those that are owed whatever they cost.
    choice: usize,
    owed: usize,
    /// Whether the model may take a step for it.
    can_step: bool,
}

/// Members with adjacent lanes.
pub struct Group<'a> {
    pub entries: &'a mut [Entry],
    pub sequences: &'a mut Sequences,
    pub models: &'a Models,
    pub is_alone: bool,
    pub wishes: &'a mut Vec<(SequenceId, Wish)>,
}

impl Group<'_> {
    /// Adds its wishes, and its drafts as they are without those. Returns the tokens and the time to expect of them.
    pub fn plan(&mut self, drafts: &mut Vec<Draft>) -> Option<(f64, f64)> {
        let offers: Vec<Offer> = self.entries.iter().map(|entry| self.offer(entry)).collect();
        let longest = offers.iter().map(|it| it.room).min()?.min(offers.iter().map(|it| it.choice).max()?);
        let known = offers.iter().filter(|offer| offer.can_step).map(|offer| offer.line.known).min();
        let known = known.or(offers.iter().map(|offer| offer.line.known).max())?;

        // The first that can step speaks for all, where they differ in their model or their experience.
        let first = offers.iter().position(|offer| offer.can_step).unwrap_or(0);
        let leader = self.sequence(&self.entries[first]);
        let own = leader.filter(|_| self.is_alone);
        let is_fixed = own.is_some_and(|sequence| sequence.answer.is_repeatable);
        let costs = self.models.costs(leader.and_then(Sequence::model), offers.len(), is_fixed);
        let pace = own.map_or(&self.models.shared_pace, |sequence| &sequence.experience.pace);
        let lines: Vec<&Line> = offers.iter().map(|offer| &offer.line).collect();
        let plan = Plan::new(&lines, known, longest, costs, pace);
        let worth = leader.filter(|_| offers[first].can_step).map(|it| plan.worth_of_step(&it.experience.acceptance));
        let gain = worth.unwrap_or(0.0) / pace.rate() / offers.len() as f64;

        let length = plan.length();
        for (index, offer) in offers.iter().enumerate() {
            let wish = self.wish(index, offer, &plan, (offer.line.known == known).then_some(gain));
            self.wishes.extend(self.entries[index].member.sequence.zip(wish));
            drafts.push(self.draft(&self.entries[index], offer, &plan, length));
        }
        let is_weighed = self.entries.iter().any(|entry| matches!(entry.member.demand, Demand::Loop { .. }));
        let drafting = self.entries.iter().map(|entry| entry.drafting).fold(0.0, f64::max);
        is_weighed.then(|| (1.0 + plan.expected_gain(length), costs.pass(length + 1) + drafting))
    }

    fn sequence(&self, entry: &Entry) -> Option<&Sequence> {
        Some(&self.sequences.get(&entry.member.sequence?)?.sequence)
    }

    fn offer(&self, entry: &Entry) -> Offer {
        let (room, usable) = match entry.member.demand {
            Demand::Everything => (usize::MAX, 0),
            Demand::Loop { room, usable } => (room, usable),
            Demand::Prompt { size, .. } => return Offer { room: size.saturating_sub(1), ..Offer::default() },
        };
        let Some(sequence) = self.sequence(entry) else { return Offer { room, ..Offer::default() } };
        let config = &sequence.config;
        let owed =
            if entry.member.demand == Demand::Everything { config.max_tokens } else { config.min_tokens.min(room) };
        // The pass gives one token of its own.
        let left = self.models.lengths.most_remaining(sequence.written()).filter(|_| !sequence.answer.is_repeatable);
        let choice = config.max_tokens.min(room).min(usable).min(left.map_or(LONGEST_CHOICE, |left| left - 1));
        let choice = choice.min(LONGEST_CHOICE);
        let line = sequence.line(&self.models.target, choice.max(owed), owed);

        let is_far_behind = sequence.drafter.as_ref().is_some_and(|drafter| drafter.is_catching_up());
        let reach = reaches_of(&line, 0).take(line.known).last().unwrap_or(1.0);
        let is_wanted = entry.turn.is_none_or(|turn| turn == Turn::Draft)
            && !(entry.has_followed || is_far_behind)
            && (self.is_alone || reach >= WORTH_GOING_ON);
        let can_step = line.is_open
            && (is_wanted || line.known < owed)
            && !(entry.is_stopped || sequence.answer.is_held)
            && uses_model(sequence, self.models);
        Offer { line, room, choice, owed, can_step }
    }

    /// `gain` is what a step would bring, if it is this member's turn for one.
    fn wish(&mut self, index: usize, offer: &Offer, plan: &Plan, gain: Option<f64>) -> Option<Wish> {
        let (entry, models, costs) = (&mut self.entries[index], self.models, &plan.costs);
        let Scheduled { sequence, budget } = self.sequences.get_mut(&entry.member.sequence?)?;
        if sequence.awaits_model && self.is_alone && !entry.is_stopped {
            return Some(Wish::Wait);
        }
        if let Demand::Prompt { unread, .. } = entry.member.demand {
            return read_prompt(sequence, unread, models);
        }
        let (drafter, pace) = (sequence.drafter.as_ref()?, &mut sequence.experience.pace);
        let is_awaited = drafter.is_busy_for_round() || (sequence.answer.is_repeatable && drafter.running.is_some());
        if is_awaited && !entry.is_stopped {
            return Some(Wish::Wait);
        }

        let (backlog, is_owed) = (drafter.backlog(), offer.line.known < offer.owed);
        if !offer.can_step {
            return None;
        }
        if !is_owed {
            let gain = gain?;
            let turn = *entry.turn.get_or_insert_with(|| {
                let written = sequence.state.len() - sequence.answer.prompt;
                let remaining = models.lengths.remaining(written).filter(|_| !sequence.answer.is_repeatable);
                let catching_up = costs.lone_step(backlog.max(1)) - costs.lone_step(1);
                let rounds = remaining.map(|tokens| pace.rounds(tokens));
                let margin = if sequence.answer.is_repeatable { 0.0 } else { MARGIN * costs.step(1) };
                budget.turn(pace, (gain - margin / costs.width as f64).max(0.0), catching_up, rounds)
            });
            match turn {
                Turn::Draft if gain > 0.0 => {}
                _ if models.is_busy(drafter.seat.model) => return None,
                Turn::CatchUp { share } => return Some(Wish::Instalment(share)),
                Turn::Useless if offer.choice > 0 && plan.expected_gain(plan.length()) < 1.0 => {
                    return Budget::allows_probe(pace, costs.lone_step(drafter.probe_size()?)).then_some(Wish::Probe);
                }
                _ => return None,
            }
        }
        if models.is_busy(drafter.seat.model) {
            return Some(Wish::Wait);
        }

        let hinted = plan.hints_to_check(&offer.line, backlog);
        let reach = reaches_of(&offer.line, 0).take(offer.line.known).last().unwrap_or(1.0);
        let follow = drafter.traits.is_remote.then(|| Follow {
            outputs: if is_owed { offer.owed } else { offer.choice } - offer.line.known,
            least_reach: if is_owed { 0.0 } else { plan.prices.least_reach() / reach },
            least_confidence: sequence.config.min_confidence,
        });
        entry.has_followed = follow.is_some() && !is_owed && drafter.is_ready_to_step();
        entry.drafting += costs.step(hinted.len() + backlog.clamp(1, 2));
        Some(Wish::Step(hinted, follow))
    }

    fn draft(&self, entry: &Entry, offer: &Offer, plan: &Plan, common: usize) -> Draft {
        let has_weak_hints = || self.sequence(entry).is_some_and(|it| it.config.retrieval == Retrieval::Longest);
        let length = match entry.member.demand {
            Demand::Prompt { .. } => return Draft::default(),
            Demand::Everything if has_weak_hints() => {
                reaches_of(&offer.line, 0).take_while(|&reach| reach >= PLAUSIBLE).count()
            }
            _ if self.entries.len() == 1 => common.max(offer.owed),
            _ => (common + plan.extension(&offer.line, common)).max(offer.owed),
        };
        let spare = if self.models.target.is_recurrent { plan.spare(length) } else { 0 };
        Draft { spare, candidates: offer.line.candidates.iter().take(length).copied().collect(), padded: common }
    }
}

/// Lets the model keep up with the target in the prompt, if that is cheap or if drafts are owed anyway.
fn read_prompt(sequence: &mut Sequence, unread: usize, models: &Models) -> Option<Wish> {
    let is_used = uses_model(sequence, models);
    let (drafter, answer) = (sequence.drafter.as_ref().filter(|_| is_used)?, &mut sequence.answer);
    let (backlog, pace) = (drafter.backlog(), &sequence.experience.pace);
    let is_owed = sequence.config.min_tokens > 0 || answer.is_repeatable;
    // With compute of its own, it catches up in the background instead.
    answer.is_active |= drafter.traits.own_compute && !is_owed;
    let reads = *answer.reads_prompt.get_or_insert_with(|| {
        let cost = models.costs(Some(drafter.seat.model), 1, false).step(backlog.max(1));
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
    let is_left_out = answer.is_repeatable
        && sequence.config.min_tokens == 0
        && (!Budget::admits(&drafter.traits, models.target.device, answer.prompt)
            || models.clearly_loses(drafter.seat.model));
    !(answer.has_failed || is_left_out)
}
