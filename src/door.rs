//! The door to one of node-llama-cpp's contexts, and our kernels behind it. `lib/host/door.ts` and the child process of
//! `lib/host/proof` are the only callers, and keep the promises that are made here.

#![allow(unsafe_code, reason = "it hands the host's native objects to the hook")]

use std::ffi::c_void;

use foretoken_hook::{Door, Expected, HostKernels, Refusal, function};
use foretoken_llama::sampling::{Candidates, Greedy};
use foretoken_llama::{Api, Context, Limits};
use napi::bindgen_prelude::{Float32Array, Object, Uint32Array};
use napi::{Env, JsValue, check_status, sys};
use napi_derive::napi;

use crate::draft_context::{Drafting, NativeDraftContext};
use crate::error::{Error, Result};

/// Logits further below the highest hardly change its probability.
const MARGIN: f32 = 6.0;

/// The path of this addon.
#[napi]
pub fn own_file() -> napi::Result<String> {
    let path = foretoken_hook::own_file().ok_or(napi::Error::from_reason("Its file is unknown."))?;
    Ok(path.to_string_lossy().into())
}

/// The path of the host's addon, given one of its native objects.
#[napi]
pub fn addon_file_of(env: Env, object: Object) -> napi::Result<String> {
    // SAFETY: the caller has made the object, of one of the addon's classes.
    let path = unsafe { foretoken_hook::addon_file_of(unwrap(env, object)?) }.map_err(napi::Error::from_reason)?;
    Ok(path.to_string_lossy().into())
}

/// It must live until its context is freed or unreachable.
#[napi]
pub struct NativeDoor {
    pub(crate) door: Door,
    pub(crate) api: Api,
    kernels: Option<HostKernels>,
}

#[napi(object, object_from_js = false)]
pub struct StartedKernels {
    /// The instruction set.
    pub name: String,
    /// Whether another device may take large batches.
    pub has_accelerator: bool,
}

#[napi(object, object_from_js = false)]
pub struct Race {
    pub host_ms: f64,
    pub our_ms: f64,
}

/// The part of what the host hands its sampler that counts at temperature 0, under the host's names.
#[napi(object, object_to_js = false)]
pub struct GreedyConfig {
    pub token_bias_keys: Option<Uint32Array>,
    pub token_bias_values: Option<Float32Array>,
    pub repeat_penalty_tokens: Option<Uint32Array>,
    pub repeat_penalty: Option<f64>,
    pub repeat_penalty_frequency_penalty: Option<f64>,
    pub repeat_penalty_presence_penalty: Option<f64>,
}

#[napi]
impl NativeDoor {
    /// Takes a live `AddonContext` and its `AddonModel`. It cannot crash, and throws the reason if it finds no way in.
    #[napi(constructor)]
    pub fn new(env: Env, context: Object, model: Object, batch_size: u32, sequences: u32) -> napi::Result<Self> {
        let expected = Expected { model: unwrap(env, model)?, batch_size, sequences };
        // SAFETY: the caller has checked the object's class, and that it is not disposed.
        let door = unsafe { Door::find(unwrap(env, context)?, expected) }.map_err(napi::Error::from_reason)?;
        // SAFETY: the door's libraries are the host's llama.cpp, and are never unloaded.
        let api = unsafe { Api::find(&|name| door.symbol(name)) }.map_err(napi::Error::from_reason)?;
        Ok(Self { door, api, kernels: None })
    }

    /// The path of the host's addon.
    #[napi(getter)]
    pub fn file(&self) -> String {
        self.door.file.to_string_lossy().into()
    }

    /// Must pass before any later method is called. Only for a live context, on a host whose door is proved.
    #[napi]
    pub fn confirm(&self, vocabulary_size: u32) -> napi::Result<()> {
        // SAFETY: the caller vouches for both.
        unsafe { self.door.confirm(vocabulary_size as usize) }.map_err(napi::Error::from_reason)
    }

    /// Only for the moment after a batch, before anything is sampled from it.
    #[napi]
    pub fn order_logits(&self) {
        // SAFETY: the host holds the context's lock and its disposal guard until it has sampled.
        unsafe { self.door.order_logits() };
    }

    /// The top token and its probability after a token of the latest batch. Only for one that has logits, and only
    /// between batches.
    #[napi]
    pub fn top_token(&self, index: u32) -> Option<(u32, f64)> {
        // SAFETY: the caller holds the context's lock, and has seen no batch since the one that gave the index.
        let logits = unsafe { self.door.logits(index) }?;
        Candidates::near_top(logits, MARGIN, &[]).ok()?.top()
    }

    /// The token that the host's sampler would choose there at temperature 0. The same holds as for `topToken`, and the
    /// host must not be sampling meanwhile.
    #[napi]
    pub fn choose_greedily(&self, index: u32, config: GreedyConfig) -> Option<u32> {
        let (tokens, values) = (config.token_bias_keys.as_deref(), config.token_bias_values.as_deref());
        let biases =
            Vec::from_iter(tokens.unwrap_or_default().iter().copied().zip(values.unwrap_or_default().iter().copied()));
        let greedy = Greedy {
            biases: &biases,
            punished: config.repeat_penalty_tokens.as_deref().unwrap_or_default(),
            repeat: config.repeat_penalty.unwrap_or(1.0) as f32,
            frequency: config.repeat_penalty_frequency_penalty.unwrap_or(0.0) as f32,
            presence: config.repeat_penalty_presence_penalty.unwrap_or(0.0) as f32,
        };
        // SAFETY: the caller holds the context's lock, and has seen no batch since the one that gave the index.
        greedy.choose(unsafe { self.door.logits(index) }?)
    }

    /// The context as one to draft on, with `size` tokens for each of its sequences. It is used only during its loans.
    /// `has_room_on_device` says that a recurrent state's checkpoints can stay there.
    #[napi]
    pub fn borrow(
        &self,
        slots: u32,
        size: u32,
        batch_size: u32,
        can_shift: bool,
        has_room_on_device: Option<bool>,
    ) -> Result<NativeDraftContext> {
        // SAFETY: the door is confirmed and the context alive. The caller holds its lock and its disposal guard for each
        // loan, and `ContextBackend` evaluates only under one.
        let context =
            unsafe { Context::borrow(self.api, self.door.context, Limits { slots, size, batch_size, can_shift }) };
        let mut context = context.map_err(crate::error::coded)?;
        if has_room_on_device == Some(true) {
            // SAFETY: the caller has checked the room, and that the model has no sliding window.
            unsafe { context.keep_checkpoints_on_device() };
        }
        Ok(NativeDraftContext::borrowed(Drafting::Model(context)))
    }

    /// The drafted tokens that its recurrent state can take back without a checkpoint.
    #[napi(getter)]
    pub fn snapshots(&self) -> u32 {
        // SAFETY: that is the function's type, and the door is confirmed and the context alive.
        unsafe {
            let count =
                function::<unsafe extern "C" fn(*mut c_void) -> u32>(&|it| self.door.symbol(it), "llama_n_rs_seq");
            count.map_or(0, |count| count(self.door.context))
        }
    }

    /// It cannot crash. If the kernels are not meant to run here, the error's code is `EXPECTED`.
    #[napi]
    pub fn check_kernels(&self) -> Result<()> {
        HostKernels::check(&self.door).map_err(coded)
    }

    /// Only once, and on a host on which the kernels are proved.
    #[napi]
    pub fn start_kernels(&mut self) -> Result<StartedKernels> {
        // SAFETY: the caller vouches for the proof.
        let hook = self.kernels.insert(unsafe { HostKernels::start(&self.door) }.map_err(coded)?).hook();
        Ok(StartedKernels { name: hook.name().into(), has_accelerator: hook.has_accelerator() })
    }

    /// Says whether the kernels compute the batch that the context is just about to decode.
    #[napi]
    pub fn prepare(&mut self, is_on: bool) {
        if let Some(kernels) = &mut self.kernels {
            // SAFETY: the host is about to decode on this context, which it does one batch at a time.
            unsafe { kernels.prepare(is_on) };
        }
    }

    #[napi(getter)]
    pub fn have_kernels_run(&self) -> bool {
        self.kernels.as_ref().is_some_and(HostKernels::have_run)
    }

    /// An operation of the model that may round by the batch, if one has been met.
    #[napi(getter)]
    pub fn inexact_operation(&self) -> Option<String> {
        self.kernels.as_ref()?.inexact_operation().map(String::from)
    }

    /// Times a product on both kernels, once ours are started. It blocks, and is only for a type that this llama.cpp has.
    #[napi]
    pub fn race_kernels(&self, kind: i32, tokens: u32, rows: u32) -> napi::Result<Race> {
        let hook = self.kernels.as_ref().ok_or(napi::Error::from_reason("The kernels are not started."))?.hook();
        // SAFETY: the caller vouches for the type.
        let times = unsafe { foretoken_hook::race(hook, kind, tokens as usize, rows as usize) };
        let [host_ms, our_ms] = times.map_err(napi::Error::from_reason)?.map(|time| 1e3 * time.as_secs_f64());
        Ok(Race { host_ms, our_ms })
    }

    /// Ends the kernels' threads. Only for a context that has been freed.
    #[napi]
    pub fn stop_kernels(&mut self) {
        self.kernels = None;
    }
}

fn coded(Refusal { reason, is_expected }: Refusal) -> Error {
    Error::new(if is_expected { "EXPECTED" } else { "UNEXPECTED" }, reason)
}

/// The C++ object behind one of another addon's.
pub(crate) fn unwrap(env: Env, object: Object) -> napi::Result<*mut c_void> {
    let mut address = std::ptr::null_mut();
    // SAFETY: both handles are those of this call. An object that wraps nothing gives an error.
    check_status!(unsafe { sys::napi_unwrap(env.raw(), object.raw(), &raw mut address) }, "It is no native object.")?;
    Ok(address)
}
