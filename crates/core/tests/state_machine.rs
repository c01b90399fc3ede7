//! Any order of calls on several sequences, against a naive reference: a model that is a plain function of its context.

use std::collections::HashMap;

use foretoken_core::estimate::{CostTable, Timings};
use foretoken_core::{
    Action, Config, Demand, Effort, Engine, Evaluation, Event, Guess, Job, Member, ModelTraits, Outcome, Reply,
    Retrieval, Target, Ticket, Token, common_prefix,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LOOP: Demand = Demand::Loop { room: 64, usable: 64 };
const SEQUENCES: usize = 3;
const MODEL: u32 = 9;

fn guess(context: &[Token]) -> Guess {
    let hash = context.iter().fold(7u32, |hash, &token| (hash ^ token).wrapping_mul(0x0100_0193).rotate_left(9));
    Guess::new(hash % 5, if hash % 7 == 0 { 0.3 } else { 0.95 })
}

fn continuation(state: &[Token], config: &Config) -> Vec<Token> {
    let mut tokens = state.to_vec();
    while !state.is_empty() && tokens.len() < state.len() + config.max_tokens {
        let next = guess(&tokens);
        if next.confidence < config.min_confidence {
            break;
        }
        tokens.push(next.token);
    }
    tokens.split_off(state.len())
}

#[derive(Clone, Debug)]
enum Call {
    Reset {
        keep: usize,
        added: Vec<Token>,
    },
    ResetRepeatable(usize),
    PushRight,
    Push(Vec<Token>),
    Predict(Demand),
    /// For all sequences, on these lanes.
    PredictTogether([Demand; SEQUENCES], [u32; SEQUENCES]),
    Stop(bool),
    Verified(usize, f64),
    /// A table of costs, in which a change of shape is dear or free.
    Costs(bool),
    Replace,
    ForgetHistory,
    FinishJob,
}

fn call() -> impl Strategy<Value = (usize, Call)> {
    let tokens = |most| prop::collection::vec(0..5u32, 0..most);
    let demand = || {
        prop_oneof![
            2 => Just(LOOP),
            2 => (0..9usize, 0..9usize).prop_map(|(room, usable)| Demand::Loop { room, usable }),
            1 => (0..9usize).prop_map(|room| Demand::HostLoop { room }),
            1 => (0..9usize, 0..9usize).prop_map(|(size, unread)| Demand::Prompt { size, unread }),
        ]
    };
    let lanes = prop::sample::select(vec![[0, 1, 2], [0, 1, 3], [0, 2, 4]]);
    let call = prop_oneof![
        2 => (0..60usize, tokens(40)).prop_map(|(keep, added)| Call::Reset { keep, added }),
        1 => (0..60usize).prop_map(Call::ResetRepeatable),
        3 => Just(Call::PushRight),
        2 => tokens(20).prop_map(Call::Push),
        3 => prop_oneof![Just(Demand::Everything), demand()].prop_map(Call::Predict),
        2 => ([demand(), demand(), demand()], lanes).prop_map(|(demands, lanes)| Call::PredictTogether(demands, lanes)),
        1 => any::<bool>().prop_map(Call::Stop),
        1 => (1..9usize, 30.0..200.0).prop_map(|(size, ms)| Call::Verified(size, ms)),
        1 => any::<bool>().prop_map(Call::Costs),
        1 => Just(Call::Replace),
        1 => Just(Call::ForgetHistory),
        10 => Just(Call::FinishJob),
    ];
    (0..SEQUENCES, call)
}

#[derive(Clone, Default)]
struct Sequence {
    id: u32,
    state: Vec<Token>,
    is_held: bool,
    last_draft: Vec<Token>,
}

/// A member of a call that waits.
struct Asked {
    sequence: usize,
    room: usize,
    /// The tokens that its draft must have, if the model is sure of that many.
    owed: usize,
}

struct Harness {
    engine: Engine,
    config: Config,
    traits: ModelTraits,
    sequences: Vec<Sequence>,
    job: Option<Job>,
    caches: [Vec<Token>; SEQUENCES],
    evaluated: usize,
    jobs: usize,
    waiting: HashMap<Ticket, Vec<Asked>>,
    counter: u32,
}

impl Harness {
    fn new(config: Config, traits: ModelTraits) -> Self {
        let traits = ModelTraits { batch_size: 8, size_ratio: 0.05, ..traits };
        let mut engine = Engine::new(Target::default());
        engine.add_model(MODEL, traits);
        let (job, caches, evaluated, jobs, waiting) = Default::default();
        let sequences = vec![Sequence::default(); SEQUENCES];
        let mut this = Self { engine, config, traits, sequences, job, caches, evaluated, jobs, waiting, counter: 0 };
        (0..SEQUENCES).for_each(|sequence| this.apply(sequence, Call::Replace));
        this
    }

    /// Whether drafts must be the model's own, on the whole state.
    fn is_exact(&self) -> bool {
        self.config.retrieval == Retrieval::Off && self.traits.capacity >= 1000
    }

    fn predict(&mut self, members: Vec<(usize, u32, Demand)>) {
        let asked = members.iter().map(|&(sequence, _, demand)| {
            let (room, owed) = match demand {
                Demand::Everything => (self.config.max_tokens, self.config.max_tokens),
                Demand::Opening { room } | Demand::Loop { room, .. } | Demand::HostLoop { room } => {
                    (room, self.config.min_tokens.min(room))
                }
                Demand::Prompt { .. } => (0, 0),
            };
            Asked { sequence, room, owed: if self.sequences[sequence].is_held { 0 } else { owed } }
        });
        self.counter += 1;
        self.waiting.insert(self.counter.into(), asked.collect());
        let member =
            |(index, lane, demand): (usize, _, _)| Member { sequence: Some(self.sequences[index].id), lane, demand };
        self.engine.predict(self.counter.into(), members.into_iter().map(member).collect());
    }

    fn apply(&mut self, index: usize, call: Call) {
        if !matches!(call, Call::FinishJob | Call::Verified(..) | Call::Predict(_) | Call::PredictTogether(..)) {
            self.waiting.values_mut().flatten().filter(|it| it.sequence == index).for_each(|asked| asked.owed = 0);
        }
        let Sequence { id, state, is_held, .. } = &mut self.sequences[index];
        match call {
            Call::Reset { keep, added } => {
                state.truncate(keep);
                state.extend(added);
                self.engine.tell(*id, Event::Reset { tokens: state.clone(), cached: 0, is_repeatable: false });
            }
            Call::ResetRepeatable(cached) => {
                self.engine.tell(*id, Event::Reset { tokens: state.clone(), cached, is_repeatable: true });
            }
            Call::PushRight => {
                let token = guess(state).token;
                self.apply(index, Call::Push(vec![token]));
            }
            Call::Push(tokens) => {
                state.extend(&tokens);
                self.engine.tell(*id, Event::Push(tokens));
            }
            Call::Predict(demand) => self.predict(vec![(index, 0, demand)]),
            Call::PredictTogether(demands, lanes) => {
                self.predict((0..SEQUENCES).map(|at| (at, lanes[at], demands[at])).collect())
            }
            Call::Stop(until_exhausted) => {
                *is_held |= until_exhausted;
                self.engine.tell(*id, Event::Stop { until_exhausted });
            }
            Call::Verified(size, ms) => self.engine.verified(vec![(0, size)], ms),
            Call::Costs(is_dear) => {
                let timings = |ms: f64| Timings {
                    steady: [1, 2, 4, 8].map(|size| (size, ms * (1.0 + 0.05 * size as f64))).into(),
                    change: [f64::from(is_dear); 2],
                };
                let table = CostTable { target: timings(5.0), draft: Some(timings(0.5)), ..CostTable::default() };
                self.engine.tell(*id, Event::Costs(table));
            }
            Call::Replace => {
                self.engine.close(*id);
                self.counter += 1;
                (*id, *state) = (self.counter, Vec::new());
                self.engine.open(*id, self.config.clone());
                self.engine.set_model(*id, Some(MODEL), None);
            }
            Call::ForgetHistory => {
                self.engine.tell(*id, Event::ForgetHistory);
                state.clear();
            }
            Call::FinishJob => self.finish_job(),
        }
        self.poll();
    }

    fn poll(&mut self) {
        while let Some(action) = self.engine.poll() {
            let (ticket, drafts) = match action {
                Action::Settle { ticket, drafts } => (ticket, drafts),
                Action::Start { job, .. } => {
                    assert!(self.job.replace(job).is_none(), "two jobs at once");
                    continue;
                }
            };
            let members = self.waiting.remove(&ticket).expect("settled twice");
            assert_eq!(members.len(), drafts.len());
            for (Asked { sequence, room, owed }, draft) in members.into_iter().zip(drafts) {
                assert!(draft.candidates.len() <= room.min(self.config.max_tokens) && draft.padded <= room);
                assert!(draft.candidates.iter().all(|candidate| (0.0..=1.0).contains(&candidate.probability)));
                if self.is_exact() {
                    let whole = continuation(&self.sequences[sequence].state, &self.config);
                    assert!(whole.starts_with(&draft.tokens()), "the draft is for another state");
                    // Or an engine that never drafts would pass.
                    assert!(draft.candidates.len() >= owed.min(whole.len()), "{draft:?} is short of {owed}");
                }
                self.sequences[sequence].last_draft = draft.tokens();
            }
        }
    }

    fn finish_job(&mut self) {
        let outcome = match self.job.take() {
            None => return,
            Some(Job::Shift { excess, .. }) => Outcome::Shifted { ranges: vec![2..excess + 5, 1..3] },
            Some(Job::Evaluate(jobs)) => {
                assert!(jobs.iter().all(|job| jobs.iter().filter(|other| other.slot == job.slot).count() == 1));
                let before = self.evaluated;
                let replies = jobs.into_iter().map(|job| Some(self.evaluate(job))).collect();
                Outcome::Evaluated { replies, effort: Effort { tokens: self.evaluated - before, ms: 3.0 } }
            }
        };
        self.jobs += 1;
        self.engine.finish(MODEL, outcome);
    }

    fn evaluate(&mut self, mut job: Evaluation) -> Reply {
        assert!(job.slot < self.traits.slots && job.outputs.max(job.real) <= job.tokens.len());
        if !self.traits.can_shift {
            job.erased.iter_mut().for_each(|range| range.end = usize::MAX);
        }
        job.erase_from(&mut self.caches[job.slot]);
        let (first, tokens) = (job.tokens.len() + 1 - job.outputs, job.tokens);
        assert!(tokens.len() <= self.traits.capacity);
        self.evaluated += tokens.len() - common_prefix(&tokens, &self.caches[job.slot]);
        let guesses = (first..=tokens.len()).map(|end| guess(&tokens[..end])).collect();
        self.caches[job.slot] = tokens;
        guesses
    }

    fn run_to_rest(&mut self) {
        for _ in 0..2000 {
            self.apply(0, Call::FinishJob);
        }
        assert!(self.job.is_none() && self.waiting.is_empty(), "work goes on, or a call is never settled");
    }

    fn draft(&mut self, demand: Demand) -> Vec<Token> {
        self.apply(0, Call::Predict(demand));
        while !self.waiting.is_empty() {
            self.apply(0, Call::FinishJob);
        }
        self.sequences[0].last_draft.clone()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_call_settles_once_and_no_draft_is_stale(
        calls in prop::collection::vec(call(), 1..120),
        (min_tokens, more) in (0..3usize, 0..6usize),
        min_confidence in prop::sample::select(vec![0.0, 0.6]),
        retrieval in prop::sample::select(vec![Retrieval::Off, Retrieval::Longest]),
        capacity in prop::sample::select(vec![2, 5, 16, 17, 24, 4000, 4000, 4000]),
        slots in prop::sample::select(vec![1, SEQUENCES, SEQUENCES]),
        (own_compute, can_shift) in any::<(bool, bool)>(),
    ) {
        let config = Config { min_tokens, max_tokens: min_tokens + more, min_confidence, retrieval, ..Config::default() };
        let traits = ModelTraits { slots, capacity, own_compute, can_shift, ..ModelTraits::default() };
        let mut harness = Harness::new(config, traits);
        calls.into_iter().for_each(|(sequence, call)| harness.apply(sequence, call));
        harness.run_to_rest();

        harness.apply(0, Call::Push(vec![9]));
        let draft = harness.draft(Demand::Everything);
        if harness.is_exact() {
            prop_assert_eq!(draft, continuation(&harness.sequences[0].state, &harness.config));
        }

        harness.apply(0, Call::ForgetHistory);
        (1..SEQUENCES).for_each(|sequence| harness.apply(sequence, Call::Replace));
        harness.run_to_rest();
        prop_assert!(harness.caches.iter().all(Vec::is_empty));
    }
}

/// With a model and nothing else, after these tokens.
fn drafting(max_tokens: usize, traits: ModelTraits, state: impl Iterator<Item = Token>) -> Harness {
    let config = Config { max_tokens, retrieval: Retrieval::Off, ..Config::default() };
    let mut harness = Harness::new(config, ModelTraits { slots: SEQUENCES, ..traits });
    harness.apply(0, Call::Reset { keep: 0, added: state.collect() });
    harness
}

#[test]
fn it_runs_ahead_only_with_compute_of_its_own_and_never_after_stop() {
    for own_compute in [false, true] {
        let mut harness = drafting(4, ModelTraits { own_compute, ..ModelTraits::default() }, 1..4);
        assert_eq!(harness.draft(Demand::Loop { room: 1, usable: 1 }).len(), 1);
        assert_eq!(harness.job.is_some(), own_compute);

        harness.apply(0, Call::Stop(false));
        harness.apply(0, Call::FinishJob);
        assert!(harness.job.is_none());
    }
}

#[test]
fn work_per_token_is_bounded_in_a_context_much_smaller_than_the_state() {
    for (can_shift, most_per_token) in [(true, 4), (false, 6)] {
        let mut harness = drafting(4, ModelTraits { capacity: 256, can_shift, ..ModelTraits::default() }, 0..2000);
        for token in 0..500 {
            assert_eq!(harness.draft(Demand::Everything).len(), 4);
            harness.apply(0, Call::Push(vec![5000 + token]));
        }
        assert!(harness.evaluated <= 256 + 500 * most_per_token, "{} tokens evaluated", harness.evaluated);
    }
}

#[test]
fn the_targets_context_shift_and_a_new_turn_keep_the_cache() {
    let mut harness = drafting(1, ModelTraits::default(), 0..0);
    for added in [(0..300).collect(), (0..310).collect(), (0..1).chain(100..311).collect()] {
        harness.apply(0, Call::Reset { keep: 0, added });
        harness.draft(Demand::Everything);
    }
    assert_eq!(harness.evaluated, 311);
}

#[test]
fn sequences_of_one_pass_share_each_step_of_the_model() {
    let config = Config { min_tokens: 4, max_tokens: 4, retrieval: Retrieval::Off, ..Config::default() };
    let mut harness = Harness::new(config, ModelTraits { slots: SEQUENCES, ..ModelTraits::default() });
    (0..SEQUENCES).for_each(|index| harness.apply(index, Call::Push(vec![index as Token])));
    harness.apply(0, Call::PredictTogether([LOOP; SEQUENCES], [0, 1, 2]));
    harness.run_to_rest();
    assert!(harness.sequences.iter().all(|sequence| sequence.last_draft.len() == 4));
    assert_eq!(harness.jobs, 4);
}
