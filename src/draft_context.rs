//! A draft model with a context of its own.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foretoken_llama::{Capabilities, Context, ContextOptions, Model, Request, Result};
use napi::bindgen_prelude::Object;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Status};
use napi_derive::napi;

use crate::error::{cancelled, coded};
use crate::promise::Settler;
use crate::runtime::Scope;
use crate::token_texts::TokenTexts;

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
    pub texts: TokenTexts,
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

    /// Evaluates a few tokens, takes some back and, if asked, cuts some out of the middle: all that drafting does.
    #[napi]
    pub fn exercise(&self, shifts: bool) -> crate::error::Result<()> {
        let mut slot = self.context.lock();
        let context = slot.as_mut().ok_or_else(cancelled)?;
        let mut evaluate = |tokens: &[u32], outputs, erased| {
            let request = Request { tokens: tokens.into(), real: 4, outputs, erased, ..Request::default() };
            context.evaluate(&[request], &|| false).map(drop).map_err(coded)
        };
        if shifts {
            return evaluate(&[0, 2, 3, 4, 9], 1, vec![const { 1..2 }]);
        }
        evaluate(&[0, 1, 2, 3, 5, 6], 3, Vec::new())?;
        evaluate(&[0, 1, 2, 3, 4], 1, Vec::new())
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
    let (context, vocabulary) =
        (Context::new(model.clone(), ContextOptions { slots, size, batch_size, can_shift })?, model.vocabulary());
    let description = LoadedModel {
        context_size: size,
        gpu_layers: model.gpu_layers(),
        parameters: model.parameter_count() as f64,
        bytes: model.byte_count() as f64,
        can_shift: context.can_shift(),
        texts: TokenTexts::lazy(Box::new(|| vocabulary)),
    };
    Ok((context, description))
}
