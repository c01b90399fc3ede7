//! The task that owns one engine: it feeds it the calls from JavaScript, in order, and carries out
//! its actions. Calls are served while a job runs.

use std::collections::HashMap;
use std::sync::Arc;

use foretoken_core::{Action, Candidate, Demand, Engine, Job, ModelTraits, Outcome, Stats, Target, Ticket, Token};
use foretoken_llama::sampling::{Chain, DraftSampler, Settings};
use foretoken_llama::{Error, Result};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::worker::{Backend, Host, Worker};
use crate::runtime::{RUNTIME, Scope};

/// Dropping it uncalled must count as calling it with no draft.
pub type Answer = Box<dyn FnOnce(Vec<Candidate>) + Send>;

pub enum Command {
    SetTarget(Target),
    SetModel(Option<(Arc<dyn Backend>, ModelTraits)>),
    SetSampling(Settings),
    SetPriority(u32),
    SetPredictedOutput(Vec<Token>),
    SetInput(Vec<Token>),
    ForgetHistory,
    Reset(Vec<Token>),
    MakeRepeatable { cached: usize },
    Prefill { target_backlog: usize, answer: Answer },
    Push(Vec<Token>),
    Predict { demand: Demand, answer: Answer },
    Stop { until_exhausted: bool },
    Verified { size: usize, ms: f64 },
    RolledBack { ms: f64 },
}

#[derive(Clone, Default)]
pub struct Report {
    pub stats: Stats,
    /// Why the model is out of use until the next reset.
    pub fault: Option<String>,
}

pub struct Actor {
    engine: Engine,
    scope: Scope,
    host: Arc<dyn Host>,
    users_chain: Option<Chain>,
    model: Option<(Arc<dyn Backend>, ModelTraits)>,
    settings: Settings,
    priority: u32,
    /// Absent while a job has it, and when the next job needs a new one.
    sampler: Option<DraftSampler>,
    /// Whether the answer that the sampler remembers is over.
    is_sampler_stale: bool,
    job: Option<JoinHandle<(DraftSampler, Result<Outcome>)>>,
    waiting: HashMap<Ticket, Answer>,
    next_ticket: Ticket,
    fault: Option<String>,
    /// A fault that comes back with every request is logged only once.
    logged_fault: Option<String>,
}

impl Actor {
    /// Starts the task. It ends when the scope is cancelled or the sender is dropped.
    pub fn spawn(
        engine: Engine,
        users_chain: Option<Chain>,
        host: Arc<dyn Host>,
        scope: &Scope,
    ) -> (mpsc::UnboundedSender<Command>, watch::Receiver<Report>) {
        let (sender, commands) = mpsc::unbounded_channel();
        let (reports, receiver) = watch::channel(Report::default());
        let actor = Self {
            engine,
            scope: scope.clone(),
            host,
            users_chain,
            model: None,
            settings: Settings::default(),
            priority: 0,
            sampler: None,
            is_sampler_stale: false,
            job: None,
            waiting: HashMap::new(),
            next_ticket: 0,
            fault: None,
            logged_fault: None,
        };
        let task = scope.cancellation.clone().run_until_cancelled_owned(actor.run(commands, reports));
        scope.tasks.spawn_on(task, RUNTIME.handle());
        (sender, receiver)
    }

    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>, reports: watch::Sender<Report>) {
        loop {
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => self.apply(command),
                    None => return,
                },
                Some(ended) = async { Some(self.job.as_mut()?.await) } => {
                    self.job = None;
                    let outcome = ended.map_err(|error| Error::Evaluation(error.to_string())).and_then(|(sampler, outcome)| {
                        self.sampler = Some(sampler);
                        outcome
                    });
                    self.finish(outcome);
                }
            }
            // Calls come in bursts, and a job for the state between two of them would be wasted.
            while let Ok(command) = commands.try_recv() {
                self.apply(command);
            }

            let mut answers = Vec::new();
            while let Some(action) = self.engine.poll() {
                match action {
                    Action::Start(job) => self.start(job),
                    Action::Settle { ticket, draft } => {
                        answers.extend(self.waiting.remove(&ticket).map(|answer| (answer, draft)))
                    }
                }
            }
            reports.send_replace(Report { stats: self.engine.stats().clone(), fault: self.fault.clone() });
            answers.into_iter().for_each(|(answer, draft)| answer(draft));
        }
    }

    fn apply(&mut self, command: Command) {
        match command {
            Command::SetTarget(target) => {
                self.engine.set_target(target);
                self.apply(Command::SetModel(None));
            }
            Command::SetModel(model) => {
                self.engine.set_model(model.as_ref().map(|(_, traits)| *traits));
                (self.model, self.job, self.fault) = (model, None, None);
            }
            Command::SetSampling(settings) if settings == self.settings => {}
            Command::SetSampling(settings) => {
                self.settings = settings;
                self.engine.forget_guesses();
            }
            Command::SetPriority(priority) => self.priority = priority,
            Command::SetPredictedOutput(tokens) => self.engine.set_predicted_output(tokens),
            Command::SetInput(tokens) => self.engine.set_input(&tokens),
            Command::ForgetHistory => {
                self.engine.forget_history();
                (self.settings, self.is_sampler_stale) = (Settings::default(), true);
            }
            Command::Reset(tokens) => {
                self.engine.reset(tokens);
                self.is_sampler_stale = true;
                if self.fault.is_some() {
                    self.apply(Command::SetModel(self.model.clone()));
                }
            }
            Command::MakeRepeatable { cached } => self.engine.make_repeatable(cached),
            Command::Prefill { target_backlog, answer } => {
                let ticket = self.enlist(answer);
                self.engine.prefill(ticket, target_backlog);
            }
            Command::Push(tokens) => self.engine.push(&tokens),
            Command::Predict { demand, answer } => {
                let ticket = self.enlist(answer);
                self.engine.predict(ticket, demand);
            }
            Command::Stop { until_exhausted } => self.engine.stop(until_exhausted),
            Command::Verified { size, ms } => self.engine.verified(size, ms),
            Command::RolledBack { ms } => self.engine.rolled_back(ms),
        }
    }

    fn enlist(&mut self, answer: Answer) -> Ticket {
        self.next_ticket += 1;
        self.waiting.insert(self.next_ticket, answer);
        self.next_ticket
    }

    fn start(&mut self, job: Job) {
        let Some((backend, _)) = &self.model else { return };
        let is_stale = std::mem::take(&mut self.is_sampler_stale);
        let mut sampler =
            self.sampler.take().filter(|_| !is_stale).unwrap_or_else(|| DraftSampler::new(self.users_chain.clone()));
        sampler.configure(self.settings.clone());
        let mut worker = Worker {
            backend: Arc::clone(backend),
            host: Arc::clone(&self.host),
            sampler,
            priority: self.priority,
            cancellation: self.scope.cancellation.clone(),
        };
        self.job = Some(self.scope.spawn_blocking(move || {
            let outcome = worker.run(job);
            (worker.sampler, outcome)
        }));
    }

    fn finish(&mut self, outcome: Result<Outcome>) {
        match outcome {
            Ok(outcome) => self.engine.finish(outcome),
            Err(error) => {
                self.engine.set_model(None);
                self.fault = Some(error.to_string());
                if self.logged_fault != self.fault && !matches!(error, Error::Cancelled) {
                    tracing::warn!("{error}");
                    self.logged_fault.clone_from(&self.fault);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::atomic::{AtomicBool, Ordering};

    use foretoken_core::{Config, Device, Evaluation, Retrieval};
    use foretoken_llama::sampling::{Candidates, Outside};
    use tokio::sync::oneshot;
    use tokio_util::sync::CancellationToken;

    use super::*;

    /// A model that always says 1, but panics the first time.
    #[derive(Default)]
    struct Flaky(AtomicBool);

    impl Backend for Flaky {
        fn evaluate(&self, job: &Evaluation, _: u32, _: &CancellationToken) -> Result<Vec<Candidates>> {
            assert!(self.0.swap(true, Ordering::Relaxed), "injected");
            (0..job.outputs).map(|_| Candidates::from_logits(&[0.0, 9.0])).collect()
        }
    }

    impl Outside for Flaky {
        fn allowed(&self, _: &[Token], tokens: Vec<Token>) -> Result<Vec<Token>> {
            Ok(tokens)
        }

        fn custom(&self, _: usize, _: &[Token], candidates: Candidates) -> Result<Candidates> {
            Ok(candidates)
        }
    }

    impl Host for Flaky {
        fn shift(&self, _: Vec<Token>, _: usize) -> Result<Vec<Range<usize>>> {
            Ok(Vec::new())
        }
    }

    #[test]
    fn a_panic_in_the_model_costs_only_the_drafts_of_one_request() {
        let engine = Engine::new(Config { max_tokens: 2, retrieval: Retrieval::Off, ..Config::default() });
        let flaky = Arc::new(Flaky::default());
        let (commands, reports) = Actor::spawn(engine, None, flaky.clone(), &Scope::nested());
        let send = |command| assert!(commands.send(command).is_ok());
        let request = || {
            let (sender, receiver) = oneshot::channel();
            send(Command::Reset(vec![0]));
            send(Command::Predict { demand: Demand::Everything, answer: Box::new(|draft| drop(sender.send(draft))) });
            receiver.blocking_recv().expect("an answer").iter().map(|candidate| candidate.token).collect::<Vec<_>>()
        };
        let traits =
            ModelTraits { capacity: 64, batch_size: 8, size_ratio: 0.1, own_compute: false, device: Device::Cpu };
        send(Command::SetModel(Some((flaky, traits))));

        assert!(request().is_empty());
        assert_eq!(reports.borrow().fault.as_deref(), Some("The draft model failed: panic: injected"));
        assert_eq!(request(), [1, 1]);
        assert_eq!(reports.borrow().fault, None);
    }
}
