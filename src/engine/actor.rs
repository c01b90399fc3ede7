//! The task that owns one engine: it feeds it the calls from JavaScript, in order, and carries out
//! its actions. Calls are served while jobs run.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use foretoken_core::{
    Action, Config, Draft, Effort, Engine, Event, Job, Member, ModelId, ModelTraits, Outcome, SequenceId, Target,
    Ticket,
};
use foretoken_llama::sampling::{Chain, DraftSampler, Settings};
use foretoken_llama::{Error, Result};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::types::DraftReply;
use super::worker::{Client, Host, Worker};
use crate::runtime::{RUNTIME, Scope};

/// Dropping it uncalled must count as calling it with no replies.
pub type Answer = Box<dyn FnOnce(Vec<DraftReply>) + Send>;
type Command = Box<dyn FnOnce(&mut Actor) + Send>;

#[derive(Clone)]
pub struct Commands(mpsc::UnboundedSender<Command>);

impl Commands {
    pub fn send(&self, command: impl FnOnce(&mut Actor) + Send + 'static) {
        // After the thread's end there is no receiver, and dropping a command settles its promise.
        drop(self.0.send(Box::new(command)));
    }
}

pub struct SequenceSetup {
    pub host: Arc<dyn Host>,
    pub users_chain: Option<Chain>,
    pub cancellation: CancellationToken,
}

struct Sequence {
    client: Client,
    users_chain: Option<Chain>,
    /// Of all the jobs that it has been in since its latest reply.
    effort: Effort,
    /// Why the model is out of use until the next reset.
    fault: Option<String>,
}

pub struct Actor {
    pub engine: Engine,
    scope: Scope,
    /// For jobs to report on.
    commands: mpsc::WeakUnboundedSender<Command>,
    sequences: HashMap<SequenceId, Sequence>,
    workers: HashMap<ModelId, Arc<Worker>>,
    waiting: HashMap<Ticket, (Vec<Member>, Answer)>,
    next_ticket: Ticket,
}

/// Starts the task. It ends with this thread's scope, or when all senders are dropped.
pub fn spawn(target: impl FnOnce() -> Target + Send + 'static) -> Commands {
    let (sender, mut receiver) = mpsc::unbounded_channel::<Command>();
    let (scope, commands) = (Scope::nested(), sender.downgrade());
    let (cancellation, tasks, target) = (scope.cancellation.clone(), scope.tasks.clone(), scope.spawn_blocking(target));
    let run = async move {
        let (engine, (sequences, workers, waiting)) = (Engine::new(target.await.ok()?), Default::default());
        let mut actor = Actor { engine, scope, commands, sequences, workers, waiting, next_ticket: 0 };
        while let Some(command) = receiver.recv().await {
            command(&mut actor);
            // Calls come in bursts, and a job for the state between two of them would be wasted.
            while let Ok(command) = receiver.try_recv() {
                command(&mut actor);
            }
            actor.act();
        }
        Some(())
    };
    tasks.spawn_on(cancellation.run_until_cancelled_owned(run), RUNTIME.handle());
    Commands(sender)
}

impl Actor {
    pub fn add_model(&mut self, id: ModelId, traits: ModelTraits, worker: Worker) {
        self.engine.add_model(id, traits);
        self.workers.insert(id, Arc::new(worker));
    }

    pub fn remove_model(&mut self, id: ModelId) {
        self.engine.remove_model(id);
        self.workers.remove(&id);
    }

    pub fn open(&mut self, id: SequenceId, config: Config, setup: SequenceSetup) {
        let SequenceSetup { host, users_chain, cancellation } = setup;
        let (settings, priority, translation) = Default::default();
        let sampler = Arc::new(Mutex::new(DraftSampler::new(users_chain.clone())));
        let client = Client { host, cancellation, settings, priority, sampler, translation };
        self.sequences.insert(id, Sequence { client, users_chain, effort: Effort::default(), fault: None });
        self.engine.open(id, config);
    }

    pub fn close(&mut self, id: SequenceId) {
        self.engine.close(id);
        self.sequences.remove(&id);
    }

    pub fn set_model(&mut self, id: SequenceId, model: Option<ModelId>) {
        self.engine.set_model(id, model);
        self.sequences.entry(id).and_modify(|sequence| sequence.client.translation = Arc::default());
    }

    pub fn set_sampling(&mut self, id: SequenceId, settings: Settings) {
        let Some(Sequence { client, .. }) = self.sequences.get_mut(&id) else { return };
        if client.settings != settings {
            self.engine.tell(id, Event::ForgetGuesses);
        }
        client.settings = settings;
    }

    pub fn set_priority(&mut self, id: SequenceId, priority: u32) {
        self.sequences.entry(id).and_modify(|sequence| sequence.client.priority = priority);
    }

    pub fn tell(&mut self, id: SequenceId, event: Event) {
        let Some(sequence) = self.sequences.get_mut(&id) else { return };
        if matches!(event, Event::Reset { .. } | Event::ForgetHistory) {
            sequence.client.sampler = Arc::new(Mutex::new(DraftSampler::new(sequence.users_chain.clone())));
            if sequence.fault.take().is_some() || matches!(event, Event::ForgetHistory) {
                (sequence.client.settings, sequence.client.translation) = Default::default();
            }
        }
        self.engine.tell(id, event);
    }

    pub fn predict(&mut self, members: Vec<Member>, answer: Answer) {
        self.next_ticket += 1;
        self.engine.predict(self.next_ticket, members.clone());
        self.waiting.insert(self.next_ticket, (members, answer));
    }

    fn act(&mut self) {
        while let Some(action) = self.engine.poll() {
            match action {
                Action::Start { model, job } => self.start(model, job),
                Action::Settle { ticket, drafts } => {
                    let Some((members, answer)) = self.waiting.remove(&ticket) else { continue };
                    answer(members.iter().zip(drafts).map(|(member, draft)| self.reply(member, draft)).collect());
                }
            }
        }
    }

    fn reply(&mut self, member: &Member, Draft { candidates, padded, spare }: Draft) -> DraftReply {
        let mut sequence = member.sequence.and_then(|id| self.sequences.get_mut(&id));
        let effort = sequence.as_mut().map(|sequence| std::mem::take(&mut sequence.effort)).unwrap_or_default();
        DraftReply {
            tokens: candidates.into_iter().map(Into::into).collect(),
            padded: padded as u32,
            spare: spare as u32,
            drafting_ms: effort.ms,
            draft_model_tokens: effort.tokens as f64,
            fault: sequence.and_then(|sequence| sequence.fault.clone()),
        }
    }

    fn start(&mut self, model: ModelId, job: Job) {
        let (Some(worker), Some(commands)) = (self.workers.get(&model).cloned(), self.commands.upgrade()) else {
            return;
        };
        let ids = job.sequences();
        let clients: Vec<_> = ids.iter().map(|id| Some(self.sequences.get(id)?.client.clone())).collect();
        self.scope.spawn_blocking(move || {
            let count = clients.len();
            let done = catch_unwind(AssertUnwindSafe(|| run(&worker, job, clients))).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
                Err(Error::Evaluation(format!("panic: {}", text.unwrap_or("no message"))))
            });
            let (outcome, faults) = done.unwrap_or_else(|error| (Outcome::Failed, vec![Some(error); count]));
            Commands(commands).send(move |actor| actor.finish(model, outcome, ids.into_iter().zip(faults)));
        });
    }

    fn finish(&mut self, model: ModelId, outcome: Outcome, faults: impl Iterator<Item = (SequenceId, Option<Error>)>) {
        let effort = if let Outcome::Evaluated { effort, .. } = &outcome { *effort } else { Effort::default() };
        for (id, fault) in faults {
            let Some(sequence) = self.sequences.get_mut(&id) else { continue };
            sequence.effort.ms += effort.ms;
            sequence.effort.tokens += effort.tokens;
            sequence.fault = fault.map(|fault| fault.to_string()).or(sequence.fault.take());
        }
        self.engine.finish(model, outcome);
    }
}

/// Returns the outcome, and what went wrong for each sequence.
fn run(worker: &Worker, job: Job, clients: Vec<Option<Client>>) -> Result<(Outcome, Vec<Option<Error>>)> {
    match job {
        Job::Shift { tokens, excess, .. } => {
            let client = clients.into_iter().flatten().next().ok_or(Error::Cancelled)?;
            Ok((Outcome::Shifted { ranges: client.host.shift(tokens, excess)? }, Vec::new()))
        }
        Job::Evaluate(jobs) => {
            let clients = clients.into_iter().chain(std::iter::repeat(None));
            let (replies, effort) = worker.evaluate(jobs.into_iter().zip(clients).collect())?;
            let faults = replies.iter().map(|reply| reply.as_ref().err().cloned()).collect();
            Ok((Outcome::Evaluated { replies: replies.into_iter().map(Result::ok).collect(), effort }, faults))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::atomic::{AtomicBool, Ordering};

    use foretoken_core::vocabulary::{Mapping, TokenType, Vocabulary};
    use foretoken_core::{Demand, Retrieval, Token};
    use foretoken_llama::sampling::{Candidates, Outside};
    use foretoken_llama::{Interrupt, Request};
    use tokio::sync::oneshot;

    use super::super::backend::{Backend, Rows, Served};
    use super::*;

    /// A model that always says 1, but panics the first time.
    #[derive(Default)]
    struct Flaky(AtomicBool);

    impl Backend for Flaky {
        fn evaluate(&self, _: Vec<Request>, _: u32, _: Interrupt) -> Result<Served> {
            assert!(self.0.swap(true, Ordering::Relaxed), "injected");
            let rows = vec![Rows { candidates: vec![Candidates::from_logits(&[0.0, 9.0])?], followed: None }];
            Ok(Served { rows, tokens: 1, steps: 1 })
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
        let commands = spawn(Target::default);
        commands.send(|actor| {
            let vocabulary = Arc::new(Vocabulary::new("gpt2", [("a", TokenType::Normal), ("b", TokenType::Normal)]));
            let mapping = Arc::new(Mapping::between(vocabulary.clone(), vocabulary).expect("the same tokens"));
            actor.add_model(
                1,
                ModelTraits::default(),
                Worker { backend: Box::<Flaky>::default(), mapping, capacity: 64 },
            );
            let setup =
                SequenceSetup { host: Arc::<Flaky>::default(), users_chain: None, cancellation: Default::default() };
            actor.open(0, Config { max_tokens: 2, retrieval: Retrieval::Off, ..Config::default() }, setup);
            actor.set_model(0, Some(1));
        });
        let request = || {
            let (sender, receiver) = oneshot::channel();
            commands.send(|actor| {
                actor.tell(0, Event::Reset { tokens: vec![0], cached: 0, is_repeatable: false });
                actor.predict(vec![Member::alone(0, Demand::Everything)], Box::new(|it| drop(sender.send(it))));
            });
            let reply = receiver.blocking_recv().expect("an answer").remove(0);
            (reply.tokens.iter().map(|drafted| drafted.token).collect::<Vec<_>>(), reply.fault)
        };

        assert_eq!(request(), (vec![], Some("The draft model failed: panic: injected".into())));
        assert_eq!(request(), (vec![1, 1], None));
    }
}
