//! Promises that are settled from other threads, and never left pending.

use napi::bindgen_prelude::{Object, ToNapiValue};
use napi::{Env, JsDeferred, JsError};

use crate::error::{Error, Result, cancelled};
use crate::runtime::Scope;

type Resolver<T> = Box<dyn FnOnce(Env) -> napi::Result<T> + Send>;

/// Does work that may block on another thread.
pub fn in_background<T: ToNapiValue + Send + 'static>(
    env: &Env,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> napi::Result<Object<'_>> {
    let (mut settler, promise) = Settler::new(env, || Err(cancelled()))?;
    Scope::nested().spawn_blocking(move || settler.settle(work()));
    Ok(promise)
}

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
        let reject = |error: Error, env| napi::Error::from(JsError::from(error).into_unknown(env));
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
