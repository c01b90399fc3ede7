//! The verification loop and the draft model, as a table and recordings.

use std::sync::Arc;

use foretoken_core::vocabulary::Vocabulary;
use foretoken_core::{
    Action, Config, Demand, Draft, Effort, Engine, Event, Job, Member, Memory, ModelTraits, Outcome, Reply, Retrieval,
    Target, Token, batches_of, common_prefix,
};

use crate::costs::seconds;
use crate::stopwatch::Stopwatch;
use crate::{Costs, Recording, Run};

const MODEL: u32 = 0;
const SLOTS: usize = 8;

#[derive(Clone)]
pub struct Setup {
    pub config: Config,
    pub has_model: bool,
    /// The tokens of a draft that the loop can accept.
    pub usable: usize,
    /// Whether the answer is also given as the predicted output.
    pub knows_answer: bool,
    /// Whether drafts must not depend on timings.
    pub is_repeatable: bool,
    /// The target's, which a memory needs.
    pub vocabulary: Option<Arc<Vocabulary>>,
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
            vocabulary: None,
            seed: 0,
        }
    }

    /// `DraftSequenceTokenPredictor` on the host's own loop.
    pub fn drop_in() -> Self {
        let config = Config { max_tokens: 16, min_confidence: 0.6, retrieval: Retrieval::Off, ..Config::default() };
        Self { config, usable: 1, ..Self::adaptive(true) }
    }

    /// Runs each recording with a memory of the answers before it.
    pub fn run_remembering(&self, recordings: &[Recording], costs: &Costs) -> Vec<Run> {
        let (memory, vocabulary) = (Memory::new(1 << 22), self.vocabulary.as_ref().expect("a vocabulary"));
        let setup = Self { config: Config { memory: Some(memory.clone()), ..self.config.clone() }, ..self.clone() };
        let run = |recording: &Recording| {
            let run = setup.run(recording, costs);
            memory.add(&recording.answer_text(vocabulary));
            run
        };
        recordings.iter().map(run).collect()
    }

    /// The first request on a new context.
    pub fn run(&self, recording: &Recording, costs: &Costs) -> Run {
        // Under one seed, different answers should not meet the same hiccups.
        let seed = recording.answer.iter().fold(self.seed << 32, |sum, &token| sum + u64::from(token));
        Context::new(Self { seed, ..self.clone() }, costs).answer(&[recording]).remove(0)
    }
}

/// A target's context, which keeps what it learns from one request to the next.
pub struct Context<'a> {
    setup: Setup,
    engine: Engine,
    costs: &'a Costs,
    /// The draft model's.
    caches: [Vec<Token>; SLOTS],
    now: f64,
    stopwatch: Stopwatch,
}

impl<'a> Context<'a> {
    pub fn new(setup: Setup, costs: &'a Costs) -> Self {
        let [target, device] = costs.devices();
        let mut engine =
            Engine::new(Target { device: target, vocabulary: setup.vocabulary.clone(), ..Target::default() });
        let size_ratio = costs.size_ratio;
        engine
            .add_model(MODEL, ModelTraits { slots: SLOTS, batch_size: 512, size_ratio, device, ..Default::default() });
        Self { stopwatch: Stopwatch::new(setup.seed), setup, engine, costs, caches: Default::default(), now: 0.0 }
    }

    /// Answers up to eight requests at once, each on a new sequence. All prompts are read first.
    pub fn answer(&mut self, recordings: &[&Recording]) -> Vec<Run> {
        let Setup { config, has_model, usable, knows_answer, is_repeatable, .. } = self.setup.clone();
        let mut runs = Vec::new();
        for (recording, id) in recordings.iter().zip(0..) {
            self.engine.open(id, config.clone());
            self.engine.set_model(id, has_model.then_some(MODEL));
            if knows_answer {
                self.engine.tell(id, Event::PredictedOutput(recording.answer.clone()));
            }
            self.engine.tell(id, Event::Reset { tokens: recording.prompt.clone(), cached: 0, is_repeatable });
            let (start, size) = (self.now, recording.prompt.len());
            self.predict(vec![Member::alone(id, Demand::Prompt { size, unread: 0 })], recordings);
            self.engine.tell(id, Event::Push(recording.answer[..1].to_vec()));
            runs.push(Run::new(seconds(&self.costs.target, 1), seconds(&self.costs.target, size), self.now - start));
        }

        let start = self.now;
        loop {
            let is_open = |&id: &u32| runs[id as usize].times.len() < recordings[id as usize].answer.len();
            let ids: Vec<u32> = (0..runs.len() as u32).filter(is_open).collect();
            if ids.is_empty() {
                return runs;
            }
            let demand = Demand::Loop { room: 512 / ids.len() - 1, usable };
            let drafts = self
                .predict(ids.iter().map(|&id| Member { lane: id, ..Member::alone(id, demand) }).collect(), recordings);
            let sizes: Vec<_> =
                ids.iter().zip(&drafts).map(|(&id, it)| (id, 1 + it.candidates.len().max(it.padded))).collect();
            let ms =
                self.spend(batches_of(sizes.clone()).into_iter().map(|size| seconds(&self.costs.target, size)).sum());
            self.engine.verified(sizes, ms);

            for (id, draft) in ids.into_iter().zip(drafts) {
                let (run, answer) = (&mut runs[id as usize], &recordings[id as usize].answer);
                let rest = &answer[run.times.len()..];
                let gained = rest.len().min(common_prefix(&draft.tokens(), rest).min(usable) + 1);
                self.engine.tell(id, Event::Push(rest[..gained].to_vec()));
                run.record(draft.candidates.len(), gained, self.now - start);
                if gained == rest.len() {
                    self.engine.tell(id, Event::End { length: answer.len() });
                    self.engine.close(id);
                }
            }
        }
    }

    /// Does the engine's jobs until it answers.
    fn predict(&mut self, members: Vec<Member>, recordings: &[&Recording]) -> Vec<Draft> {
        self.engine.predict(0, members);
        loop {
            let jobs = match self.engine.poll().expect("the engine has a job or an answer") {
                Action::Settle { drafts, .. } => return drafts,
                Action::Start { job: Job::Evaluate(jobs), .. } => jobs,
                Action::Start { job: Job::Shift { excess, .. }, .. } => {
                    self.engine.finish(MODEL, Outcome::Shifted { ranges: vec![0..excess, excess..excess + 100] });
                    continue;
                }
            };
            let (mut tokens, mut replies) = (0, Vec::new());
            for job in jobs {
                let cache = &mut self.caches[job.slot];
                job.erase_from(cache);
                tokens += (job.tokens.len() - common_prefix(&job.tokens, cache)).max(job.outputs);
                *cache = job.tokens;
                let positions = job.answer.len() + 1 - job.outputs..=job.answer.len();
                let guess = |position| Some(recordings[job.sequence? as usize].guess_after(&job.answer[..position]));
                replies.push(Some(Reply { guesses: positions.filter_map(guess).collect(), followed: None }));
            }
            let effort = Effort { tokens, steps: 1, ms: self.spend(seconds(&self.costs.draft, tokens)) };
            self.engine.finish(MODEL, Outcome::Evaluated { replies, effort });
        }
    }

    /// Advances the clock, and returns the milliseconds that a noisy stopwatch shows.
    fn spend(&mut self, seconds: f64) -> f64 {
        self.now += seconds;
        self.stopwatch.read(seconds)
    }
}
