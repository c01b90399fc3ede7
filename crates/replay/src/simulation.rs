//! The verification loop and the draft model, as a table and recordings.

use std::sync::Arc;

use foretoken_core::estimate::{CostTable, Survey, Timings};
use foretoken_core::vocabulary::Vocabulary;
use foretoken_core::{
    Action, Config, Demand, Draft, Effort, Engine, Evaluation, Event, Gathering, Job, Member, Memory, ModelTraits,
    Next, Outcome, Retrieval, Target, Token, Work, batches_of, common_prefix,
};

use crate::costs::{Runner, seconds};
use crate::stopwatch::Stopwatch;
use crate::{Costs, Recording, Run};

const MODEL: u32 = 0;
const SLOTS: usize = 8;
const BATCH_SIZE: usize = 512;

#[derive(Clone)]
pub struct Setup {
    pub config: Config,
    pub has_model: bool,
    /// Whether node-llama-cpp's loop checks the drafts, which accepts one token a round.
    pub is_host_loop: bool,
    /// Whether the answer is also given as the predicted output.
    pub knows_answer: bool,
    /// Whether drafts must follow from the table of costs alone.
    pub is_repeatable: bool,
    /// The seconds that each answer's consumer takes for a token. Those that are left out take none.
    pub consumers: Vec<f64>,
    /// The target's, which a memory needs.
    pub vocabulary: Option<Arc<Vocabulary>>,
    /// For the noise in the timings of the table of costs, and in those of the answers.
    pub survey_seed: u64,
    pub seed: u64,
}

impl Setup {
    /// `createSpeculativeSequence`, with or without a draft model.
    pub fn adaptive(has_model: bool) -> Self {
        Self {
            config: Config::default(),
            has_model,
            is_host_loop: false,
            knows_answer: false,
            is_repeatable: false,
            vocabulary: None,
            consumers: Vec::new(),
            survey_seed: 0,
            seed: 0,
        }
    }

    /// `DraftSequenceTokenPredictor` on the host's own loop.
    pub fn drop_in() -> Self {
        let config = Config {
            max_tokens: 16,
            min_confidence: 0.6,
            fills_with_doubtful: true,
            retrieval: Retrieval::Off,
            ..Config::default()
        };
        Self { config, is_host_loop: true, ..Self::adaptive(true) }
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
    gathering: Gathering,
    costs: &'a Costs,
    table: CostTable,
    target: Runner<'a>,
    draft: Runner<'a>,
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
        let (size_ratio, batch_size) = (costs.size_ratio, BATCH_SIZE);
        engine.add_model(MODEL, ModelTraits { slots: SLOTS, batch_size, size_ratio, device, ..Default::default() });

        let mut target = Runner::new(&costs.target, costs.target_change);
        let mut draft = Runner::new(&costs.draft, costs.draft_change);
        let mut stopwatch = Stopwatch::new(setup.survey_seed);
        let table = CostTable {
            target: time(Survey::of_target(BATCH_SIZE), |size| stopwatch.read(target.evaluate(size, size))),
            draft: Some(time(Survey::of_draft(BATCH_SIZE), |size| stopwatch.read(draft.evaluate(size, 1)))),
            ..CostTable::default()
        };
        let (gathering, stopwatch) = (Gathering::new(BATCH_SIZE, costs.device != "gpu"), Stopwatch::new(setup.seed));
        Self { setup, engine, gathering, costs, table, target, draft, caches: Default::default(), now: 0.0, stopwatch }
    }

    /// Answers up to eight requests at once, each on a new sequence. All prompts are read first.
    pub fn answer(&mut self, recordings: &[&Recording]) -> Vec<Run> {
        let mut runs: Vec<Run> = (0..recordings.len() as u32).map(|id| self.read_prompt(id, recordings)).collect();
        let (start, changes) = (self.now, [self.target.changes, self.draft.changes]);
        // When each answer is back from its consumer, if it is away.
        let mut returns = vec![Some(start); runs.len()];
        loop {
            for (id, away) in (0..).zip(&mut returns) {
                if let Some(time) = away.take_if(|&mut time| time <= self.now) {
                    self.gathering.enter(id, 1e3 * time);
                    self.gathering.join(
                        id,
                        id,
                        Work::Token { room_alone: BATCH_SIZE - 1, room_shared: BATCH_SIZE - 1 },
                    );
                }
            }
            let next_return = returns.iter().flatten().copied().reduce(f64::min);
            match (self.gathering.next(1e3 * self.now), next_return) {
                (Next::Idle, None) => return runs,
                (Next::Idle, Some(time)) => self.now = time,
                (Next::Wait(ms), time) => self.now = (self.now + ms / 1e3).min(time.unwrap_or(f64::INFINITY)),
                (Next::Pass(members), _) => {
                    for (id, draft) in self.pass(members, recordings) {
                        let run = &mut runs[id as usize];
                        returns[id as usize] = self.accept(id, &draft, run, &recordings[id as usize].answer, start);
                        run.changes = [self.target.changes - changes[0], self.draft.changes - changes[1]];
                    }
                }
            }
        }
    }

    fn read_prompt(&mut self, id: u32, recordings: &[&Recording]) -> Run {
        let (Setup { config, has_model, knows_answer, is_repeatable, .. }, recording) =
            (self.setup.clone(), recordings[id as usize]);
        self.gathering.begin(id);
        self.engine.open(id, config);
        self.engine.set_model(id, has_model.then_some(MODEL), None);
        self.engine.tell(
            id,
            Event::Costs(CostTable { draft: self.table.draft.clone().filter(|_| has_model), ..self.table.clone() }),
        );
        if knows_answer {
            self.engine.tell(id, Event::PredictedOutput(recording.answer.clone()));
        }
        self.engine.tell(id, Event::Reset { tokens: recording.prompt.clone(), cached: 0, is_repeatable });
        let (start, size) = (self.now, recording.prompt.len());
        self.predict(vec![Member::alone(id, Demand::Prompt { size, unread: 0 })], recordings);
        self.engine.tell(id, Event::Push(recording.answer[..1].to_vec()));
        self.target.evaluate(size, 1);
        let plain = self.costs.plain_seconds(&[recording]) / (recording.answer.len() - 1) as f64;
        Run::new(plain, seconds(&self.costs.target, size), self.now - start)
    }

    /// Drafts for the members, and has the target check the drafts.
    fn pass(&mut self, members: Vec<(u32, u32, Demand)>, recordings: &[&Recording]) -> Vec<(u32, Draft)> {
        let (is_host_loop, overhead) = (self.setup.is_host_loop, self.costs.overhead);
        let member = |&(id, lane, demand): &(u32, u32, Demand)| {
            let demand = if is_host_loop { Demand::HostLoop { room: BATCH_SIZE - 1 } } else { demand };
            Member { sequence: Some(id), lane, demand }
        };
        let drafts = self.predict(members.iter().map(member).collect(), recordings);
        let drafts: Vec<(u32, Draft)> = members.iter().map(|member| member.0).zip(drafts).collect();
        let sizes: Vec<_> = drafts.iter().map(|(id, it)| (*id, 1 + it.candidates.len().max(it.padded))).collect();
        let batches: f64 = batches_of(sizes.clone()).into_iter().map(|size| self.target.evaluate(size, size)).sum();
        // The host's loop samples each position, and ours only those that it gets to.
        let sampled = if is_host_loop { sizes.iter().map(|size| size.1).sum() } else { 0 };
        let round = if drafts.iter().all(|it| it.1.is_last) { 0.0 } else { overhead.round };
        let ms = self.spend(batches + overhead.pass + round + overhead.sampler * sampled as f64);
        self.engine.verified(sizes, ms);
        self.gathering.passed(ms);
        drafts
    }

    /// Takes the tokens that a draft gains, and returns when the consumer has had them all, unless the answer is over.
    fn accept(&mut self, id: u32, draft: &Draft, run: &mut Run, answer: &[Token], start: f64) -> Option<f64> {
        let (rest, overhead) = (&answer[run.times.len()..], self.costs.overhead);
        let usable = if self.setup.is_host_loop { 1 } else { usize::MAX };
        let gained = rest.len().min(common_prefix(&draft.tokens(), rest).min(usable) + 1);
        self.engine.tell(id, Event::Push(rest[..gained].to_vec()));
        self.now += gained as f64 * (overhead.token + if self.setup.is_host_loop { 0.0 } else { overhead.choice });
        run.record(draft, gained, self.now - start);
        if gained == rest.len() {
            self.engine.tell(id, Event::End { length: answer.len() });
            self.engine.close(id);
            self.gathering.excuse(id);
            return None;
        }
        self.gathering.leave(id, 1e3 * self.now);
        Some(self.now + gained as f64 * self.setup.consumers.get(id as usize).unwrap_or(&0.0))
    }

    /// Does the engine's jobs until it answers.
    fn predict(&mut self, members: Vec<Member>, recordings: &[&Recording]) -> Vec<Draft> {
        self.engine.predict(0, members);
        loop {
            let outcome = match self.engine.poll().expect("the engine has a job or an answer") {
                Action::Settle { drafts, .. } => return drafts,
                Action::Start { job: Job::Evaluate(jobs), .. } => self.evaluate(jobs, recordings),
                Action::Start { job: Job::Shift { excess, .. }, .. } => {
                    Outcome::Shifted { ranges: vec![0..excess, excess..excess + 100] }
                }
            };
            self.engine.finish(MODEL, outcome);
        }
    }

    fn evaluate(&mut self, jobs: Vec<Evaluation>, recordings: &[&Recording]) -> Outcome {
        let (mut new_tokens, mut replies) = (Vec::new(), Vec::new());
        let outputs = jobs.iter().map(|job| job.outputs).sum();
        let batch_size = jobs.iter().map(|job| job.batch_size).reduce(|a, b| a.and(b)).flatten();
        for job in jobs {
            let cache = &mut self.caches[job.slot];
            job.erase_from(cache);
            new_tokens.push((job.tokens.len() - common_prefix(&job.tokens, cache)).max(job.outputs));
            *cache = job.tokens;
            let positions = job.answer.len() + 1 - job.outputs..=job.answer.len();
            let guess = |position| Some(recordings[job.sequence? as usize].guess_after(&job.answer[..position]));
            replies.push(Some(positions.filter_map(guess).collect()));
        }
        let (count, size) = match (batch_size, new_tokens.iter().max()) {
            (Some(size), Some(most)) => (most.div_ceil(size), size * new_tokens.len()),
            _ => (1, new_tokens.iter().sum()),
        };
        let (tokens, seconds) = (count * size, (0..count).map(|_| self.draft.evaluate(size, outputs)).sum());
        Outcome::Evaluated { replies, effort: Effort { tokens, ms: self.spend(seconds) } }
    }

    /// Advances the clock, and returns the milliseconds that a noisy stopwatch shows.
    fn spend(&mut self, seconds: f64) -> f64 {
        self.now += seconds;
        self.stopwatch.read(seconds)
    }
}

fn time(mut survey: Survey, mut milliseconds: impl FnMut(usize) -> f64) -> Timings {
    while let Some(size) = survey.next_size() {
        survey.record(milliseconds(size));
    }
    survey.timings()
}
