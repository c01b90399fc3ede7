//! The verification loop and the draft model, as a table and a recording.

use foretoken_core::{
    Action, Candidate, Config, Demand, Engine, Job, ModelTraits, Outcome, Retrieval, Stats, Target, Token,
    common_prefix,
};

use crate::costs::seconds;
use crate::stopwatch::Stopwatch;
use crate::{Costs, Recording};

#[derive(Clone, Debug)]
pub struct Setup {
    pub config: Config,
    pub has_model: bool,
    /// The tokens of a draft that the loop can accept.
    pub usable: usize,
    /// Whether the answer is also given as the predicted output.
    pub knows_answer: bool,
    /// Whether drafts must not depend on timings.
    pub is_repeatable: bool,
    pub seed: u64,
}

impl Setup {
    /// `createSpeculativeSequence`, with or without a draft model.
    pub fn adaptive(has_model: bool) -> Self {
        Self {
            config: Config::default(),
            has_model,
            usable: usize::MAX,
            knows_answer: false,
            is_repeatable: false,
            seed: 0,
        }
    }

    /// `DraftSequenceTokenPredictor` on the host's own loop.
    pub fn drop_in() -> Self {
        let config = Config { min_tokens: 0, max_tokens: 16, min_confidence: 0.6, retrieval: Retrieval::Off };
        Self { config, has_model: true, usable: 1, knows_answer: false, is_repeatable: false, seed: 0 }
    }

    pub fn run(&self, recording: &Recording, costs: &Costs) -> Run {
        let mut engine = Engine::new(self.config.clone());
        engine.set_target(Target { device: costs.devices()[0], ..Target::default() });
        engine.set_model(self.has_model.then_some(ModelTraits {
            capacity: 4096,
            batch_size: 512,
            size_ratio: costs.size_ratio,
            own_compute: false,
            device: costs.devices()[1],
        }));
        if self.knows_answer {
            engine.set_predicted_output(recording.answer.clone());
        }
        // Under one seed, different answers should not meet the same hiccups.
        let stopwatch = Stopwatch::new(recording.answer.iter().fold(self.seed << 32, |sum, &it| sum + u64::from(it)));
        let mut machine = Machine { engine, recording, costs, cache: Vec::new(), now: 0.0, stopwatch };
        machine.engine.reset(recording.prompt.clone());
        if self.is_repeatable {
            machine.engine.make_repeatable(0);
        }
        machine.engine.prefill(0, recording.prompt.len());
        machine.settle();

        let (start, answer) = (machine.now, &recording.answer);
        let mut times = vec![0.0];
        machine.engine.push(&answer[..1]);
        while times.len() < answer.len() {
            machine.engine.predict(0, Demand::Loop { room: usize::MAX, usable: self.usable });
            let draft: Vec<Token> = machine.settle().iter().map(|candidate| candidate.token).collect();
            let ms = machine.spend(seconds(&costs.target, draft.len() + 1));
            machine.engine.verified(draft.len() + 1, ms);

            let rest = &answer[times.len()..];
            let gained = rest.len().min(common_prefix(&draft, rest).min(self.usable) + 1);
            machine.engine.push(&rest[..gained]);
            times.extend(std::iter::repeat_n(machine.now - start, gained));
        }
        let prefill = seconds(&costs.target, recording.prompt.len());
        Run { times, plain: seconds(&costs.target, 1), prefill, delay: start, stats: machine.engine.stats().clone() }
    }
}

pub struct Run {
    /// When each token of the answer came, in seconds after the first.
    times: Vec<f64>,
    /// The seconds per token of plain decoding.
    plain: f64,
    /// The seconds that the target and the draft model took for the prompt.
    prefill: f64,
    delay: f64,
    pub stats: Stats,
}

impl Run {
    /// Tokens per second after the first token, over plain decoding's.
    pub fn speed_up(&self) -> f64 {
        self.speed_up_after(0)
    }

    /// The same, for the tokens after this one.
    pub fn speed_up_after(&self, index: usize) -> f64 {
        let last = self.times.len() - 1;
        (last - index) as f64 * self.plain / (self.times[last] - self.times[index])
    }

    /// The time of the whole request, over plain decoding's.
    pub fn request_ratio(&self) -> f64 {
        let last = self.times.len() - 1;
        (self.prefill + self.delay + self.times[last]) / (self.prefill + last as f64 * self.plain)
    }

    /// The longest wait for a token after the first, over plain decoding's.
    pub fn longest_pause(&self) -> f64 {
        self.times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max) / self.plain
    }
}

struct Machine<'a> {
    engine: Engine,
    recording: &'a Recording,
    costs: &'a Costs,
    /// The draft model's cache.
    cache: Vec<Token>,
    now: f64,
    stopwatch: Stopwatch,
}

impl Machine<'_> {
    /// Does the engine's jobs until it answers.
    fn settle(&mut self) -> Vec<Candidate> {
        loop {
            let outcome = match self.engine.poll().expect("the engine has a job or an answer") {
                Action::Settle { draft, .. } => return draft,
                Action::Start(Job::Shift { excess, .. }) => {
                    Outcome::Shifted { ranges: vec![0..excess, excess..excess + 100] }
                }
                Action::Start(Job::Evaluate(job)) => {
                    job.erase_from(&mut self.cache);
                    let size = (job.tokens.len() - common_prefix(&job.tokens, &self.cache)).max(job.outputs);
                    self.cache = job.tokens;
                    let positions = job.answer.len() + 1 - job.outputs..=job.answer.len();
                    let guesses =
                        positions.map(|position| self.recording.guess_after(&job.answer[..position])).collect();
                    Outcome::Evaluated { guesses, ms: self.spend(seconds(&self.costs.draft, size)) }
                }
            };
            self.engine.finish(outcome);
        }
    }

    /// Advances the clock, and returns the milliseconds that a noisy stopwatch shows.
    fn spend(&mut self, seconds: f64) -> f64 {
        self.now += seconds;
        self.stopwatch.read(seconds)
    }
}
