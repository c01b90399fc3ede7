//! The engine of one context. Each method is a command for the [`actor`], which owns the engine and
//! gives its jobs to a [`worker`]; that asks JavaScript what it must over the [`bridge`].

mod actor;
mod backend;
pub mod bridge;
pub mod types;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use actor::{Commands, SequenceSetup};
use backend::ContextBackend;
use bridge::{Bridge, Listener};
use foretoken_core::proposer::{KINDS, Ranked, draft_model};
use foretoken_core::vocabulary::{Fit, Mapping};
use foretoken_core::{Config, Event, Target};
use napi::Env;
use napi::bindgen_prelude::{Either, Object, Uint32Array};
use napi_derive::napi;
use tokio_util::sync::CancellationToken;
use types::{DraftReply, EngineConfig, ModelInfo, PassMember, Sampling, TargetInfo};
use worker::Worker;

use crate::chain::NativeChain;
use crate::costs::{BatchTimes, MeasuredCosts};
use crate::draft_context::NativeDraftContext;
use crate::error::{Error, cancelled, coded};
use crate::grammar::NativeGrammars;
use crate::memory::NativeMemory;
use crate::promise::{Settler, in_background};
use crate::runtime::{Scope, lock};
use crate::token_texts::TokenTexts;

/// For sequences and models alike.
static NEXT_ID: AtomicU32 = AtomicU32::new(0);

/// The names under which drafted tokens are counted.
#[napi]
pub fn draft_sources() -> Vec<&'static str> {
    [draft_model::NAME].into_iter().chain(KINDS.map(|kind| kind.name)).collect()
}

/// It ends when it and all its sequences and models have been collected.
#[napi]
pub struct NativeEngine {
    commands: Commands,
    target: Option<(TargetInfo, TokenTexts)>,
}

#[napi]
impl NativeEngine {
    #[napi(constructor)]
    pub fn new(info: Option<TargetInfo>, texts: Option<&TokenTexts>) -> Self {
        let target = info.zip(texts.cloned());
        let copy = target.clone();
        let commands = actor::spawn(move || copy.map_or_else(Target::default, |(info, texts)| info.with(&texts)));
        Self { commands, target }
    }

    /// A borrowed context comes with its model's texts, and `listener` lends it. Rejects if its tokens cannot become the target's.
    #[napi(
        ts_args_type = "info: ModelInfo, context: NativeDraftContext, texts: TokenTexts | undefined, listener: (question: Question, responder: Responder) => void",
        ts_return_type = "Promise<NativeModel>"
    )]
    pub fn add_model<'env>(
        &self,
        env: &'env Env,
        info: ModelInfo,
        context: &NativeDraftContext,
        texts: Option<&TokenTexts>,
        listener: Listener,
    ) -> napi::Result<Object<'env>> {
        let (target, target_texts) = self.target.clone().ok_or(napi::Error::from_reason("It has no target."))?;
        let (commands, texts, cancellation) = (self.commands.clone(), texts.cloned(), Scope::nested().cancellation);
        let lender = texts.is_some().then(|| (context.loan.clone(), Bridge { listener, cancellation }));
        let backend = ContextBackend { context: context.context.clone(), threads: info.placement.threads, lender };
        in_background(env, move || {
            let vocabulary = texts.map_or_else(|| backend.context.vocabulary(), |texts| Ok(texts.vocabulary()))?;
            let mapping = Mapping::between(target_texts.vocabulary(), vocabulary).map_err(|model| {
                let message = format!(
                    "The draft model has another vocabulary than the target, and the {model}'s tokens cannot be read as text. Use a draft model of the target's family."
                );
                Error::new("ERR_VOCABULARY_MISMATCH", message)
            })?;
            let (id, fit) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), mapping.fit);
            let (traits, capacity) = (info.traits(&target, fit), info.capacity as usize);
            let worker = Arc::new(Worker { backend: Box::new(backend), mapping: Arc::new(mapping), capacity });
            let (weak, batch_size) = (Arc::downgrade(&worker), traits.batch_size);
            commands.send(move |actor| actor.add_model(id, traits, worker));
            Ok(NativeModel { commands, id, fit, worker: weak, batch_size })
        })
    }

    /// Frees what it holds for draft models, which may outlive the target.
    #[napi]
    pub fn remove_models(&self) {
        self.commands.send(actor::Actor::remove_models);
    }

    /// `sampler` is copied as it is now.
    #[napi(
        ts_args_type = "config: EngineConfig, listener: (question: Question, responder: Responder) => void, sampler?: NativeChain, memory?: NativeMemory"
    )]
    pub fn open(
        &self,
        config: EngineConfig,
        listener: Listener,
        sampler: Option<&NativeChain>,
        memory: Option<&NativeMemory>,
    ) -> NativeSequence {
        let (id, cancellation) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), Scope::nested().cancellation);
        let setup = SequenceSetup {
            host: Arc::new(Bridge { listener, cancellation: cancellation.clone() }),
            users_chain: sampler.map(|sampler| sampler.chain.clone()),
            cancellation: cancellation.clone(),
        };
        let config = Config { memory: memory.map(|it| it.memory.clone()), ..config.into() };
        self.commands.send(move |actor| actor.open(id, config, setup));
        NativeSequence { commands: self.commands.clone(), cancellation, has_slow_grammar: Arc::default(), id }
    }

    /// Has a reply for each member, or none at all when the thread ends. It is a promise only if they are not ready.
    #[napi(ts_return_type = "DraftReply[] | Promise<DraftReply[]>")]
    pub fn predict<'env>(
        &self,
        env: &'env Env,
        members: Vec<PassMember>,
    ) -> napi::Result<Either<Vec<DraftReply>, Object<'env>>> {
        // The replies or the promise, whichever is there first.
        let meeting = Arc::<Mutex<(Option<Vec<DraftReply>>, Option<Settler<Vec<DraftReply>>>)>>::default();
        let (members, theirs) = (members.into_iter().map(Into::into).collect(), meeting.clone());
        let answer = move |replies| match &mut *lock(&theirs) {
            (_, Some(settler)) => settler.settle(Ok(replies)),
            (early, None) => *early = Some(replies),
        };
        self.commands.run_or_send(|actor| actor.predict(members, Box::new(answer)));
        let mut meeting = lock(&meeting);
        if let Some(replies) = meeting.0.take() {
            return Ok(Either::A(replies));
        }
        let (settler, promise) = Settler::new(env, || Ok(Vec::new()))?;
        meeting.1 = Some(settler);
        Ok(Either::B(promise))
    }

    /// Each member is a lane and its number of tokens.
    #[napi]
    pub fn verified(&self, members: Vec<(u32, u32)>, ms: f64) {
        let members = members.into_iter().map(|(lane, size)| (lane, size as usize)).collect();
        self.commands.run_or_send(move |actor| actor.engine.verified(members, ms));
    }

    #[napi]
    pub fn checkpointed(&self, ms: f64) {
        self.commands.run_or_send(move |actor| actor.engine.checkpointed(ms));
    }

    #[napi]
    pub fn rolled_back(&self, ms: f64, carried: u32) {
        self.commands.run_or_send(move |actor| actor.engine.rolled_back(ms, carried as usize));
    }
}

/// A draft model's place in an engine.
#[napi]
pub struct NativeModel {
    commands: Commands,
    id: u32,
    fit: Fit,
    worker: Weak<Worker>,
    batch_size: usize,
}

#[napi]
impl NativeModel {
    #[napi(getter, ts_return_type = "'same' | 'near' | 'text'")]
    pub fn fit(&self) -> String {
        format!("{:?}", self.fit).to_lowercase()
    }

    /// Times its batches in this slot, and leaves that empty.
    #[napi(ts_return_type = "Promise<BatchTimes>")]
    pub fn survey<'env>(&self, env: &'env Env, slot: u32) -> napi::Result<Object<'env>> {
        let (worker, largest, cancellation) = (self.worker.clone(), self.batch_size, Scope::nested().cancellation);
        in_background(env, move || {
            let survey = worker.upgrade().ok_or_else(cancelled)?.survey(slot as usize, largest, &cancellation);
            Ok(BatchTimes::from(&survey.map_err(coded)?))
        })
    }

    /// Takes it out of the engine, and frees the tables between its tokens and the target's.
    #[napi]
    pub fn close(&self) {
        let id = self.id;
        self.commands.send(move |actor| actor.remove_model(id));
    }
}

impl Drop for NativeModel {
    fn drop(&mut self) {
        self.close();
    }
}

/// A predictor's place in an engine.
#[napi]
pub struct NativeSequence {
    commands: Commands,
    cancellation: CancellationToken,
    /// Until the next reset.
    has_slow_grammar: Arc<AtomicBool>,
    #[napi(readonly)]
    pub id: u32,
}

#[napi]
impl NativeSequence {
    /// Its rounds wait for `setModel`.
    #[napi]
    pub fn expect_model(&self) {
        let id = self.id;
        self.commands.send(move |actor| actor.engine.expect_model(id));
    }

    /// Without a slot, it gets the model's least used one.
    #[napi]
    pub fn set_model(&self, model: Option<&NativeModel>, slot: Option<u32>) {
        let (id, model, slot) = (self.id, model.map(|model| model.id), slot.map(|slot| slot as usize));
        self.commands.send(move |actor| actor.set_model(id, model, slot));
    }

    #[napi]
    pub fn set_costs(&self, costs: MeasuredCosts) {
        self.tell(Event::Costs(costs.into()));
    }

    #[napi]
    pub fn set_sampling(&self, sampling: Sampling) {
        let id = self.id;
        self.commands.run_or_send(move |actor| actor.set_sampling(id, sampling.into()));
    }

    /// Takes the `AddonGrammarEvaluationState` that binds the next token, if one does. Returns whether it has a copy of it.
    #[napi]
    pub fn set_grammar(&self, env: Env, grammars: &NativeGrammars, state: Option<Object>) -> bool {
        let grammar = state.and_then(|state| grammars.copy(env, state, self.has_slow_grammar.clone()));
        let is_copied = grammar.is_some();
        self.tell(Event::Grammar(grammar));
        is_copied
    }

    #[napi]
    pub fn set_priority(&self, priority: u32) {
        let id = self.id;
        self.commands.run_or_send(move |actor| actor.set_priority(id, priority));
    }

    #[napi]
    pub fn set_predicted_output(&self, tokens: Uint32Array) {
        self.tell(Event::PredictedOutput(tokens.to_vec()));
    }

    #[napi]
    pub fn set_input(&self, tokens: Uint32Array) {
        self.tell(Event::Input(tokens.to_vec()));
    }

    #[napi]
    pub fn forget_history(&self) {
        self.tell(Event::ForgetHistory);
    }

    #[napi]
    pub fn reset(&self, tokens: Uint32Array, cached: u32, is_repeatable: bool) {
        self.has_slow_grammar.store(false, Ordering::Relaxed);
        self.tell(Event::Reset { tokens: tokens.to_vec(), cached: cached as usize, is_repeatable });
    }

    #[napi]
    pub fn push(&self, tokens: Uint32Array) {
        self.tell(Event::Push(tokens.to_vec()));
    }

    /// Each is a refuted token, the target's top token after it, and that one's probability.
    #[napi]
    pub fn hear_candidates(&self, ranked: Vec<(u32, u32, f64)>) {
        let ranked = ranked.into_iter().map(|(after, token, probability)| Ranked { after, token, probability });
        self.tell(Event::Candidates(ranked.collect()));
    }

    #[napi]
    pub fn stop(&self, until_exhausted: bool) {
        self.tell(Event::Stop { until_exhausted });
    }

    #[napi]
    pub fn end(&self, length: u32) {
        self.tell(Event::End { length: length as usize });
    }

    /// Ends a job that is running for it alone, and settles its promises.
    #[napi]
    pub fn close(&self) {
        let id = self.id;
        self.commands.send(move |actor| actor.close(id));
        self.cancellation.cancel();
    }

    fn tell(&self, event: Event) {
        let is_quick = matches!(&event, Event::Push(tokens) if tokens.len() == 1)
            || matches!(event, Event::Candidates(_) | Event::Grammar(_) | Event::Stop { .. });
        let (id, commands) = (self.id, &self.commands);
        let tell = move |actor: &mut actor::Actor| actor.tell(id, event);
        if is_quick { commands.run_or_send(tell) } else { commands.send(tell) }
    }
}

impl Drop for NativeSequence {
    fn drop(&mut self) {
        self.close();
    }
}
