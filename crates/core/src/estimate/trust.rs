//! Two doubts about the draft model that have to be settled within one answer, which the weights of
//! `Acceptance` move too slowly for. Each is kept as log-odds.

use std::ops::RangeInclusive;

use super::logistic::logistic;

// These were chosen by hand in the replay. Its mean speed falls by 2% without `FIRST_SKILL`, and by 0.8% without `COPYING`.

/// How often a model with no skill is right.
pub const LUCK: f64 = 0.02;

/// The first log-odds of the two beliefs: 92% and 95%.
const FIRST_SKILL: f64 = 2.5;
const FIRST_SEES_SOURCE: f64 = 3.0;
/// What naming the same right token as a hint adds. It is less than for a guess of its own, because the tokens that are easy
/// to retrieve are easy to hit. Without it, one confident miss after a long copy ends a good model's turn.
const SKILL_OF_AGREEING: f64 = 2.0;
/// The probability from which a hint is taken to copy from some text.
const COPYING: f64 = 0.6;
/// How often a model misses a right hint of that kind if it sees that text, and if it does not.
const MISSES: [f64; 2] = [0.025, 0.3];

/// Within these bounds a run of surprises can still turn a belief.
const SKILL: RangeInclusive<f64> = -5.0..=9.0;
const SEES_SOURCE: RangeInclusive<f64> = -5.0..=5.0;

#[derive(Clone, Debug)]
pub struct Trust {
    /// Whether it guesses better than by luck.
    skill: f64,
    /// Whether it sees the text that hints copy from. It never sees a predicted output, nor what has left its
    /// context, and would talk the controller out of good drafts.
    sees_source: f64,
}

impl Default for Trust {
    fn default() -> Self {
        Self { skill: FIRST_SKILL, sees_source: FIRST_SEES_SOURCE }
    }
}

impl Trust {
    /// The chance that the model's opinion counts at a position whose hint has this probability.
    pub fn against(&self, hint: f64) -> f64 {
        logistic(self.skill) * if hint >= COPYING { logistic(self.sees_source) } else { 1.0 }
    }

    /// The next answer may copy from another text.
    pub fn begin_answer(&mut self) {
        self.sees_source = FIRST_SEES_SOURCE;
    }

    /// Learns from a guess that differed from the hint, and was expected to be right with this probability.
    pub fn observe_own_guess(&mut self, promised: f64, is_right: bool) {
        add(&mut self.skill, evidence([promised.clamp(LUCK, 1.0 - LUCK), LUCK], is_right), SKILL);
    }

    /// Learns from a position at which a hint of this probability was right.
    pub fn observe_right_hint(&mut self, hint: f64, model_agreed: bool) {
        if model_agreed {
            add(&mut self.skill, SKILL_OF_AGREEING, SKILL);
        }
        if hint >= COPYING {
            add(&mut self.sees_source, evidence(MISSES, !model_agreed), SEES_SOURCE);
        }
    }
}

/// The log-odds that an event adds to a belief, given its chances if the belief is true and if it is false.
fn evidence(chances: [f64; 2], has_happened: bool) -> f64 {
    let [if_true, if_false] = chances.map(|chance| if has_happened { chance } else { 1.0 - chance });
    (if_true / if_false).ln()
}

fn add(belief: &mut f64, evidence: f64, bounds: RangeInclusive<f64>) {
    *belief = (*belief + evidence).clamp(*bounds.start(), *bounds.end());
}
