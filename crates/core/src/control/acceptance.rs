//! Learns how often the target accepts a token, by source and strength.
//!
//! Every real token is a lesson, drafted or not, so a source that is not being offered is still being
//! judged. The starting values come from `cargo run -p foretoken-replay -- fit`.

use super::logistic::{Logistic, logit};
use crate::sources::{EVIDENCE, Hints};
use crate::{Candidate, Guess, Source, Token};

/// The chance that a position without any hint is treated as having.
const NO_HINT: f64 = 0.02;
/// Upper bounds of the classes of hint probability, but for the last class.
const HINT_CLASSES: [f64; 3] = [0.15, 0.4, 0.8];
/// Upper bounds of the classes of model confidence, but for the last class.
const CONFIDENCE_CLASSES: [f64; 2] = [0.5, 0.85];
/// A typical confidence of each class.
const CONFIDENCES: [f64; 3] = [0.28, 0.67, 0.97];
/// A guess differs from the hint or agrees with it, in each class of confidence.
pub const OUTCOMES: usize = 2 * CONFIDENCES.len();
/// The weight of the latest guess in the frequencies of outcomes.
const OUTCOME_RATE: f64 = 0.05;

/// One thing that the model may say about a position that it has not seen yet.
#[derive(Clone, Copy, Debug)]
pub struct Prospect {
    pub frequency: f64,
    /// The chance that the best token is then accepted.
    pub probability: f64,
    /// Whether that token is the hinted one, so that the hints after it still hold.
    pub keeps_hint: bool,
}

#[derive(Clone, Debug)]
pub struct Acceptance {
    /// Retrieval and the predicted output, on their own evidence.
    hinted: [Logistic<EVIDENCE>; 2],
    /// These three take the model's confidence and the best hint's probability, as logits.
    agreed: Logistic<2>,
    guess_over_hint: Logistic<2>,
    hint_over_guess: Logistic<2>,
    /// How often each outcome follows a hint of each class.
    outcomes: [[f64; OUTCOMES]; HINT_CLASSES.len() + 1],
}

impl Default for Acceptance {
    fn default() -> Self {
        Self {
            hinted: [
                Logistic::new(-0.7, [1.0, -2.0, -0.5, 0.5, 0.6]),
                Logistic::new(-0.3, [0.9, -1.0, 0.5, -0.5, 0.6]),
            ],
            agreed: Logistic::new(1.0, [0.7, 0.3]),
            guess_over_hint: Logistic::new(-0.3, [0.7, -0.2]),
            hint_over_guess: Logistic::new(-1.5, [-0.5, 0.7]),
            outcomes: [
                [0.45, 0.27, 0.24, 0.02, 0.01, 0.01],
                [0.33, 0.2, 0.17, 0.07, 0.09, 0.14],
                [0.15, 0.1, 0.1, 0.07, 0.15, 0.43],
                [0.03, 0.02, 0.02, 0.03, 0.1, 0.8],
            ],
        }
    }
}

impl Acceptance {
    /// The likeliest hint, judged without the model.
    pub fn best_hint(&self, hints: &Hints) -> Option<Candidate> {
        let rated = hints.iter().zip(&self.hinted).filter_map(|(hint, odds)| {
            hint.map(|hint| Candidate {
                token: hint.token,
                source: hint.source,
                probability: odds.probability(hint.evidence),
            })
        });
        rated.max_by(|a, b| a.probability.total_cmp(&b.probability))
    }

    /// The likelier of the model's guess and the best hint, each judged in the light of the other.
    pub fn best(&self, hints: &Hints, guess: Guess) -> Candidate {
        let hint = self.best_hint(hints);
        let agrees = hint.is_some_and(|hint| hint.token == guess.token);
        let (probability, keeps_hint) = self.weigh(guess.strength, hint.map(|hint| hint.probability), agrees);
        match hint {
            Some(hint) if keeps_hint => Candidate { probability, ..hint },
            _ => Candidate { token: guess.token, source: Source::Model, probability },
        }
    }

    /// What asking the model may bring at a position whose best hint has this probability.
    pub fn prospects(&self, hint: Option<f64>) -> [Prospect; OUTCOMES] {
        let frequencies = self.outcomes[class(&HINT_CLASSES, hint.unwrap_or(NO_HINT))];
        std::array::from_fn(|outcome| {
            let agrees = hint.is_some() && outcome >= CONFIDENCES.len();
            let (probability, keeps_hint) = self.weigh(CONFIDENCES[outcome % CONFIDENCES.len()], hint, agrees);
            Prospect { frequency: frequencies[outcome], probability, keeps_hint }
        })
    }

    /// Learns from the real token at a position with these hints.
    pub fn observe_hints(&mut self, hints: &Hints, actual: Token) {
        for (hint, odds) in hints.iter().zip(&mut self.hinted) {
            if let Some(hint) = hint {
                odds.observe(hint.evidence, hint.token == actual);
            }
        }
    }

    /// Learns from the real token at a position that the model guessed.
    pub fn observe_guess(&mut self, hints: &Hints, guess: Guess, actual: Token) {
        let hint = self.best_hint(hints);
        let strength = hint.map_or(NO_HINT, |hint| hint.probability);
        let features = [logit(guess.strength), logit(strength)];
        let agrees = hint.is_some_and(|hint| hint.token == guess.token);
        if agrees {
            self.agreed.observe(features, guess.token == actual);
        } else {
            self.guess_over_hint.observe(features, guess.token == actual);
            if let Some(hint) = hint {
                self.hint_over_guess.observe(features, hint.token == actual);
            }
        }

        let seen = usize::from(agrees) * CONFIDENCES.len() + class(&CONFIDENCE_CLASSES, guess.strength);
        for (outcome, frequency) in self.outcomes[class(&HINT_CLASSES, strength)].iter_mut().enumerate() {
            *frequency += OUTCOME_RATE * (f64::from(outcome == seen) - *frequency);
        }
    }

    /// Every learned number, in the order of the starting values.
    pub fn coefficients(&self) -> Vec<Vec<f64>> {
        let hinted = self.hinted.iter().map(Logistic::coefficients);
        let combined = [&self.agreed, &self.guess_over_hint, &self.hint_over_guess].map(Logistic::coefficients);
        hinted.chain(combined).chain(self.outcomes.map(Vec::from)).collect()
    }

    /// The better token's probability, and whether that token is the hinted one.
    fn weigh(&self, confidence: f64, hint: Option<f64>, agrees: bool) -> (f64, bool) {
        let features = [logit(confidence), logit(hint.unwrap_or(NO_HINT))];
        if agrees {
            return (self.agreed.probability(features), true);
        }
        let guessed = self.guess_over_hint.probability(features);
        let hinted = hint.map_or(0.0, |_| self.hint_over_guess.probability(features));
        (guessed.max(hinted), hinted > guessed)
    }
}

fn class(bounds: &[f64], value: f64) -> usize {
    bounds.partition_point(|&bound| bound <= value)
}
