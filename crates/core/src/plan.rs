//! Lays out the best draft that the sources know of, and decides what to do with it.

use crate::control::{Controller, LONGEST_CHOICE, Prices, reaches};
use crate::model::{Drafter, Step};
use crate::sources::Sources;
use crate::{Candidate, Config, Demand, Retrieval, Source, Target, Token};

/// Without a cost to weigh, hints are offered as far as they have this chance of being reached.
const PLAUSIBLE: f64 = 0.08;
/// The model runs ahead as far as the path has this chance of being reached.
const WORTH_RUNNING_AHEAD: f64 = 0.1;
/// The most hints that one model step checks. With its own guess, that is all the outputs of a native context.
const MOST_CHECKED_HINTS: usize = 15;

/// What a plan is made from.
pub struct Knowledge<'a> {
    pub config: &'a Config,
    pub target: &'a Target,
    pub sources: &'a Sources,
    pub controller: &'a Controller,
    pub drafter: Option<&'a Drafter>,
}

/// The longest draft on offer: the model's path, then a tail of hints.
pub struct Plan {
    line: Vec<Candidate>,
    /// How many candidates the model has looked at.
    known: usize,
    /// Whether the model could look at the next one.
    is_open: bool,
    /// The length that is owed, as far as there are candidates.
    owed: usize,
    /// Absent where no loop is asking.
    prices: Option<Prices>,
    /// Whether hints of any weakness are in the line.
    has_filler: bool,
}

impl Knowledge<'_> {
    pub fn plan(&self, demand: Demand) -> Plan {
        let Config { min_tokens, max_tokens, retrieval, .. } = *self.config;
        let (owed, longest, choice) = match demand {
            Demand::Everything => (max_tokens, max_tokens, None),
            Demand::Loop { room, usable } => {
                let choice = max_tokens.min(room).min(usable).min(LONGEST_CHOICE);
                let owed = min_tokens.min(room);
                (owed, choice.max(owed), Some(choice))
            }
        };
        let (line, known, is_open) = self.line(longest);
        let prices = choice.map(|choice| self.controller.prices(choice, &line, known));
        Plan { line, known, is_open, owed, prices, has_filler: retrieval == Retrieval::Longest }
    }

    /// Whether the model should extend its path while the target verifies `unjudged` tokens.
    pub fn should_run_ahead(&self, unjudged: usize) -> bool {
        let (line, known, is_open) = self.line(unjudged + 1 + self.config.max_tokens);
        is_open && reaches(&line[..known]).all(|reach| reach >= WORTH_RUNNING_AHEAD)
    }

    /// Up to `longest` candidates, how many of them are the model's path, and whether it can grow.
    fn line(&self, longest: usize) -> (Vec<Candidate>, usize, bool) {
        let acceptance = &self.controller.acceptance;
        let mut line = Vec::with_capacity(longest);
        let mut cursor = self.sources.cursor();
        for &Step { token, guess } in self.drafter.iter().flat_map(|drafter| &drafter.path).take(longest) {
            let best = acceptance.best(&self.sources.hints(&cursor), guess);
            let is_doubted = best.source == Source::Model && guess.confidence < self.config.min_confidence;
            if is_doubted || !self.target.can_verify(token) {
                let known = line.len();
                return (line, known, false);
            }
            // What was learned since the step may favour the other token, but the path rests on this one.
            let probability =
                if best.token == token { best.probability } else { best.probability.min(1.0 - best.probability) };
            line.push(Candidate { token, probability, ..best });
            cursor = self.sources.advance(cursor, token);
        }

        let known = line.len();
        while line.len() < longest {
            let hint = acceptance.best_hint(&self.sources.hints(&cursor));
            let Some(hint) = hint.filter(|hint| self.target.can_verify(hint.token)) else { break };
            line.push(hint);
            cursor = self.sources.advance(cursor, hint.token);
        }
        (line, known, known < longest && self.drafter.is_some_and(Drafter::can_step))
    }
}

impl Plan {
    /// Whether the model has to take another step, whatever it costs.
    pub fn owes_step(&self) -> bool {
        self.is_open && self.known < self.owed
    }

    /// What another model step is expected to add, in tokens, if the model has no backlog.
    pub fn worth_of_step(&self, controller: &Controller) -> f64 {
        let Some(prices) = self.prices.as_ref().filter(|_| self.is_open) else { return 0.0 };
        let probabilities = self.probabilities();
        let (known, hinted) = probabilities.split_at(self.known);
        let asking = prices.worth_of_asking(&controller.acceptance, known, hinted);
        let unchecked = self.known..prices.best_length(&probabilities);
        if unchecked.is_empty() {
            return asking;
        }
        let surest = probabilities[unchecked.clone()].iter().copied().fold(0.0, f64::max);
        let steps = controller.drafting_cost(unchecked.len().min(MOST_CHECKED_HINTS + 1)) / controller.drafting_cost(1);
        asking.max(prices.worth_of_checking(unchecked, controller.acceptance.trust.against(surest), steps))
    }

    /// The hints that the next step should check in the same batch: each that holds saves a step.
    pub fn hints_to_check(&self, controller: &Controller, backlog: usize) -> Vec<Token> {
        let tail = &self.line[self.known..];
        let (mut saved, mut best) = (0.0, (-controller.drafting_cost(backlog.max(1)), 0));
        for (reach, count) in reaches(tail).zip(1..=MOST_CHECKED_HINTS.min(tail.len().saturating_sub(1))) {
            saved += reach * controller.drafting_cost(1);
            let value = saved - controller.drafting_cost(backlog.max(1) + count);
            if value > best.0 {
                best = (value, count);
            }
        }
        tail[..best.1].iter().map(|candidate| candidate.token).collect()
    }

    /// The draft to offer if no more is asked of the model.
    pub fn draft(&self) -> &[Candidate] {
        let length = match &self.prices {
            Some(prices) => prices.best_length(&self.probabilities()).max(self.owed),
            None if self.has_filler => reaches(&self.line).take_while(|&reach| reach >= PLAUSIBLE).count(),
            None => self.owed,
        };
        &self.line[..length.min(self.line.len())]
    }

    fn probabilities(&self) -> Vec<f64> {
        self.line.iter().map(|candidate| candidate.probability).collect()
    }
}
