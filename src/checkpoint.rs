//! A target sequence's checkpoint on its device. `lib/host/internals/rollback.ts` calls it only between batches, and
//! keeps the context alive until each call has settled.

#![allow(unsafe_code, reason = "it hands the host's context to llama.cpp")]

use std::sync::{Arc, Mutex};

use foretoken_llama::Checkpoint;
use napi::Env;
use napi::bindgen_prelude::Object;
use napi_derive::napi;

use crate::door::NativeDoor;
use crate::promise::in_background;
use crate::runtime::lock;

#[napi]
pub struct NativeCheckpoint(Arc<Mutex<Checkpoint>>);

#[napi]
impl NativeCheckpoint {
    /// Only behind a confirmed door, and for a model without a sliding window.
    #[napi(constructor)]
    pub fn new(door: &NativeDoor, lane: u32) -> Self {
        // SAFETY: the caller vouches for the context, and checks the room before the first save.
        Self(Arc::new(Mutex::new(unsafe { Checkpoint::on_device(door.api, door.door.context, lane) })))
    }

    /// What the first save allocates, in bytes.
    #[napi(getter)]
    pub fn size(&self) -> f64 {
        lock(&self.0).state_size() as f64
    }

    #[napi(ts_return_type = "Promise<boolean>")]
    pub fn save<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        let checkpoint = self.0.clone();
        in_background(env, move || Ok(lock(&checkpoint).save()))
    }

    #[napi(ts_return_type = "Promise<boolean>")]
    pub fn restore<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        let checkpoint = self.0.clone();
        in_background(env, move || Ok(lock(&checkpoint).restore()))
    }
}
