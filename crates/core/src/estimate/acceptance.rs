//! Learns how often the target accepts a token, by source and strength.
//!
//! It learns from every real token, drafted or not, so a proposer whose hints are not being offered is still being
//! judged. The starting values come from `foretoken-replay fit`. The bias of a lone guess is a little below the
//! fit, which in replay keeps the worst answers from losing time.

use super::logistic::{Logistic, logit};
use super::trust::{LUCK, Trust};
use crate::proposer::draft_model::{self, Guess};
use crate::proposer::{Hints, KINDS};
use crate::{Candidate, Token};

// These were chosen by hand in the replay. Halving or doubling a rate or a chance moves its mean speed by 0.3% at most.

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
/// The most that is assumed of a hint that follows an unknown guess. Below that, it follows how often hints were right
/// lately. With a fixed 0.7, a model that does not pay costs short requests up to 17% in the replay.
const UNKNOWN_HINT: f64 = 0.7;
const UNKNOWN_HINT_FACTOR: f64 = 1.5;
const FIRST_HINT_ACCURACY: f64 = 0.4;
const HINT_ACCURACY_RATE: f64 = 0.02;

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
    /// Each kind of proposer, on its own evidence.
    hinted: [Logistic<5>; KINDS.len()],
    /// A hint among others: its own log-odds, and the strengths of those that agree and of the best that does not.
    among_others: Logistic<3>,
    /// These three take the model's confidence and the best hint's probability, as logits.
    agreed: Logistic<2>,
    guess_over_hint: Logistic<2>,
    hint_over_guess: Logistic<2>,
    /// How often each outcome follows a hint of each class, and last, no hint: with retrieval off, that
    /// takes in the easy positions too.
    outcomes: [[f64; OUTCOMES]; HINT_CLASSES.len() + 2],
    /// How often any hint was right lately.
    hint_accuracy: f64,
    pub(crate) trust: Trust,
}

impl Default for Acceptance {
    fn default() -> Self {
        Self {
            hinted: KINDS.map(|kind| Logistic::new(kind.prior.0, kind.prior.1)),
            among_others: Logistic::new(0.15, [0.93, 1.9, -1.2]),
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
            hint_accuracy: FIRST_HINT_ACCURACY,
            trust: Trust::default(),
        }
    }
}

impl Acceptance {
    /// The likeliest hint, judged without the model.
    pub fn best_hint(&self, hints: &Hints) -> Option<Candidate> {
        let alone = self.rate_alone(hints);
        let rated = alone.iter().map(|hint| match features_among(hint, &alone) {
            Some(features) => Candidate { probability: self.among_others.probability(features), ..*hint },
            None => *hint,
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
            _ => Candidate { token: guess.token, source: draft_model::NAME, probability },
        }
    }

    /// The probability to assume for hints that are not known yet.
    pub fn unknown_hint(&self) -> f64 {
        (UNKNOWN_HINT_FACTOR * self.hint_accuracy).min(UNKNOWN_HINT)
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

    /// About how many of the model's guesses have less than this confidence.
    pub fn share_of_guesses_below(&self, confidence: f64) -> f64 {
        let outcomes = self.frequencies(None).into_iter().zip(CONFIDENCES.iter().cycle());
        outcomes.filter(|&(_, &typical)| typical < confidence).map(|(frequency, _)| frequency).sum()
    }

    /// Learns from the real token at a position with these hints.
    pub fn observe_hints(&mut self, hints: &Hints, actual: Token) {
        let alone = self.rate_alone(hints);
        for (hint, odds) in hints.iter().zip(&mut self.hinted) {
            if let Some(hint) = hint {
                odds.observe(hint.evidence, hint.token == actual);
            }
        }
        self.hint_accuracy +=
            HINT_ACCURACY_RATE * (f64::from(alone.iter().any(|it| it.token == actual)) - self.hint_accuracy);
        for hint in &alone {
            if let Some(features) = features_among(hint, &alone) {
                self.among_others.observe(features, hint.token == actual);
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
            // Plans count on a confidence of 0.28 for any guess below 0.5. So a guess of 0.01 is judged as one of 0.28.
            // Otherwise a useless model that knows it would never lose our trust.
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
        for (outcome, frequency) in self.outcomes[hint_class(hinted)].iter_mut().enumerate() {
            *frequency += OUTCOME_RATE * (f64::from(outcome == seen) - *frequency);
        }
    }

    pub fn confidence_class(guess: Guess) -> usize {
        class(&CONFIDENCE_CLASSES, guess.strength)
    }

    /// Every learned number, in the order of the starting values.
    pub fn coefficients(&self) -> Vec<Vec<f64>> {
        let hinted = self.hinted.iter().map(Logistic::coefficients).chain([self.among_others.coefficients()]);
        let combined = [&self.agreed, &self.guess_over_hint, &self.hint_over_guess].map(Logistic::coefficients);
        hinted.chain(combined).chain(self.outcomes.map(Vec::from)).collect()
    }

    fn rate_alone(&self, hints: &Hints) -> Vec<Candidate> {
        let rate = |kind: usize| {
            let (hint, source) = (hints[kind]?, KINDS[kind].name);
            Some(Candidate { token: hint.token, source, probability: self.hinted[kind].probability(hint.evidence) })
        };
        (0..KINDS.len()).filter_map(rate).collect()
    }

    fn frequencies(&self, hint: Option<f64>) -> [f64; OUTCOMES] {
        self.outcomes[hint_class(hint)]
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

/// None for a hint that has no others beside it.
fn features_among(hint: &Candidate, all: &[Candidate]) -> Option<[f64; 3]> {
    let others = all.iter().filter(|other| other.source != hint.source);
    let strength = |other: &Candidate| -(1.0 - other.probability.min(0.95)).ln();
    let support = others.clone().filter(|other| other.token == hint.token).map(strength).sum::<f64>().min(3.0);
    let rival = others.filter(|other| other.token != hint.token).map(strength).fold(0.0, f64::max);
    (all.len() > 1).then(|| [logit(hint.probability), support, rival])
}

fn hint_class(probability: Option<f64>) -> usize {
    probability.map_or(HINT_CLASSES.len() + 1, |probability| class(&HINT_CLASSES, probability))
}

fn class(bounds: &[f64], value: f64) -> usize {
    bounds.partition_point(|&bound| bound <= value)
}
