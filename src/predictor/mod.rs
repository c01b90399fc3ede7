//! The predictor. Each method only enqueues a command for the [`actor`], which owns the engine and
//! gives its jobs to a [`worker`]; that asks JavaScript what it must over the [`bridge`].

mod actor;
pub mod bridge;
pub mod types;
mod worker;

use std::sync::Arc;

use actor::{Actor, Answer, Command, Report};
use bridge::{Bridge, Listener};
use foretoken_core::{Demand, Engine};
use napi::Env;
use napi::bindgen_prelude::{Object, Uint32Array};
use napi_derive::napi;
use tokio::sync::{mpsc, watch};
use types::{DraftedToken, EngineConfig, EngineReport, LoopDemand, ModelInfo, Sampling, TargetInfo};
use worker::{Backend, NativeBackend};

use crate::chain::NativeChain;
use crate::promise::Settler;
use crate::runtime::Scope;
use crate::sequence::NativeSequence;

#[napi]
pub struct NativePredictor {
    commands: mpsc::UnboundedSender<Command>,
    reports: watch::Receiver<Report>,
    bridge: Arc<Bridge>,
}

#[napi]
impl NativePredictor {
    /// `sampler` is copied as it is now.
    #[napi(
        constructor,
        ts_args_type = "config: EngineConfig, listener: (question: Question, responder: Responder) => void, sampler?: NativeChain"
    )]
    pub fn new(config: EngineConfig, listener: Listener, sampler: Option<&NativeChain>) -> Self {
        let scope = Scope::nested();
        let bridge = Arc::new(Bridge { listener, cancellation: scope.cancellation.clone() });
        let chain = sampler.map(|sampler| sampler.chain.clone());
        let (commands, reports) = Actor::spawn(Engine::new(config.into()), chain, bridge.clone(), &scope);
        Self { commands, reports, bridge }
    }

    /// Forgets the text, the timings and the model.
    #[napi]
    pub fn set_target(&self, target: TargetInfo) {
        self.send(Command::SetTarget(target.into()));
    }

    /// Without a sequence, the model's work goes to the listener.
    #[napi]
    pub fn set_model(&self, model: ModelInfo, sequence: Option<&NativeSequence>) {
        let backend: Arc<dyn Backend> = match sequence {
            Some(sequence) => Arc::new(NativeBackend { context: sequence.context.clone(), threads: model.threads }),
            None => self.bridge.clone(),
        };
        self.send(Command::SetModel(Some((backend, model.into()))));
    }

    #[napi]
    pub fn set_sampling(&self, sampling: Sampling) {
        self.send(Command::SetSampling(sampling.into()));
    }

    #[napi]
    pub fn set_predicted_output(&self, tokens: Uint32Array) {
        self.send(Command::SetPredictedOutput(tokens.to_vec()));
    }

    #[napi]
    pub fn set_input(&self, tokens: Uint32Array) {
        self.send(Command::SetInput(tokens.to_vec()));
    }

    #[napi]
    pub fn forget_history(&self) {
        self.send(Command::ForgetHistory);
    }

    #[napi]
    pub fn reset(&self, tokens: Uint32Array, priority: u32) {
        self.send(Command::SetPriority(priority));
        self.send(Command::Reset(tokens.to_vec()));
    }

    #[napi]
    pub fn make_repeatable(&self, cached: u32) {
        self.send(Command::MakeRepeatable { cached: cached as usize });
    }

    #[napi(ts_return_type = "Promise<unknown>")]
    pub fn prefill<'env>(&self, env: &'env Env, target_backlog: u32) -> napi::Result<Object<'env>> {
        self.ask(env, |answer| Command::Prefill { target_backlog: target_backlog as usize, answer })
    }

    #[napi]
    pub fn push(&self, tokens: Uint32Array) {
        self.send(Command::Push(tokens.to_vec()));
    }

    #[napi(ts_return_type = "Promise<DraftedToken[]>")]
    pub fn predict<'env>(&self, env: &'env Env, demand: Option<LoopDemand>) -> napi::Result<Object<'env>> {
        let demand =
            demand.map_or(Demand::Everything, |it| Demand::Loop { room: it.room as usize, usable: it.usable as usize });
        self.ask(env, |answer| Command::Predict { demand, answer })
    }

    #[napi]
    pub fn stop(&self, until_exhausted: bool) {
        self.send(Command::Stop { until_exhausted });
    }

    #[napi]
    pub fn verified(&self, size: u32, ms: f64) {
        self.send(Command::Verified { size: size as usize, ms });
    }

    #[napi]
    pub fn rolled_back(&self, ms: f64) {
        self.send(Command::RolledBack { ms });
    }

    #[napi]
    pub fn report(&self) -> EngineReport {
        (&*self.reports.borrow()).into()
    }

    /// Ends the job that is running, and settles all promises.
    #[napi]
    pub fn dispose(&self) {
        self.bridge.cancellation.cancel();
    }

    fn send(&self, command: Command) {
        // After disposal there is no receiver, and dropping a command settles its promise.
        drop(self.commands.send(command));
    }

    fn ask<'env>(&self, env: &'env Env, command: impl FnOnce(Answer) -> Command) -> napi::Result<Object<'env>> {
        let (mut settler, promise) = Settler::<Vec<DraftedToken>>::new(env, || Ok(Vec::new()))?;
        self.send(command(Box::new(move |draft| settler.settle(Ok(draft.into_iter().map(Into::into).collect())))));
        Ok(promise)
    }
}

impl Drop for NativePredictor {
    fn drop(&mut self) {
        self.dispose();
    }
}
