//! A model's vocabulary, as JavaScript holds it.

use std::sync::{Arc, LazyLock};

use foretoken_core::vocabulary::{TokenType, Vocabulary};
use napi::bindgen_prelude::Uint8Array;
use napi_derive::napi;

type Build = Box<dyn FnOnce() -> Arc<Vocabulary> + Send>;

/// The first use indexes it, which is never on the JavaScript thread.
#[napi]
#[derive(Clone)]
pub struct TokenTexts(Arc<LazyLock<Arc<Vocabulary>, Build>>);

#[napi]
impl TokenTexts {
    /// The texts are separated by NUL: one string crosses much faster than 150,000.
    #[napi(constructor)]
    pub fn new(kind: String, texts: String, types: Uint8Array) -> Self {
        let types: Vec<_> = types.iter().copied().map(TokenType::numbered).collect();
        let types = types.into_iter().chain(std::iter::repeat(TokenType::Normal));
        Self::lazy(Box::new(move || Arc::new(Vocabulary::new(&kind, texts.split('\0').zip(types)))))
    }

    pub(crate) fn lazy(build: Build) -> Self {
        Self(Arc::new(LazyLock::new(build)))
    }

    pub(crate) fn vocabulary(&self) -> Arc<Vocabulary> {
        Arc::clone(&**self.0)
    }
}
