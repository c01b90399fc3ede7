//! Weighs the chains of sequences that share a batch. They all get drafts of one length, so they count as one chain
//! with their mean chances. A single sequence is the simplest case.

use super::value::{Prices, Room};
use crate::estimate::{Acceptance, Costs, LONGEST_CHOICE, Pace};
use crate::sequence::Chain;
use crate::{Token, reaches};

/// The most hints that one step of the model checks for a sequence, and for all together.
const MOST_CHECKED_HINTS: usize = 15;
const MOST_OUTPUTS: usize = 32;

pub struct Plan<'a> {
    pub costs: Costs<'a>,
    pub prices: Prices,
    room: Room,
    probabilities: Vec<f64>,
    /// How far the model has looked at all of the chains that it can go on with.
    known: usize,
}

impl<'a> Plan<'a> {
    pub fn new(chains: &[&Chain], known: usize, room: Room, costs: Costs<'a>, pace: &Pace) -> Self {
        let mut sums: Vec<f64> = Vec::new();
        for chain in chains {
            sums.resize(sums.len().max(chain.candidates.len().min(room.longest)), 0.0);
            sums.iter_mut().zip(reaches_of(chain, 0)).for_each(|(sum, reach)| *sum += reach);
        }
        let before = std::iter::once(chains.len() as f64).chain(sums.iter().copied());
        let probabilities: Vec<f64> = sums.iter().zip(before).map(|(sum, before)| sum / before.max(1e-300)).collect();
        let known = known.min(probabilities.len());
        Self { prices: Prices::new(&costs, pace, room, &probabilities, known), costs, room, probabilities, known }
    }

    /// The length of the drafts if no more is asked of the model.
    pub fn length(&self) -> usize {
        self.prices.best_length(&self.probabilities)
    }

    /// The mean number of accepted tokens, in drafts of this length.
    pub fn expected_gain(&self, length: usize) -> f64 {
        reaches(self.probabilities.iter().copied()).take(length).sum()
    }

    /// What another model step is expected to add for each sequence, in tokens, if the model has no backlog.
    pub fn worth_of_step(&self, acceptance: &Acceptance) -> f64 {
        let (known, hinted) = self.probabilities.split_at(self.known);
        let asking = self.prices.worth_of_asking(acceptance, known, hinted);
        let unchecked = self.known..self.length();
        if unchecked.is_empty() || !self.costs.can_check_hints() {
            return asking;
        }
        let surest = self.probabilities[unchecked.clone()].iter().copied().fold(0.0, f64::max);
        let steps = self.costs.step(unchecked.len().min(MOST_CHECKED_HINTS + 1)) / self.costs.step(1);
        asking.max(self.prices.worth_of_checking(unchecked, acceptance.trust.against(surest), steps))
    }

    /// The value that this round would have had at each size of a pass, where a change of size is dear.
    /// `model` is given if that could have gone on, with the confidence below which its guess ends a draft.
    pub fn values_by_size(&self, model: Option<(&Acceptance, f64)>) -> Vec<(usize, f64)> {
        let (known, hinted) = self.probabilities.split_at(self.known);
        let [first, second] = self.costs.change();
        let value = |size: usize| {
            let prices = self.prices.at_size(size, self.costs.pass(size));
            let asking = model.map_or(0.0, |(acceptance, _)| prices.worth_of_asking(acceptance, known, hinted));
            // Without padding, too short a draft changes the size.
            let falling_short = match model {
                _ if size <= self.room.fillable.max(self.probabilities.len() + 1) => 0.0,
                Some((acceptance, least)) if asking > 0.0 => acceptance.share_of_guesses_below(least),
                _ => 1.0,
            };
            (size, prices.value_of(known, hinted) + asking - falling_short * prices.rate * (2.0 * first + second))
        };
        let sizes = self.costs.sizes().filter(|_| first + second > 0.0).into_iter().flatten();
        sizes.map(|size| value(size.min(self.room.largest))).collect()
    }

    /// The hints that the next step should check in the same batch: each that holds saves a step.
    pub fn hints_to_check(&self, chain: &Chain, backlog: usize) -> Vec<Token> {
        if !self.costs.can_check_hints() {
            return Vec::new();
        }
        let (tail, size) = (&chain.candidates[chain.known..], backlog.max(1));
        let most = MOST_CHECKED_HINTS.min(MOST_OUTPUTS / self.costs.width).min(tail.len().saturating_sub(1));
        let (mut saved, mut best) = (0.0, (-self.costs.step(size), 0));
        for (reach, count) in reaches_of(chain, chain.known).zip(1..=most) {
            saved += reach * self.costs.step(1);
            let value = saved - self.costs.step(size + count);
            if value > best.0 {
                best = (value, count);
            }
        }
        tail[..best.1].iter().map(|candidate| candidate.token).collect()
    }

    /// How many more tokens a pass with drafts of this length could take for half of what a pass of their own costs.
    pub fn spare(&self, length: usize) -> usize {
        let most = self.costs.pass(length + 1) + 0.5;
        (1..=LONGEST_CHOICE).take_while(|added| self.costs.pass(length + 1 + added) <= most).count()
    }

    /// How many tokens of one chain beyond the common `length` pay for a batch of their own.
    pub fn extension(&self, chain: &Chain, length: usize) -> usize {
        let (mut gain, mut best) = (0.0, (0.0, 0));
        for (reach, count) in reaches_of(chain, 0).skip(length).zip(1..) {
            gain += reach / self.costs.width as f64;
            let value = gain - self.prices.rate * self.costs.lone_pass(count);
            if value > best.0 {
                best = (value, count);
            }
        }
        best.1
    }
}

/// The chance that each candidate from `start` on is accepted, if those before `start` are.
pub fn reaches_of(chain: &Chain, start: usize) -> impl Iterator<Item = f64> {
    reaches(chain.candidates[start..].iter().map(|candidate| candidate.probability))
}
