//! A draft model's context: one of our own llama.cpp, one that is borrowed from node-llama-cpp, or a head's.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use foretoken_core::vocabulary::Vocabulary;
use foretoken_llama::head::Head;
use foretoken_llama::sampling::Candidates;
use foretoken_llama::{Capabilities, Context, Interrupt, Limits, Model, Request, Result};
use napi::bindgen_prelude::Object;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Status};
use napi_derive::napi;

use crate::error::{cancelled, coded};
use crate::loan::{LentSequence, Loan, OpenLoan, ReturnedSequence};
use crate::promise::{Settler, in_background};
use crate::runtime::{Scope, lock};

#[napi(object)]
pub struct LoadOptions {
    pub path: String,
    /// The sequences that it has a cache for.
    pub slots: u32,
    /// Lowered to what the model was trained with.
    pub context_size: u32,
    pub batch_size: u32,
    /// Whether llama.cpp is known to survive moving tokens in this model's cache.
    pub can_shift: bool,
}

#[napi(object, object_from_js = false)]
pub struct LoadedModel {
    pub context_size: u32,
    pub parameters: f64,
    pub bytes: f64,
}

#[napi(object)]
pub struct BuildInfo {
    pub system_info: String,
    pub kernels: Option<String>,
}

/// Throws if llama.cpp cannot run on this CPU.
#[napi]
pub fn build_info() -> crate::error::Result<BuildInfo> {
    let Capabilities { system_info, kernels } = foretoken_llama::capabilities().map_err(coded)?;
    Ok(BuildInfo { system_info, kernels: kernels.map(String::from) })
}

pub enum Drafting {
    Model(Context),
    Head(Head),
}

impl Drafting {
    pub fn model(&mut self) -> Option<&mut Context> {
        if let Self::Model(context) = self { Some(context) } else { None }
    }

    /// A head runs in its target's turn and on the threads of its context, and its steps are too short to interrupt.
    pub fn evaluate(&mut self, requests: &[Request], interrupt: Interrupt) -> Result<(Vec<Vec<Candidates>>, usize)> {
        match self {
            Self::Model(context) => context.evaluate(requests, interrupt),
            Self::Head(head) => head.evaluate(requests),
        }
    }
}

/// Empty before the load and after disposal.
#[derive(Clone, Default)]
pub struct SharedContext(Arc<Mutex<Option<Drafting>>>);

impl SharedContext {
    pub fn lock(&self) -> MutexGuard<'_, Option<Drafting>> {
        lock(&self.0)
    }

    /// Does nothing for a head, or if it is empty.
    pub fn with_model<T>(&self, action: impl FnOnce(&mut Context) -> T) -> Option<T> {
        self.lock().as_mut().and_then(Drafting::model).map(action)
    }

    pub fn vocabulary(&self) -> crate::error::Result<Arc<Vocabulary>> {
        self.with_model(|context| context.model()?.vocabulary()).flatten().ok_or_else(cancelled)
    }
}

#[napi]
pub struct NativeDraftContext {
    pub(crate) context: SharedContext,
    pub(crate) loan: OpenLoan,
    scope: Scope,
}

impl Default for NativeDraftContext {
    fn default() -> Self {
        Self { context: SharedContext::default(), loan: OpenLoan::default(), scope: Scope::nested() }
    }
}

#[napi]
impl NativeDraftContext {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    #[napi(
        ts_args_type = "options: LoadOptions, onProgress: (fraction: number) => void",
        ts_return_type = "Promise<LoadedModel>"
    )]
    pub fn load<'env>(
        &self,
        env: &'env Env,
        options: LoadOptions,
        on_progress: ThreadsafeFunction<f64, (), f64, Status, false, true>,
    ) -> napi::Result<Object<'env>> {
        let (mut settler, promise) = Settler::new(env, || Err(cancelled()))?;
        let (shared, cancellation) = (self.context.clone(), self.scope.cancellation.clone());
        self.scope.spawn_blocking(move || {
            let mut slot = shared.lock();
            let watcher = cancellation.clone();
            let loaded = load(&options, move |fraction| {
                on_progress.call(fraction.into(), ThreadsafeFunctionCallMode::NonBlocking);
                !watcher.is_cancelled()
            });
            if !cancellation.is_cancelled() {
                settler.settle(loaded.map_err(coded).map(|(context, description)| {
                    *slot = Some(Drafting::Model(context));
                    description
                }));
            }
        });
        Ok(promise)
    }

    pub(crate) fn borrowed(context: Drafting) -> Self {
        Self { context: SharedContext(Arc::new(Mutex::new(Some(context)))), ..Self::default() }
    }

    #[napi(getter)]
    pub fn can_shift(&self) -> bool {
        self.context.with_model(|context| context.limits().can_shift).unwrap_or(false)
    }

    /// Starts a loan of a borrowed context, after the one before has ended. `sequences` are the user's that may be
    /// changed. Without them, all sequences are ours. It resolves with those when the loan ends.
    #[napi(ts_return_type = "Promise<ReturnedSequence[]>")]
    pub fn lend<'env>(&self, env: &'env Env, sequences: Option<Vec<LentSequence>>) -> napi::Result<Object<'env>> {
        let (settler, promise) = Settler::new(env, || Ok(Vec::new()))?;
        let slots = sequences.iter().flatten().map(|sequence| sequence.slot as usize).collect();
        if let Some(sequences) = sequences {
            let sequences = sequences.into_iter().map(|it| (it.slot as usize, it.tokens.to_vec())).collect();
            self.context.with_model(|context| context.adopt(sequences));
        }
        *lock(&self.loan) = Some(Arc::new(Loan { context: self.context.clone(), slots, settler: settler.into() }));
        Ok(promise)
    }

    /// Ends the loan, and returns its sequences. If a job still holds it, it ends with that job, as `lend` then tells.
    #[napi]
    pub fn recall(&self) -> Option<Vec<ReturnedSequence>> {
        let loan = lock(&self.loan).take();
        Arc::into_inner(loan?).map(|mut loan| loan.report())
    }

    /// For a trial, in a process in which nothing else uses the context: evaluates made-up texts together, each a slot, a
    /// length and the drafted tokens at its end. With `shifts`, their second token is cut out of the cache first. Returns
    /// the top token and its probability for each output.
    #[napi]
    pub fn exercise(&self, texts: Vec<(u32, u32, u32)>, shifts: bool) -> crate::error::Result<Vec<(u32, f64)>> {
        let request = |(slot, length, drafted): (u32, u32, u32)| Request {
            slot: slot as usize,
            tokens: (0..length).collect(),
            real: length.saturating_sub(drafted) as usize,
            outputs: drafted.max(1) as usize,
            erased: Vec::from_iter(shifts.then_some(1..2)),
            ..Request::default()
        };
        let mut slot = self.context.lock();
        let context = slot.as_mut().ok_or_else(cancelled)?;
        context.model().into_iter().for_each(|context| context.threads = foretoken_hook::cores().min(2) as u32);
        let (rows, _) = context.evaluate(&Vec::from_iter(texts.into_iter().map(request)), &|| false).map_err(coded)?;
        Ok(rows.iter().flatten().filter_map(Candidates::top).collect())
    }

    /// For a head, in its target's turn: the first batches page its weights in, and would pass for the cost of a step.
    #[napi(ts_return_type = "Promise<void>")]
    pub fn warm_up<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        let shared = self.context.clone();
        in_background(env, move || {
            let mut slot = shared.lock();
            let context = slot.as_mut().ok_or_else(cancelled)?;
            [4, 1, 0]
                .into_iter()
                .try_for_each(|size| context.evaluate(&[Request::made_up(0, size)], &|| false).map(drop).map_err(coded))
        })
    }

    /// Cancels a load, and resolves when the memory is free.
    #[napi(ts_return_type = "Promise<void>")]
    pub fn dispose<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        let (mut settler, promise) = Settler::new(env, || Ok(()))?;
        self.scope.cancellation.cancel();
        let shared = self.context.clone();
        self.scope.spawn_blocking(move || {
            *shared.lock() = None;
            settler.settle(Ok(()));
        });
        Ok(promise)
    }
}

fn load(options: &LoadOptions, on_progress: impl FnMut(f32) -> bool + 'static) -> Result<(Context, LoadedModel)> {
    let model = Model::load(Path::new(&options.path), on_progress)?;
    let size = options.context_size.min(model.train_context_size().max(2));
    let LoadOptions { slots, batch_size, can_shift, .. } = *options;
    let context = Context::new(model.clone(), Limits { slots, size, batch_size, can_shift })?;
    let description = LoadedModel {
        context_size: size,
        parameters: model.parameter_count() as f64,
        bytes: model.byte_count() as f64,
    };
    Ok((context, description))
}
