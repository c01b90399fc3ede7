//! What a draft is worth, in tokens: those it is expected to gain, less those that the same time
//! would bring at the going rate. Taking the most valuable draft in each round gives the most tokens
//! per second in the long run.

use std::ops::Range;

use crate::estimate::{Acceptance, Costs, OUTCOMES, Pace, Prospect};
use crate::reaches;

/// Model steps whose outcomes are followed one by one. Later steps count with their average.
const BRANCHING_STEPS: usize = 2;
/// Model steps that are looked ahead in all: enough to see past a dear batch size to a cheap one.
const HORIZON: usize = 8;

/// The share of a chain's best rate that later rounds are trusted to match. It was chosen by hand in the replay.
/// Above 1, no draft would seem to pay.
const CHAIN_RATE_SHARE: f64 = 0.92;
/// A table of costs is never corrected, so what a draft adds to a pass is taken to be this share dearer, and more for
/// each pass that an answer has fallen behind plain decoding. On `bench/recordings.jsonl` under `cpu-steep`, the worst
/// answer runs at 0.92× without these and at 0.98× with them.
const CAUTION: f64 = 0.1;
const CAUTION_FOR_LOSS: f64 = 0.3;
const MOST_CAUTION: f64 = 2.0;

/// What a pass has room for, in tokens and in time.
#[derive(Clone, Copy)]
pub struct Room {
    /// The longest draft to choose.
    pub longest: usize,
    /// The size of the largest pass, and of the largest that can be filled up with any tokens.
    pub largest: usize,
    pub fillable: usize,
    /// How far the slowest of its answers has fallen behind plain decoding, in plain passes.
    pub loss: f64,
}

/// What time costs, in tokens.
#[derive(Clone)]
pub struct Prices {
    /// A plain pass.
    pub rate: f64,
    /// A verification, by draft length, from 0 to the longest draft allowed.
    verification: Vec<f64>,
    /// The size of its pass, which may be larger than the draft needs.
    sizes: Vec<usize>,
    /// Undoing a refuted draft, by its length.
    rollback: Vec<f64>,
    /// One step of the draft model, and how many of a draft's steps cost that.
    step: f64,
    paid_steps: usize,
    /// Sequences that draft together cannot each stop at a doubtful guess, so for them only averages count.
    branching_steps: usize,
}

/// A draft as it grows.
#[derive(Clone, Copy)]
struct Prefix {
    length: usize,
    /// The chance that all of it is accepted.
    reach: f64,
    /// The expected number of accepted tokens.
    gain: f64,
    /// The value of its best start, and that start's length.
    best: (f64, usize),
}

impl Prices {
    /// The prices of the drafts that there is room for, with a chain of these probabilities on offer, of which the
    /// model has looked at the first `drafted`.
    ///
    /// Time is priced at the going rate, or at the best rate that this chain offers if that is higher: easy
    /// tokens that are left out of one draft are not lost, but come as fast in the next.
    pub fn new(costs: &Costs, pace: &Pace, room: Room, chain: &[f64], drafted: usize) -> Self {
        let step = costs.step(1) * (1.0 - pace.double_steps) + costs.step(2) * pace.double_steps;
        let (mut tokens, mut rate) = (1.0, pace.rate());
        for (reach, size) in reaches(chain.iter().copied()).zip(2..=room.longest + 1) {
            tokens += reach;
            let steps = drafted.min(size - 1).min(costs.paid_steps());
            let time = costs.pass(size) + costs.rollback(size - 1) * (1.0 - reach) + step * steps as f64;
            rate = rate.max(CHAIN_RATE_SHARE * tokens / time);
        }
        let (sizes, verification) = passes(costs, pace, room, rate).into_iter().unzip();
        Self {
            rate,
            verification,
            sizes,
            rollback: (0..=room.longest).map(|length| rate * costs.rollback(length)).collect(),
            step: rate * step,
            paid_steps: costs.paid_steps(),
            branching_steps: if costs.width == 1 { BRANCHING_STEPS } else { 0 },
        }
    }

    /// The size of the pass for a draft of this length.
    pub fn size_for(&self, length: usize) -> usize {
        self.sizes.get(length).copied().unwrap_or(length + 1)
    }

    /// The prices if the pass had to have this size, and took `cost` plain passes.
    pub fn at_size(&self, size: usize, cost: f64) -> Self {
        Self { verification: vec![self.rate * cost; size.min(self.verification.len())], ..self.clone() }
    }

    /// The value of the best draft, less the model's steps for `known`, if the model is asked no more.
    pub fn value_of(&self, known: &[f64], hinted: &[f64]) -> f64 {
        let steps = known.len().min(self.verification.len() - 1).min(self.paid_steps);
        self.extend(self.empty(), known.iter().chain(hinted).copied()).best.0 - self.step * steps as f64
    }

    /// The length of the most valuable prefix of a draft with these probabilities.
    pub fn best_length(&self, probabilities: &[f64]) -> usize {
        self.extend(self.empty(), probabilities.iter().copied()).best.1
    }

    /// What asking the model about the position after `known` is expected to add, its steps paid for.
    /// `hinted` are the probabilities of the hints that follow `known`. Zero means: do not ask.
    pub fn worth_of_asking(&self, acceptance: &Acceptance, known: &[f64], hinted: &[f64]) -> f64 {
        let unknown_hint = (!hinted.is_empty()).then(|| acceptance.unknown_hint());
        let search = Search {
            prices: self,
            hinted,
            unknown_hint,
            on_hints: hinted.iter().take(HORIZON).map(|&hint| Outlook::new(acceptance, Some(hint))).collect(),
            off_hints: Outlook::new(acceptance, unknown_hint),
        };
        let prefix = self.extend(self.empty(), known.iter().copied());
        search.value(prefix, 0, true) - search.value_of_stopping(prefix, 0, true)
    }

    /// What it adds to have a model with this much trust check the hints at these places of a draft, in one
    /// batch that costs as much as this many steps. The search above cannot see this: it pays a step for each.
    ///
    /// The model ends a draft where the answer leaves its source, and lengthens it where it agrees. In replay that is
    /// worth about the price of verifying the hints.
    pub fn worth_of_checking(&self, hinted: Range<usize>, trust: f64, steps: f64) -> f64 {
        trust * (self.verification[hinted.end] - self.verification[hinted.start]) - steps * self.step
    }

    fn empty(&self) -> Prefix {
        Prefix { length: 0, reach: 1.0, gain: 0.0, best: (-self.verification[0], 0) }
    }

    fn has_room(&self, prefix: &Prefix) -> bool {
        prefix.length + 1 < self.verification.len()
    }

    fn extend(&self, mut prefix: Prefix, probabilities: impl IntoIterator<Item = f64>) -> Prefix {
        for (probability, price) in probabilities.into_iter().zip(&self.verification[prefix.length + 1..]) {
            prefix.length += 1;
            prefix.reach *= probability;
            prefix.gain += prefix.reach;
            let value = prefix.gain - price - self.rollback[prefix.length] * (1.0 - prefix.reach);
            if value > prefix.best.0 {
                prefix.best = (value, prefix.length);
            }
        }
        prefix
    }
}

/// The size and the price of the cheapest pass for a draft of each length.
fn passes(costs: &Costs, pace: &Pace, room: Room, rate: f64) -> Vec<(usize, f64)> {
    let needed = 1..=room.longest + 1;
    let Some(timed) = costs.sizes() else {
        return needed.map(|size| (size, rate * costs.optimistic_pass(size))).collect();
    };
    let caution = (CAUTION + CAUTION_FOR_LOSS * room.loss).min(MOST_CAUTION);
    let surcharge = |size| pace.shapes.surcharge(size, costs.change().map(|passes| rate * passes));
    let choices: Vec<_> = timed
        .map(|size| size.min(room.largest))
        .map(|size| (size, rate * (costs.pass(size) + caution * (costs.pass(size) - 1.0)), surcharge(size)))
        .collect();
    let cheapest = |needed: usize| {
        let fitting = choices.iter().filter(|choice| choice.0 >= needed);
        // A size that cannot be filled up to a timed one is taken to cost as much as that.
        let priced = fitting.map(|&(size, steady, more)| match size <= room.fillable {
            true => (size, steady + more),
            false => (needed, steady + surcharge(needed)),
        });
        priced.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((needed, f64::INFINITY))
    };
    needed.map(cheapest).collect()
}

/// What the model may say about one position.
struct Outlook {
    prospects: [Prospect; OUTCOMES],
    average: f64,
}

impl Outlook {
    fn new(acceptance: &Acceptance, hint: Option<f64>) -> Self {
        let prospects = acceptance.prospects(hint);
        Self { average: prospects.iter().map(|prospect| prospect.frequency * prospect.probability).sum(), prospects }
    }
}

/// Looks ahead over further model steps. `steps` counts those taken, and `on_hints` says whether all
/// of them kept the hinted token.
struct Search<'a> {
    prices: &'a Prices,
    hinted: &'a [f64],
    unknown_hint: Option<f64>,
    on_hints: Vec<Outlook>,
    off_hints: Outlook,
}

impl Search<'_> {
    fn value(&self, prefix: Prefix, steps: usize, on_hints: bool) -> f64 {
        let stopping = self.value_of_stopping(prefix, steps, on_hints);
        if steps == HORIZON || !self.prices.has_room(&prefix) {
            return stopping;
        }
        let outlook = self.on_hints.get(steps).filter(|_| on_hints).unwrap_or(&self.off_hints);
        let after = |probability, on_hints| self.value(self.prices.extend(prefix, [probability]), steps + 1, on_hints);
        let going_on = if steps < self.prices.branching_steps {
            outlook.prospects.iter().map(|it| it.frequency * after(it.probability, on_hints && it.keeps_hint)).sum()
        } else {
            after(outlook.average, false)
        };
        stopping.max(going_on - if prefix.length < self.prices.paid_steps { self.prices.step } else { 0.0 })
    }

    /// The value if the rest of the draft is left to the hints.
    fn value_of_stopping(&self, prefix: Prefix, steps: usize, on_hints: bool) -> f64 {
        let prefix = match self.hinted.get(steps..).filter(|_| on_hints) {
            Some(hinted) => self.prices.extend(prefix, hinted.iter().copied()),
            None => self.prices.extend(prefix, self.unknown_hint.into_iter().cycle().take(3)),
        };
        prefix.best.0
    }
}
