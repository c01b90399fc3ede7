//! The parameters of one of node-llama-cpp's native objects. `lib/host/internals/natives.ts` holds the object for as long
//! as it holds these, and calls them only while no `init` is running.

#![allow(unsafe_code, reason = "it hands the host's native objects to the hook")]

use foretoken_hook::{ContextParameters, Expected, ModelParameters};
use napi::Env;
use napi::bindgen_prelude::Object;
use napi_derive::napi;

use crate::door::{NativeDoor, unwrap};

#[napi]
pub struct NativeContextParameters(ContextParameters);

#[napi]
impl NativeContextParameters {
    /// Takes an `AddonContext` and its `AddonModel`. It cannot crash, and throws the reason if it finds none.
    #[napi(constructor)]
    pub fn new(env: Env, context: Object, model: Object, batch_size: u32, sequences: u32) -> napi::Result<Self> {
        let expected = Expected { model: unwrap(env, model)?, batch_size, sequences };
        // SAFETY: the caller has made the object, of that class.
        unsafe { ContextParameters::find(unwrap(env, context)?, expected) }.map(Self).map_err(napi::Error::from_reason)
    }

    #[napi]
    pub fn set_snapshots(&mut self, count: u32) {
        self.0.set_snapshots(count);
    }

    #[napi]
    pub fn set_mtp(&mut self) -> napi::Result<()> {
        self.0.set_mtp().map_err(napi::Error::from_reason)
    }

    #[napi]
    pub fn set_target(&mut self, target: Option<&NativeDoor>) {
        self.0.set_target(target.map_or(std::ptr::null_mut(), |target| target.door.context));
    }
}

#[napi]
pub struct NativeModelParameters(ModelParameters);

#[napi]
impl NativeModelParameters {
    /// Takes an `AddonModel`. It cannot crash, and throws the reason if it finds none.
    #[napi(constructor)]
    pub fn new(env: Env, model: Object, gpu_layers: u32) -> napi::Result<Self> {
        // SAFETY: the caller has made the object, of that class.
        unsafe { ModelParameters::find(unwrap(env, model)?, gpu_layers) }.map(Self).map_err(napi::Error::from_reason)
    }

    #[napi]
    pub fn set_loads_mtp(&mut self, is_on: bool) {
        self.0.set_loads_mtp(is_on);
    }

    #[napi]
    pub fn forbid_repacking(&mut self) {
        self.0.forbid_repacking();
    }
}
