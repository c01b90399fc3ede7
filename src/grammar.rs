//! The way to the grammars of one of node-llama-cpp's models. `lib/host/grammar.ts` is the only caller.

#![allow(unsafe_code, reason = "it hands the host's native objects to llama.cpp")]

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foretoken_core::SharedGrammar;
use foretoken_llama::{GrammarFunctions, GrammarSource};
use napi::Env;
use napi::bindgen_prelude::Object;
use napi_derive::napi;

use crate::door::{NativeDoor, unwrap};

#[napi]
pub struct NativeGrammars {
    source: Arc<GrammarSource>,
    model: *mut c_void,
}

#[napi]
impl NativeGrammars {
    /// Takes the door to a context and its `AddonModel`, which must live until this is closed.
    #[napi(constructor)]
    pub fn new(env: Env, door: &NativeDoor, model: Object, vocabulary_size: u32) -> napi::Result<Self> {
        // SAFETY: the door's libraries are the host's llama.cpp, and are never unloaded.
        let functions =
            unsafe { GrammarFunctions::find(&|it| door.door.symbol(it)) }.map_err(napi::Error::from_reason)?;
        Ok(Self { source: GrammarSource::new(functions, vocabulary_size as usize), model: unwrap(env, model)? })
    }

    /// For the child process that proves them: which of these tokens an `AddonGrammarEvaluationState` allows after others.
    #[napi]
    pub fn allowed_after(&self, env: Env, state: Object, before: Vec<u32>, tokens: Vec<u32>) -> Option<Vec<u32>> {
        Some(self.copy(env, state, Arc::default())?.after(&before)?.allowed(&tokens))
    }

    #[napi]
    pub fn close(&self) {
        self.source.close();
    }

    /// Takes an `AddonGrammarEvaluationState` that is not being sampled with. One of another model gives none.
    pub(crate) fn copy(&self, env: Env, state: Object, is_slow: Arc<AtomicBool>) -> Option<SharedGrammar> {
        // SAFETY: the caller has checked the object's class, on a host whose layout of it is proved.
        let grammar = unsafe {
            let sampler = foretoken_hook::sampler_in(unwrap(env, state).ok()?, self.model)?;
            self.source.copy(sampler, is_slow)?
        };
        Some(SharedGrammar(Arc::new(grammar)))
    }
}
