//! The task that owns one engine: it feeds it the calls from JavaScript, in order, and carries out
//! its actions. Calls are served while jobs run. Waking the task takes longer than most of a round's calls do, so those
//! run on the caller's thread whenever the task has nothing to do.
//!
//! A panic may leave the engine in any state, so the task then replaces it with a new one. Each sequence hears of the
//! fault in its replies, and drafts again after its next reset.

use std::any::Any;
use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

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
use crate::runtime::{RUNTIME, Scope, lock};

/// Dropping it uncalled must count as calling it with no replies.
pub type Answer = Box<dyn FnOnce(Vec<DraftReply>) + Send>;
type Command = Box<dyn FnOnce(&mut Actor) + Send>;

/// What the task owns. The actor is absent until its target's vocabulary has been read.
#[derive(Default)]
struct Shared {
    actor: Mutex<Option<Actor>>,
    /// The commands that have been sent and have not run yet.
    queued: AtomicUsize,
}

#[derive(Clone)]
pub struct Commands {
    sender: mpsc::UnboundedSender<Command>,
    shared: Weak<Shared>,
}

impl Commands {
    pub fn send(&self, command: impl FnOnce(&mut Actor) + Send + 'static) {
        self.shared.upgrade().map(|shared| shared.queued.fetch_add(1, Ordering::SeqCst));
        // After the thread's end there is no receiver, and dropping a command settles its promise.
        drop(self.sender.send(Box::new(command)));
    }

    /// For a command that takes only microseconds: runs it at once, unless that would mean waiting or jumping the queue.
    pub fn run_or_send(&self, command: impl FnOnce(&mut Actor) + Send + 'static) {
        if let Some(shared) = self.shared.upgrade()
            && let Ok(mut slot) = shared.actor.try_lock()
            && let Some(actor) = slot.as_mut().filter(|_| shared.queued.load(Ordering::SeqCst) == 0)
        {
            actor.guarded(command);
            return actor.guarded(Actor::act);
        }
        self.send(command);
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
    /// These three bring it into a new engine: all that outlasts an answer, with its model and slot, and the latest
    /// event for each side text and for its costs.
    config: Config,
    model: (Option<ModelId>, Option<usize>),
    side_texts: HashMap<Discriminant<Event>, Event>,
    /// Whether it was in an engine that panicked, and has not been reset since.
    is_lost: bool,
}

pub struct Actor {
    pub engine: Engine,
    target: Target,
    /// Counts the engines, so that a job of an earlier one is recognized.
    restarts: u32,
    scope: Scope,
    /// For jobs to report on.
    commands: (mpsc::WeakUnboundedSender<Command>, Weak<Shared>),
    sequences: HashMap<SequenceId, Sequence>,
    workers: HashMap<ModelId, (ModelTraits, Arc<Worker>)>,
    waiting: HashMap<Ticket, (Vec<Member>, Answer)>,
    next_ticket: Ticket,
}

/// Starts the task. It ends with this thread's scope, or when all senders are dropped.
pub fn spawn(target: impl FnOnce() -> Target + Send + 'static) -> Commands {
    let (sender, mut receiver) = mpsc::unbounded_channel::<Command>();
    let shared = Arc::<Shared>::default();
    let handle = Commands { sender, shared: Arc::downgrade(&shared) };
    let (scope, commands) = (Scope::nested(), (handle.sender.downgrade(), handle.shared.clone()));
    let (cancellation, tasks, target) = (scope.cancellation.clone(), scope.tasks.clone(), scope.spawn_blocking(target));
    let run = async move {
        let target = target.await.unwrap_or_else(|error| {
            tracing::warn!("The target's vocabulary cannot be read, so drafts come from its tokens alone: {error}");
            Target::default()
        });
        let (engine, (sequences, workers, waiting)) = (Engine::new(target.clone()), Default::default());
        *lock(&shared.actor) =
            Some(Actor { engine, target, restarts: 0, scope, commands, sequences, workers, waiting, next_ticket: 0 });
        while let Some(first) = receiver.recv().await {
            let Some(actor) = &mut *lock(&shared.actor) else { return };
            // Calls come in bursts, and a job for the state between two of them would be wasted.
            for command in std::iter::once(first).chain(std::iter::from_fn(|| receiver.try_recv().ok())) {
                actor.guarded(command);
                shared.queued.fetch_sub(1, Ordering::SeqCst);
            }
            actor.guarded(Actor::act);
        }
    };
    tasks.spawn_on(cancellation.run_until_cancelled_owned(run), RUNTIME.handle());
    handle
}

impl Actor {
    pub fn add_model(&mut self, id: ModelId, traits: ModelTraits, worker: Arc<Worker>) {
        self.engine.add_model(id, traits);
        self.workers.insert(id, (traits, worker));
    }

    pub fn remove_model(&mut self, id: ModelId) {
        self.workers.remove(&id);
        self.engine.remove_model(id);
    }

    pub fn remove_models(&mut self) {
        Vec::from_iter(self.workers.keys().copied()).into_iter().for_each(|id| self.remove_model(id));
    }

    pub fn open(&mut self, id: SequenceId, config: Config, setup: SequenceSetup) {
        let SequenceSetup { host, users_chain, cancellation } = setup;
        let (settings, priority, translation, grammar) = Default::default();
        let sampler = Arc::new(Mutex::new(DraftSampler::new(users_chain.clone())));
        let client = Client { host, cancellation, settings, priority, sampler, translation, grammar };
        let (effort, fault, model, side_texts, is_lost) = Default::default();
        let sequence =
            Sequence { client, users_chain, effort, fault, config: config.clone(), model, side_texts, is_lost };
        self.sequences.insert(id, sequence);
        self.engine.open(id, config);
    }

    pub fn close(&mut self, id: SequenceId) {
        self.sequences.remove(&id);
        self.engine.close(id);
    }

    pub fn set_model(&mut self, id: SequenceId, model: Option<ModelId>, slot: Option<usize>) {
        self.sequences.entry(id).and_modify(|it| (it.model, it.client.translation) = ((model, slot), Arc::default()));
        self.engine.set_model(id, model, slot);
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
        if matches!(event, Event::Input(_) | Event::PredictedOutput(_) | Event::Costs(_)) {
            sequence.side_texts.insert(discriminant(&event), event.clone());
        }
        match (&event, &mut sequence.client.grammar) {
            (Event::Push(tokens), Some((_, since))) => since.extend(tokens),
            (Event::Grammar(new), grammar) => *grammar = new.clone().map(|new| (new, Vec::new())),
            (Event::Reset { .. }, grammar) => *grammar = None,
            _ => {}
        }
        if matches!(event, Event::Reset { .. } | Event::ForgetHistory) {
            if std::mem::take(&mut sequence.is_lost) {
                self.engine.open(id, sequence.config.clone());
                self.engine.set_model(id, sequence.model.0, sequence.model.1);
                sequence.side_texts.values().for_each(|text| self.engine.tell(id, text.clone()));
            }
            sequence.client.sampler = Arc::new(Mutex::new(DraftSampler::new(sequence.users_chain.clone())));
            if sequence.fault.take().is_some() || matches!(event, Event::ForgetHistory) {
                (sequence.client.settings, sequence.client.translation) = Default::default();
            }
        }
        self.engine.tell(id, event);
    }

    pub fn predict(&mut self, members: Vec<Member>, answer: Answer) {
        self.next_ticket += 1;
        self.waiting.insert(self.next_ticket, (members.clone(), answer));
        self.engine.predict(self.next_ticket, members);
    }

    fn guarded(&mut self, work: impl FnOnce(&mut Self)) {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(self))) else { return };
        let fault = format!("The drafting engine failed, and starts afresh with the next answer: {}", text_of(&*panic));
        (self.engine, self.restarts) = (Engine::new(self.target.clone()), self.restarts + 1);
        self.workers.iter().for_each(|(&id, &(traits, _))| self.engine.add_model(id, traits));
        self.sequences.values_mut().for_each(|it| (it.is_lost, it.fault) = (true, Some(fault.clone())));
        for (members, answer) in std::mem::take(&mut self.waiting).into_values() {
            answer(members.iter().map(|member| self.reply(member, Draft::default())).collect());
        }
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

    fn reply(&mut self, member: &Member, draft: Draft) -> DraftReply {
        let Draft { candidates, padded, keeps_shape, spare, is_last } = draft;
        let mut sequence = member.sequence.and_then(|id| self.sequences.get_mut(&id));
        let effort = sequence.as_mut().map(|sequence| std::mem::take(&mut sequence.effort)).unwrap_or_default();
        DraftReply {
            tokens: candidates.into_iter().map(Into::into).collect(),
            padded: padded as u32,
            keeps_shape,
            is_last,
            spare: spare as u32,
            drafting_ms: effort.ms,
            draft_model_tokens: effort.tokens as f64,
            fault: sequence.and_then(|sequence| sequence.fault.clone()),
        }
    }

    fn start(&mut self, model: ModelId, job: Job) {
        let (Some((_, worker)), Some(sender)) = (self.workers.get(&model).cloned(), self.commands.0.upgrade()) else {
            return;
        };
        let commands = Commands { sender, shared: self.commands.1.clone() };
        let (ids, restarts) = (job.sequences(), self.restarts);
        let clients: Vec<_> = ids.iter().map(|id| Some(self.sequences.get(id)?.client.clone())).collect();
        self.scope.spawn_blocking(move || {
            let count = clients.len();
            let done = catch_unwind(AssertUnwindSafe(|| run(&worker, job, clients)))
                .unwrap_or_else(|panic| Err(Error::Evaluation(text_of(&*panic))));
            let (outcome, faults) = done.unwrap_or_else(|error| (Outcome::Failed, vec![Some(error); count]));
            commands.run_or_send(move |actor| {
                if actor.restarts == restarts {
                    actor.finish(model, outcome, ids.into_iter().zip(faults));
                }
            });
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

fn text_of(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    format!("panic: {}", text.unwrap_or("no message"))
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
mod tests;
