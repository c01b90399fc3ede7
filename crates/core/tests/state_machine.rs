//! Any order of calls, against a naive reference: a model that is a plain function of its context.

use std::collections::{HashMap, HashSet};

use foretoken_core::{
    Action, Config, Demand, Device, Engine, Guess, Job, ModelTraits, Outcome, Retrieval, Ticket, Token, common_prefix,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LOOP: Demand = Demand::Loop { room: 64, usable: 64 };

fn guess(context: &[Token]) -> Guess {
    let hash = context.iter().fold(7u32, |hash, &token| (hash ^ token).wrapping_mul(0x0100_0193).rotate_left(9));
    let confidence = if hash % 7 == 0 { 0.3 } else { 0.95 };
    Guess { token: hash % 5, confidence, strength: confidence }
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
    Reset { keep: usize, added: Vec<Token> },
    PushRight,
    Push(Vec<Token>),
    Predict(Demand),
    Prefill,
    MakeRepeatable(usize),
    Stop(bool),
    Verified(usize, f64),
    ReplaceModel,
    ForgetHistory,
    FinishJob,
}

fn call() -> impl Strategy<Value = Call> {
    let tokens = |most| prop::collection::vec(0..5u32, 0..most);
    let demand = (0..9usize, 0..9usize).prop_map(|(room, usable)| Demand::Loop { room, usable });
    prop_oneof![
        1 => (0..60usize, tokens(40)).prop_map(|(keep, added)| Call::Reset { keep, added }),
        3 => Just(Call::PushRight),
        2 => tokens(20).prop_map(Call::Push),
        4 => prop_oneof![Just(Demand::Everything), Just(LOOP), demand].prop_map(Call::Predict),
        1 => Just(Call::Prefill),
        1 => (0..60usize).prop_map(Call::MakeRepeatable),
        1 => any::<bool>().prop_map(Call::Stop),
        1 => (1..9usize, 0.0..200.0).prop_map(|(size, ms)| Call::Verified(size, ms)),
        1 => Just(Call::ReplaceModel),
        1 => Just(Call::ForgetHistory),
        8 => Just(Call::FinishJob),
    ]
}

struct Harness {
    engine: Engine,
    config: Config,
    traits: ModelTraits,
    state: Vec<Token>,
    job: Option<Job>,
    cache: Vec<Token>,
    evaluated: usize,
    waiting: HashSet<Ticket>,
    /// The tokens that each waiting draft must have, if the model is sure of that many.
    owed: HashMap<Ticket, usize>,
    is_held: bool,
    tickets: Ticket,
    last_draft: Vec<Token>,
}

impl Harness {
    fn new(config: Config, capacity: usize, own_compute: bool) -> Self {
        let traits = ModelTraits { capacity, batch_size: 8, size_ratio: 0.05, own_compute, device: Device::Cpu };
        let mut engine = Engine::new(config.clone());
        engine.set_model(Some(traits));
        let (state, cache, last_draft) = Default::default();
        Self {
            engine,
            config,
            traits,
            state,
            job: None,
            cache,
            evaluated: 0,
            waiting: HashSet::new(),
            owed: HashMap::new(),
            is_held: false,
            tickets: 0,
            last_draft,
        }
    }

    /// Whether drafts must be the model's own, on the whole state.
    fn is_exact(&self) -> bool {
        self.config.retrieval == Retrieval::Off && self.traits.capacity >= 1000
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        self.waiting.insert(self.tickets);
        self.tickets
    }

    fn apply(&mut self, call: Call) {
        if !matches!(call, Call::FinishJob | Call::Verified(..)) {
            self.owed.clear();
        }
        self.is_held |= matches!(call, Call::Stop(true));
        match call {
            Call::Reset { keep, added } => {
                self.state.truncate(keep);
                self.state.extend(added);
                self.engine.reset(self.state.clone());
            }
            Call::PushRight => self.apply(Call::Push(vec![guess(&self.state).token])),
            Call::Push(tokens) => {
                self.engine.push(&tokens);
                self.state.extend(tokens);
            }
            Call::Predict(demand) => {
                let ticket = self.ticket();
                let owed = match demand {
                    _ if self.is_held => 0,
                    Demand::Everything => self.config.max_tokens,
                    Demand::Loop { room, .. } => self.config.min_tokens.min(room),
                };
                self.owed.insert(ticket, owed);
                self.engine.predict(ticket, demand);
            }
            Call::Prefill => {
                let ticket = self.ticket();
                self.engine.prefill(ticket, self.state.len());
            }
            Call::MakeRepeatable(cached) => {
                self.engine.reset(self.state.clone());
                self.engine.make_repeatable(cached);
            }
            Call::Stop(until_exhausted) => self.engine.stop(until_exhausted),
            Call::Verified(size, ms) => self.engine.verified(size, ms),
            Call::ReplaceModel => {
                (self.job, self.cache) = (None, Vec::new());
                self.engine.set_model(Some(self.traits));
            }
            Call::ForgetHistory => {
                self.engine.forget_history();
                self.state.clear();
            }
            Call::FinishJob => self.finish_job(),
        }
        self.poll();
    }

    fn poll(&mut self) {
        while let Some(action) = self.engine.poll() {
            match action {
                Action::Start(job) => assert!(self.job.replace(job).is_none(), "two jobs at once"),
                Action::Settle { ticket, draft } => {
                    assert!(self.waiting.remove(&ticket), "settled twice");
                    assert!(draft.len() <= self.config.max_tokens);
                    assert!(draft.iter().all(|candidate| (0.0..=1.0).contains(&candidate.probability)));
                    self.last_draft = draft.iter().map(|candidate| candidate.token).collect();
                    if self.is_exact() {
                        let whole = continuation(&self.state, &self.config);
                        assert!(whole.starts_with(&self.last_draft), "the draft is for another state");
                        // Or an engine that never drafts would pass.
                        let owed = self.owed.remove(&ticket).unwrap_or(0).min(whole.len());
                        assert!(draft.len() >= owed, "{} tokens of {owed}", draft.len());
                    }
                }
            }
        }
    }

    fn finish_job(&mut self) {
        let outcome = match self.job.take() {
            None => return,
            Some(Job::Shift { excess, .. }) => Outcome::Shifted { ranges: vec![2..excess + 5, 1..3] },
            Some(Job::Evaluate(job)) => {
                assert!(job.tokens.len() <= self.traits.capacity && job.outputs <= job.tokens.len());
                job.erase_from(&mut self.cache);
                self.evaluated += job.tokens.len() - common_prefix(&job.tokens, &self.cache);
                let ends = job.tokens.len() + 1 - job.outputs..=job.tokens.len();
                let guesses = ends.map(|end| guess(&job.tokens[..end])).collect();
                self.cache = job.tokens;
                Outcome::Evaluated { guesses, ms: 3.0 }
            }
        };
        self.engine.finish(outcome);
    }

    fn run_to_rest(&mut self) {
        for _ in 0..1000 {
            self.apply(Call::FinishJob);
        }
        assert!(self.job.is_none() && self.waiting.is_empty(), "work goes on, or a call is never settled");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_call_settles_once_and_no_draft_is_stale(
        calls in prop::collection::vec(call(), 1..80),
        (min_tokens, more) in (0..3usize, 0..6usize),
        min_confidence in prop::sample::select(vec![0.0, 0.6]),
        retrieval in prop::sample::select(vec![Retrieval::Off, Retrieval::Longest]),
        capacity in prop::sample::select(vec![2, 5, 16, 17, 24, 4000, 4000, 4000]),
        own_compute: bool,
    ) {
        let config = Config { min_tokens, max_tokens: min_tokens + more, min_confidence, retrieval };
        let mut harness = Harness::new(config, capacity, own_compute);
        calls.into_iter().for_each(|call| harness.apply(call));
        harness.run_to_rest();

        harness.apply(Call::Push(vec![9]));
        harness.apply(Call::Predict(Demand::Everything));
        harness.run_to_rest();
        if harness.is_exact() {
            prop_assert_eq!(&harness.last_draft, &continuation(&harness.state, &harness.config));
        }

        harness.apply(Call::ForgetHistory);
        harness.run_to_rest();
        prop_assert!(harness.cache.is_empty());
    }
}

fn model_only(max_tokens: usize) -> Config {
    Config { min_tokens: 0, max_tokens, min_confidence: 0.0, retrieval: Retrieval::Off }
}

#[test]
fn it_runs_ahead_only_with_compute_of_its_own_and_never_after_stop() {
    for own_compute in [false, true] {
        let mut harness = Harness::new(model_only(4), 4000, own_compute);
        harness.apply(Call::Reset { keep: 0, added: vec![1, 2, 3] });
        harness.apply(Call::Predict(Demand::Loop { room: 1, usable: 1 }));
        while !harness.waiting.is_empty() {
            harness.apply(Call::FinishJob);
        }
        assert_eq!(harness.last_draft.len(), 1);
        assert_eq!(harness.job.is_some(), own_compute);

        harness.apply(Call::Stop(false));
        harness.apply(Call::FinishJob);
        assert!(harness.job.is_none());
    }
}

#[test]
fn work_per_token_is_bounded_in_a_context_much_smaller_than_the_state() {
    let mut harness = Harness::new(model_only(4), 256, false);
    harness.apply(Call::Reset { keep: 0, added: (0..2000).collect() });
    for token in 0..500 {
        harness.apply(Call::Predict(Demand::Everything));
        harness.run_to_rest();
        assert_eq!(harness.last_draft.len(), 4);
        harness.apply(Call::Push(vec![5000 + token]));
    }
    assert!(harness.evaluated <= 256 + 500 * 4, "{} tokens evaluated", harness.evaluated);
}

#[test]
fn the_targets_context_shift_and_a_new_turn_keep_the_cache() {
    let mut harness = Harness::new(model_only(1), 4000, false);
    for added in [(0..300).collect(), (0..310).collect(), (0..1).chain(100..311).collect()] {
        harness.apply(Call::Reset { keep: 0, added });
        harness.apply(Call::Predict(Demand::Everything));
        harness.run_to_rest();
    }
    assert_eq!(harness.evaluated, 311);
}
