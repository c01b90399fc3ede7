//! A state in the prompt cache. `lib/loop/prompt-cache.ts` calls it only between the batches of the context behind the
//! door, and keeps that alive until each call has settled.

#![allow(unsafe_code, reason = "it hands the host's context to llama.cpp")]

use std::sync::{Arc, Mutex};

use foretoken_llama::{Raw, SavedState};
use napi::Env;
use napi::bindgen_prelude::Object;
use napi_derive::napi;

use crate::door::NativeDoor;
use crate::promise::in_background;
use crate::runtime::{Scope, lock};

#[napi]
pub struct NativeSavedState {
    raw: Raw,
    state: Arc<Mutex<Option<SavedState>>>,
}

#[napi]
impl NativeSavedState {
    /// It starts empty. Only behind a confirmed door.
    #[napi(constructor)]
    pub fn new(door: &NativeDoor) -> Self {
        // SAFETY: the caller vouches for the context.
        Self { raw: unsafe { Raw::new(door.api, door.door.context.cast()) }, state: Arc::default() }
    }

    /// The bytes that saving this sequence would take.
    #[napi]
    pub fn size_of(&self, lane: u32) -> f64 {
        // SAFETY: the caller vouches for the context and the lane.
        (unsafe { SavedState::size_of(self.raw, lane as i32) }) as f64
    }

    #[napi(ts_return_type = "Promise<boolean>")]
    pub fn save<'env>(&self, env: &'env Env, lane: u32) -> napi::Result<Object<'env>> {
        let (raw, state) = (self.raw, self.state.clone());
        in_background(env, move || {
            let mut state = lock(&state);
            // SAFETY: as above.
            *state = unsafe { SavedState::of(raw, lane as i32) };
            Ok(state.is_some())
        })
    }

    /// If it fails, the sequence is left empty.
    #[napi(ts_return_type = "Promise<boolean>")]
    pub fn restore<'env>(&self, env: &'env Env, lane: u32) -> napi::Result<Object<'env>> {
        let (raw, state) = (self.raw, self.state.clone());
        // SAFETY: as above, and the state is of this context.
        in_background(env, move || Ok(lock(&state).as_ref().is_some_and(|it| unsafe { it.put_into(raw, lane as i32) })))
    }

    #[napi]
    pub fn free(&self) {
        let state = self.state.clone();
        Scope::nested().spawn_blocking(move || *lock(&state) = None);
    }
}
