//! Decides when a model that has fallen behind the text is worth bringing back. All amounts are in
//! single-token passes of the target.

use crate::estimate::{Costs, Pace};
use crate::{Device, ModelTraits};

// Those without a stated origin were chosen by hand in the replay. Halving or doubling one of them moves its mean speed by
// 0.2% at most, except for `PREFILL_SHARE`, which is a promise to users.

/// The share of the target's prefill time that the model's prefill may add before the first token.
const PREFILL_SHARE: f64 = 0.1;
/// The most that it may add on a CPU, in tokens of the target's prefill: about what drafting saves in an
/// answer of a hundred tokens. After a longer prompt, a short answer would end later than without drafts.
/// On our kernels drafting saves more, and a token of the prefill costs less.
const LONGEST_CPU_PREFILL: f64 = 100.0;
const LONGEST_PREFILL_ON_KERNELS: f64 = 300.0;
/// The same limit where the costs are from a table, in passes.
const LONGEST_TIMED_PREFILL: f64 = 30.0;
/// How often a good draft model is right. SmolLM2-135M is, for the 1.7B, on 55% to 85% of a general text.
const GOOD_ACCEPTANCE: f64 = 0.8;
/// Where a change of shape is dear, the most that a drafted token may cost on node-llama-cpp's loop. That loop samples
/// refuted tokens too, and changes its shape at each doubtful guess. In replay, 0.1 gains 1.3× and 0.38 loses 4%.
const DEAREST_TOKEN_ON_HOST_LOOP: f64 = 0.25;
/// The share of the time of unpredictable rounds that goes to probing an idle model.
const PROBE_SHARE: f64 = 0.006;

/// The rounds that an answer is trusted to go on for, until earlier answers say more.
const TRUSTED_ROUNDS: f64 = 25.0;
/// A prefill may cost this many times what the model is expected to gain in the answer. It also serves later turns.
const PREFILL_LENIENCE: f64 = 1.25;
/// A round that promises more than this is no guide to the others.
const MOST_USUAL_GAIN: f64 = 0.5;
/// A model that promises less than this is as good as useless.
const SLIGHT_GAIN: f64 = 0.05;
/// What a round spends on a long backlog, so that the answer slows down for a while and does not stand still.
const INSTALMENT: f64 = 2.0;

/// The model's part in a round.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Draft,
    /// It evaluates this share of its backlog, and drafts nothing.
    CatchUp {
        share: f64,
    },
    /// Its drafts would pay, but not for its backlog.
    StayBehind,
    Useless,
}

#[derive(Default)]
pub struct Budget {
    /// What the model would have gained in the rounds that it sat out for being behind.
    forgone: f64,
}

impl Budget {
    /// Whether to evaluate `backlog` tokens up front, while the target has `target_backlog` to evaluate.
    pub fn allows_prefill(model: &ModelTraits, backlog: usize, target_backlog: usize) -> bool {
        model.size_ratio * backlog as f64 <= PREFILL_SHARE * target_backlog as f64 && is_short(model, backlog)
    }

    /// Whether a prefill that costs `cost` is worth it for an answer of so many rounds, where that is known.
    pub fn repays_prefill(pace: &Pace, cost: f64, rounds: Option<f64>) -> bool {
        rounds.zip(pace.model_gain).is_none_or(|(rounds, gain)| cost <= PREFILL_LENIENCE * rounds * gain)
    }

    /// Whether the model takes part in a repeatable answer to a state of this length. What it has in its cache
    /// depends on earlier requests, so that has no say.
    pub fn admits(costs: &Costs, length: usize) -> bool {
        let pays = |size: usize| {
            let tokens = (1.0 - GOOD_ACCEPTANCE.powi(size as i32)) / (1.0 - GOOD_ACCEPTANCE);
            tokens > costs.pass(size) + costs.step(1) * (size - 1) as f64
        };
        (2..=8).any(pays) && costs.prefill(length) <= LONGEST_TIMED_PREFILL
    }

    pub fn loses_on_host_loop(costs: &Costs) -> bool {
        costs.change() != [0.0; 2] && costs.step(1) + costs.pass(2) - 1.0 > DEAREST_TOKEN_ON_HOST_LOOP
    }

    /// The model's part in a round in which it would gain `gain` but for a backlog that costs `cost`. It catches
    /// up once that costs no more than staying behind has, and will in the `rounds` that are expected to follow.
    pub fn role(&mut self, pace: &mut Pace, gain: f64, cost: f64, rounds: Option<f64>) -> Role {
        pace.observe_model_gain(gain);
        let usual_gain = gain.min(MOST_USUAL_GAIN);
        self.forgone += usual_gain;
        let ahead = rounds.zip(pace.model_gain).map_or(TRUSTED_ROUNDS * usual_gain, |(rounds, usual)| rounds * usual);
        if gain <= 0.0 || self.forgone + ahead < cost {
            if gain < SLIGHT_GAIN { Role::Useless } else { Role::StayBehind }
        } else if cost > 2.0 * INSTALMENT {
            Role::CatchUp { share: INSTALMENT / cost }
        } else {
            *self = Self::default();
            Role::Draft
        }
    }

    /// Whether to probe, asked once in each round in which the model is idle and hints are of no use.
    pub fn allows_probe(pace: &mut Pace, cost: f64) -> bool {
        pace.saved_for_probes += PROBE_SHARE;
        let is_allowed = pace.saved_for_probes >= cost;
        if is_allowed {
            pace.saved_for_probes = 0.0;
        }
        is_allowed
    }
}

fn is_short(model: &ModelTraits, backlog: usize) -> bool {
    let longest = match model.device {
        Device::Gpu => f64::INFINITY,
        Device::Cpu => LONGEST_CPU_PREFILL,
        Device::Kernels { .. } => LONGEST_PREFILL_ON_KERNELS,
    };
    model.size_ratio * backlog as f64 <= longest
}
