//! Learns how often the target accepts a token, by source and strength.
//!
//! Every real token is a lesson, drafted or not, so a source that is not being offered is still being
//! judged. The starting values come from `cargo run -p foretoken-replay -- fit`. The biases of retrieval and
//! of a lone guess are a little below the fit, which in replay keeps the worst answers from losing time.

use super::logistic::{Logistic, logit};
use super::trust::{LUCK, Trust};
use crate::sources::{EVIDENCE, Hints};
use crate::{Candidate, Guess, Source, Token};

/// The chance that a position without any hint is treated as having.
const NO_HINT: f64 = 0.02;
/// Upper bounds of the classes of hint probability, but for the last class.
const HINT_CLASSES: [f64; 4] = [0.15, 0.4, 0.8, 0.95];
/// Upper bounds of the classes of model confidence, but for the last class.
const CONFIDENCE_CLASSES: [f64; 2] = [0.5, 0.85];
/// A typical confidence of each class.
const CONFIDENCES: [f64; 3] = [0.28, 0.67, 0.97];
/// A guess differs from the hint or agrees with it, in each class of confidence.
pub const OUTCOMES: usize = 2 * CONFIDENCES.len();
/// The weight of the latest guess in the frequencies of outcomes.
const OUTCOME_RATE: f64 = 0.05;
/// How far a guess moves the mood, and the share of the mood that each real token takes away.
const MOOD_RATE: f64 = 0.15;
const MOOD_FADING: f64 = 0.03;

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
    /// How often each outcome follows a hint of each class, and last, no hint: with retrieval off, that
    /// takes in the easy positions too.
    outcomes: [[f64; OUTCOMES]; HINT_CLASSES.len() + 2],
    /// How much likelier than usual each class of confidence is just now, as logarithms. Hard and easy
    /// stretches of text are too short for the frequencies to follow.
    mood: [f64; CONFIDENCES.len()],
    pub(crate) trust: Trust,
}

impl Default for Acceptance {
    fn default() -> Self {
        Self {
            hinted: [
                Logistic::new(-0.05, [0.81, -3.68, -2.18, 1.02, 0.66]),
                // Recordings have no predicted output, so these are estimates.
                Logistic::new(-0.3, [0.9, -1.0, 0.5, -0.5, 0.6]),
            ],
            agreed: Logistic::new(0.71, [0.94, 0.17]),
            guess_over_hint: Logistic::new(-0.12, [1.09, -0.11]),
            hint_over_guess: Logistic::new(-2.76, [-0.3, 0.72]),
            outcomes: [
                [0.34, 0.28, 0.34, 0.01, 0.01, 0.02],
                [0.29, 0.25, 0.24, 0.02, 0.04, 0.16],
                [0.12, 0.10, 0.11, 0.04, 0.12, 0.51],
                [0.04, 0.04, 0.04, 0.03, 0.11, 0.74],
                [0.003, 0.012, 0.005, 0.01, 0.07, 0.9],
                [0.25, 0.28, 0.47, 0.0, 0.0, 0.0],
            ],
            mood: [0.0; CONFIDENCES.len()],
            trust: Trust::default(),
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
        let frequencies = self.frequencies(hint);
        std::array::from_fn(|outcome| {
            let agrees = hint.is_some() && outcome >= CONFIDENCES.len();
            let (probability, keeps_hint) = self.weigh(CONFIDENCES[outcome % CONFIDENCES.len()], hint, agrees);
            Prospect { frequency: frequencies[outcome], probability, keeps_hint }
        })
    }

    /// Learns from the real token at a position with these hints.
    pub fn observe_hints(&mut self, hints: &Hints, actual: Token) {
        self.mood.iter_mut().for_each(|mood| *mood *= 1.0 - MOOD_FADING);
        for (hint, odds) in hints.iter().zip(&mut self.hinted) {
            if let Some(hint) = hint {
                odds.observe(hint.evidence, hint.token == actual);
            }
        }
    }

    /// Learns from the real token at a position that the model guessed.
    pub fn observe_guess(&mut self, hints: &Hints, guess: Guess, actual: Token) {
        let hint = self.best_hint(hints);
        let hinted = hint.map(|hint| hint.probability);
        let strength = hinted.unwrap_or(NO_HINT);
        let features = [logit(guess.strength), logit(strength)];
        let agrees = hint.is_some_and(|hint| hint.token == guess.token);
        let is_right = guess.token == actual;
        if hint.is_some_and(|hint| hint.token == actual) {
            self.trust.observe_right_hint(strength, agrees);
        }
        if agrees {
            self.agreed.observe(features, is_right);
        } else {
            // A model that is always unsure is planned with as its class's typical member, so it is held to that.
            let promised = self.guess_over_hint.probability([logit(guess.strength.max(CONFIDENCES[0])), features[1]]);
            self.trust.observe_own_guess(promised, is_right);
            if self.trust.against(strength) > 0.5 {
                self.guess_over_hint.observe(features, is_right);
            }
            if let Some(hint) = hint {
                self.hint_over_guess.observe(features, hint.token == actual);
            }
        }

        let seen = usize::from(agrees) * CONFIDENCES.len() + Self::confidence_class(guess);
        for (outcome, frequency) in self.frequencies(hinted).into_iter().enumerate() {
            self.mood[outcome % CONFIDENCES.len()] += MOOD_RATE * (f64::from(outcome == seen) - frequency);
        }
        for (outcome, frequency) in self.outcomes[hint_class(hinted)].iter_mut().enumerate() {
            *frequency += OUTCOME_RATE * (f64::from(outcome == seen) - *frequency);
        }
    }

    pub fn confidence_class(guess: Guess) -> usize {
        class(&CONFIDENCE_CLASSES, guess.strength)
    }

    /// Every learned number, in the order of the starting values.
    pub fn coefficients(&self) -> Vec<Vec<f64>> {
        let hinted = self.hinted.iter().map(Logistic::coefficients);
        let combined = [&self.agreed, &self.guess_over_hint, &self.hint_over_guess].map(Logistic::coefficients);
        hinted.chain(combined).chain(self.outcomes.map(Vec::from)).collect()
    }

    fn frequencies(&self, hint: Option<f64>) -> [f64; OUTCOMES] {
        let (usual, factors) = (self.outcomes[hint_class(hint)], self.mood.map(f64::exp));
        let weights: [f64; OUTCOMES] = std::array::from_fn(|outcome| usual[outcome] * factors[outcome % factors.len()]);
        let total: f64 = weights.iter().sum();
        weights.map(|weight| weight / total)
    }

    /// The better token's probability, and whether that token is the hinted one.
    fn weigh(&self, confidence: f64, hint: Option<f64>, agrees: bool) -> (f64, bool) {
        let features = [logit(confidence), logit(hint.unwrap_or(NO_HINT))];
        let trust = self.trust.against(hint.unwrap_or(NO_HINT));
        let blend =
            |odds: &Logistic<2>, without_model: f64| trust * odds.probability(features) + (1.0 - trust) * without_model;
        if agrees {
            return (blend(&self.agreed, hint.unwrap_or(NO_HINT)), true);
        }
        let guessed = blend(&self.guess_over_hint, LUCK);
        let hinted = hint.map_or(0.0, |alone| blend(&self.hint_over_guess, alone));
        (guessed.max(hinted), hinted > guessed)
    }
}

fn hint_class(probability: Option<f64>) -> usize {
    probability.map_or(HINT_CLASSES.len() + 1, |probability| class(&HINT_CLASSES, probability))
}

fn class(bounds: &[f64], value: f64) -> usize {
    bounds.partition_point(|&bound| bound <= value)
}
