//! The engine of one context. Each method only enqueues a command for the [`actor`], which owns the engine and
//! gives its jobs to a [`worker`]; that asks JavaScript what it must over the [`bridge`].

mod actor;
mod backend;
pub mod bridge;
pub mod types;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use actor::{Commands, SequenceSetup};
use backend::{Backend, NativeBackend};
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
use crate::draft_context::NativeDraftContext;
use crate::error::Error;
use crate::memory::NativeMemory;
use crate::promise::{Settler, in_background};
use crate::runtime::Scope;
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

    /// The model runs in a context of ours, or has these texts and runs through `listener`. Rejects if its tokens cannot become the target's.
    #[napi(
        ts_args_type = "info: ModelInfo, model: NativeDraftContext | TokenTexts, listener: (question: Question, responder: Responder) => void",
        ts_return_type = "Promise<NativeModel>"
    )]
    pub fn add_model<'env>(
        &self,
        env: &'env Env,
        info: ModelInfo,
        model: Either<&NativeDraftContext, &TokenTexts>,
        listener: Listener,
    ) -> napi::Result<Object<'env>> {
        let model = match model {
            Either::A(it) => Either::A(it.context.clone()),
            Either::B(texts) => {
                Either::B((texts.clone(), Bridge { listener, cancellation: Scope::nested().cancellation }))
            }
        };
        let (target, target_texts) = self.target.clone().ok_or(napi::Error::from_reason("It has no target."))?;
        let (commands, is_remote) = (self.commands.clone(), matches!(model, Either::B(_)));
        in_background(env, move || {
            let (vocabulary, backend): (_, Box<dyn Backend>) = match model {
                Either::A(context) => {
                    (context.vocabulary()?, Box::new(NativeBackend { context, threads: info.placement.threads }))
                }
                Either::B((texts, bridge)) => (texts.vocabulary(), Box::new(bridge)),
            };
            let mapping = Mapping::between(target_texts.vocabulary(), vocabulary).map_err(|model| {
                let message = format!(
                    "The draft model has another vocabulary than the target, and the {model}'s tokens cannot be read as text. Use a draft model of the target's family."
                );
                Error::new("ERR_VOCABULARY_MISMATCH", message)
            })?;
            let (id, fit) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), mapping.fit);
            let traits = info.traits(&target, fit, is_remote);
            let worker = Worker { backend, mapping: Arc::new(mapping), capacity: info.capacity as usize };
            commands.send(move |actor| actor.add_model(id, traits, worker));
            Ok(NativeModel { commands, id, fit })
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
        NativeSequence { commands: self.commands.clone(), cancellation, id }
    }

    /// Has a reply for each member, or none at all when the thread ends.
    #[napi(ts_return_type = "Promise<DraftReply[]>")]
    pub fn predict<'env>(&self, env: &'env Env, members: Vec<PassMember>) -> napi::Result<Object<'env>> {
        let (mut settler, promise) = Settler::<Vec<DraftReply>>::new(env, || Ok(Vec::new()))?;
        let members = members.into_iter().map(Into::into).collect();
        self.commands.send(|actor| actor.predict(members, Box::new(move |replies| settler.settle(Ok(replies)))));
        Ok(promise)
    }

    /// Each member is a lane and its number of tokens.
    #[napi]
    pub fn verified(&self, members: Vec<(u32, u32)>, ms: f64) {
        let members = members.into_iter().map(|(lane, size)| (lane, size as usize)).collect();
        self.commands.send(move |actor| actor.engine.verified(members, ms));
    }

    #[napi]
    pub fn checkpointed(&self, ms: f64) {
        self.commands.send(move |actor| actor.engine.checkpointed(ms));
    }

    #[napi]
    pub fn rolled_back(&self, ms: f64) {
        self.commands.send(move |actor| actor.engine.rolled_back(ms));
    }
}

/// A draft model's place in an engine.
#[napi]
pub struct NativeModel {
    commands: Commands,
    id: u32,
    fit: Fit,
}

#[napi]
impl NativeModel {
    #[napi(getter, ts_return_type = "'same' | 'near' | 'text'")]
    pub fn fit(&self) -> String {
        format!("{:?}", self.fit).to_lowercase()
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

    #[napi]
    pub fn set_model(&self, model: Option<&NativeModel>) {
        let (id, model) = (self.id, model.map(|model| model.id));
        self.commands.send(move |actor| actor.set_model(id, model));
    }

    #[napi]
    pub fn set_sampling(&self, sampling: Sampling) {
        let id = self.id;
        self.commands.send(move |actor| actor.set_sampling(id, sampling.into()));
    }

    #[napi]
    pub fn set_priority(&self, priority: u32) {
        let id = self.id;
        self.commands.send(move |actor| actor.set_priority(id, priority));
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
        let id = self.id;
        self.commands.send(move |actor| actor.tell(id, event));
    }
}

impl Drop for NativeSequence {
    fn drop(&mut self) {
        self.close();
    }
}
