//! Promises that are settled from other threads, and never left pending.

use foretoken_llama::{Error, Result};
use napi::bindgen_prelude::{Object, ToNapiValue};
use napi::{Env, JsDeferred, JsError};

use crate::error::coded;

type Resolver<T> = Box<dyn FnOnce(Env) -> napi::Result<T> + Send>;

/// Settles a promise. Dropped unused, as by a panic or a cancellation, it settles it with its fallback.
pub struct Settler<T: ToNapiValue + Send + 'static> {
    deferred: Option<JsDeferred<T, Resolver<T>>>,
    fallback: fn() -> Result<T>,
}

impl<T: ToNapiValue + Send + 'static> Settler<T> {
    pub fn new(env: &Env, fallback: fn() -> Result<T>) -> napi::Result<(Self, Object<'_>)> {
        let (deferred, promise) = env.create_deferred()?;
        Ok((Self { deferred: Some(deferred), fallback }, promise))
    }

    pub fn settle(&mut self, result: Result<T>) {
        let reject = |error: Error, env| napi::Error::from(JsError::from(coded(error)).into_unknown(env));
        if let Some(deferred) = self.deferred.take() {
            deferred.resolve(Box::new(move |env| result.map_err(|error| reject(error, env))));
        }
    }
}

impl<T: ToNapiValue + Send + 'static> Drop for Settler<T> {
    fn drop(&mut self) {
        if self.deferred.is_some() {
            self.settle((self.fallback)());
        }
    }
}
