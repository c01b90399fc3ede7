//! A draft model with a context of its own.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foretoken_core::vocabulary::Vocabulary;
use foretoken_llama::{Capabilities, Context, ContextOptions, Model, Request, Result};
use napi::bindgen_prelude::Object;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Status};
use napi_derive::napi;

use crate::error::{cancelled, coded};
use crate::promise::Settler;
use crate::runtime::Scope;

#[napi(object)]
pub struct LoadOptions {
    pub path: String,
    /// The sequences that it has a cache for.
    pub slots: u32,
    /// Lowered to what the model was trained with.
    pub context_size: u32,
    pub batch_size: u32,
    pub gpu_layers: u32,
    /// Whether llama.cpp is known to survive moving tokens in this model's cache.
    pub can_shift: bool,
}

#[napi(object, object_from_js = false)]
pub struct LoadedModel {
    pub context_size: u32,
    pub gpu_layers: u32,
    pub parameters: f64,
    pub bytes: f64,
    pub can_shift: bool,
}

#[napi(object)]
pub struct BuildInfo {
    pub gpu: Option<String>,
    pub system_info: String,
    pub kernels: Option<String>,
}

/// Throws if llama.cpp cannot run on this CPU.
#[napi]
pub fn build_info() -> crate::error::Result<BuildInfo> {
    let Capabilities { gpu, system_info, kernels } = foretoken_llama::capabilities().map_err(coded)?;
    Ok(BuildInfo { gpu: gpu.map(String::from), system_info, kernels: kernels.map(String::from) })
}

/// Empty before the load and after disposal.
#[derive(Clone, Default)]
pub struct SharedContext(Arc<Mutex<Option<Context>>>);

impl SharedContext {
    pub fn lock(&self) -> MutexGuard<'_, Option<Context>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn vocabulary(&self) -> crate::error::Result<Arc<Vocabulary>> {
        self.lock().as_ref().and_then(|context| context.model().vocabulary()).ok_or_else(cancelled)
    }
}

#[napi]
pub struct NativeDraftContext {
    pub(crate) context: SharedContext,
    scope: Scope,
}

impl Default for NativeDraftContext {
    fn default() -> Self {
        Self { context: SharedContext::default(), scope: Scope::nested() }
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
                    *slot = Some(context);
                    description
                }));
            }
        });
        Ok(promise)
    }

    /// For a trial: evaluates made-up texts together, each a slot, a length and the drafted tokens at its end.
    /// With `shifts`, their second token is cut out of the cache first.
    #[napi]
    pub fn exercise(&self, texts: Vec<(u32, u32, u32)>, shifts: bool) -> crate::error::Result<()> {
        let request = |(slot, length, drafted): (u32, u32, u32)| Request {
            slot: slot as usize,
            tokens: vec![0; length as usize],
            real: length.saturating_sub(drafted) as usize,
            outputs: drafted.max(1) as usize,
            erased: Vec::from_iter(shifts.then_some(1..2)),
            ..Request::default()
        };
        let mut slot = self.context.lock();
        let context = slot.as_mut().ok_or_else(cancelled)?;
        context.threads = foretoken_hook::cores().min(2) as u32;
        context.evaluate(&Vec::from_iter(texts.into_iter().map(request)), &|| false).map(drop).map_err(coded)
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
    let model = Model::load(Path::new(&options.path), options.gpu_layers, on_progress)?;
    let size = options.context_size.min(model.train_context_size().max(2));
    let LoadOptions { slots, batch_size, can_shift, .. } = *options;
    let context = Context::new(model.clone(), ContextOptions { slots, size, batch_size, can_shift })?;
    let description = LoadedModel {
        context_size: size,
        gpu_layers: model.gpu_layers(),
        parameters: model.parameter_count() as f64,
        bytes: model.byte_count() as f64,
        can_shift: context.can_shift(),
    };
    Ok((context, description))
}
