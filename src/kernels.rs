//! Our kernels under one of node-llama-cpp's contexts. `lib/host/kernels.ts` is the only caller, and keeps the
//! promises that are made here.

#![allow(unsafe_code, reason = "it hands the host's native objects to the hook")]

use std::ffi::c_void;

use foretoken_hook::{Expected, HostContext};
use foretoken_llama::sampling::Candidates;
use napi::bindgen_prelude::Object;
use napi::{Env, JsValue, check_status, sys};
use napi_derive::napi;

/// Logits further below the highest hardly change its probability.
const MARGIN: f32 = 6.0;

/// It must live until its context is freed or unreachable.
#[napi]
pub struct NativeKernels {
    context: Option<HostContext>,
    /// The instruction set.
    #[napi(readonly)]
    pub name: String,
    /// Whether another device may take large batches.
    #[napi(readonly)]
    pub has_accelerator: bool,
}

#[napi]
impl NativeKernels {
    /// Takes the `AddonContext` and the `AddonModel` of a host with a known llama.cpp. Throws the reason if the kernels cannot run.
    #[napi(constructor)]
    pub fn new(env: Env, context: Object, model: Object, batch_size: u32, sequences: u32) -> napi::Result<Self> {
        let expected = Expected { model: unwrap(env, model)?, batch_size, sequences };
        // SAFETY: the caller has checked the object's class and its llama.cpp, and that it is not disposed.
        let context =
            unsafe { HostContext::open(unwrap(env, context)?, &expected) }.map_err(napi::Error::from_reason)?;
        let hook = context.hook();
        Ok(Self { context: Some(context), name: hook.name().into(), has_accelerator: hook.has_accelerator() })
    }

    /// Only for the moment before the context decodes a batch.
    #[napi]
    pub fn prepare(&mut self, is_on: bool) {
        if let Some(context) = &mut self.context {
            // SAFETY: the host is about to decode on this context, which it does one batch at a time.
            unsafe { context.prepare(is_on) };
        }
    }

    /// An operation of the model that may round by the batch, if one has been met.
    #[napi(getter)]
    pub fn inexact_operation(&self) -> Option<&'static str> {
        self.context.as_ref()?.inexact_operation()
    }

    /// The top token and its probability after a token of the latest batch. Only for one that has logits, and only
    /// between batches.
    #[napi]
    pub fn top_token(&self, index: u32) -> Option<(u32, f64)> {
        // SAFETY: the caller holds the context's lock, and has seen no batch since the one that gave the index.
        let logits = unsafe { self.context.as_ref()?.logits(index) }?;
        Candidates::near_top(logits, MARGIN).ok()?.top()
    }

    /// Ends the threads. Only for a context that has been freed.
    #[napi]
    pub fn close(&mut self) {
        self.context = None;
    }
}

/// The C++ object behind one of another addon's.
fn unwrap(env: Env, object: Object) -> napi::Result<*mut c_void> {
    let mut address = std::ptr::null_mut();
    // SAFETY: both handles are those of this call. An object that wraps nothing gives an error.
    check_status!(unsafe { sys::napi_unwrap(env.raw(), object.raw(), &raw mut address) }, "It is no native object.")?;
    Ok(address)
}
