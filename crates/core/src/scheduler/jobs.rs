//! Turns what the sequences want of their draft models into jobs.

use std::collections::BTreeMap;

use super::member::{Scheduled, Sequences};
use super::plan::reaches_of;
use crate::estimate::STEADY_STEP;
use crate::models::Models;
use crate::sequence::Sequence;
use crate::{Job, ModelId, SequenceId, Token};

/// The model runs ahead, or goes on beside other sequences, as far as its path has this chance of being reached.
/// It is set by hand: from 0.05 to 0.2, the mean speed in the replay stays the same.
pub const WORTH_GOING_ON: f64 = 0.1;

pub enum Wish {
    /// Up to so many real tokens.
    Read(usize),
    /// With these hints to check, and the size that its batches should keep.
    Step(Vec<Token>, Option<usize>),
    /// This share of a long backlog.
    Instalment(f64),
    Probe,
    /// For a job that is out, or for the model to be loaded.
    Wait,
}

/// Gathers the wishes for each idle model into one job. Those that do not fit in come again.
pub fn start(wishes: Vec<(SequenceId, Wish)>, sequences: &mut Sequences, models: &Models) -> Vec<(ModelId, Job)> {
    let mut jobs: BTreeMap<ModelId, Job> = BTreeMap::new();
    for (id, wish) in wishes {
        let Some(Scheduled { sequence, .. }) = sequences.get_mut(&id) else { continue };
        let Some(drafter) = sequence.drafter.as_mut().filter(|it| !models.is_busy(it.model_slot.model)) else {
            continue;
        };
        let fits = match jobs.get(&drafter.model_slot.model) {
            Some(Job::Evaluate(others)) => {
                !drafter.must_shift() && others.iter().all(|it| it.slot != drafter.model_slot.slot)
            }
            other => other.is_none(),
        };
        let job = match wish {
            _ if !fits => continue,
            Wish::Wait => continue,
            Wish::Read(count) => drafter.catch_up(count),
            Wish::Step(hinted, batch_size) => drafter.step(hinted, batch_size),
            Wish::Instalment(share) => drafter.pay_instalment(share),
            Wish::Probe => drafter.probe(sequence.recent.len()),
        };
        match (jobs.get_mut(&drafter.model_slot.model), job) {
            (Some(Job::Evaluate(others)), Job::Evaluate(own)) => others.extend(own),
            (_, job) => drop(jobs.insert(drafter.model_slot.model, job)),
        }
    }
    jobs.into_iter().collect()
}

/// Lets idle models with compute of their own run ahead while the target verifies.
pub fn work_ahead(sequences: &mut Sequences, models: &Models) -> Vec<(ModelId, Job)> {
    let wish = |sequence: &Sequence| {
        let drafter =
            sequence.drafter.as_ref().filter(|it| it.traits.own_compute && !models.is_busy(it.model_slot.model))?;
        let answer = &sequence.answer;
        if !answer.is_active || answer.is_held || answer.is_repeatable || answer.has_failed {
            return None;
        }
        let chain = sequence.chain(
            &models.target,
            sequence.unjudged.len() + 1 + sequence.config.max_tokens,
            0,
            sequence.config.min_confidence,
        );
        let is_worth_it = chain.is_open && reaches_of(&chain, 0).take(chain.known).all(|reach| reach >= WORTH_GOING_ON);
        // A round waits for a step but not for a catch-up, so only the former has to be short.
        let is_far_behind = drafter.backlog() > sequence.config.max_tokens + 2;
        let costs = models.costs(sequence.table.as_deref(), sequence.model(), 1, false);
        let batch_size = costs.is_step_split(drafter.backlog()).then_some(STEADY_STEP);
        is_worth_it.then(|| if is_far_behind { Wish::Read(usize::MAX) } else { Wish::Step(Vec::new(), batch_size) })
    };
    let wishes = sequences.iter().filter_map(|(&id, scheduled)| Some((id, wish(&scheduled.sequence)?))).collect();
    start(wishes, sequences, models)
}
