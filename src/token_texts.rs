//! The vocabulary of one of the host's models, as JavaScript holds it.

use std::sync::{Arc, LazyLock};

use foretoken_core::vocabulary::{Rules, TokenType, Vocabulary};
use napi::bindgen_prelude::{Float32Array, Uint8Array};
use napi_derive::napi;

type Build = Box<dyn FnOnce() -> Arc<Vocabulary> + Send>;

/// What a GGUF file has under `tokenizer.ggml`.
#[napi(object, object_to_js = false)]
pub struct Tokenizer {
    pub kind: String,
    pub family: Option<String>,
    pub tokens: String,
    pub types: Uint8Array,
    pub merges: String,
    pub scores: Float32Array,
}

/// The first use indexes it, which is never on the JavaScript thread.
#[napi]
#[derive(Clone)]
pub struct TokenTexts(Arc<LazyLock<Arc<Vocabulary>, Build>>);

#[napi]
impl TokenTexts {
    /// The tokens and the merges are separated by NUL: one string crosses much faster than 150,000.
    #[napi(constructor)]
    pub fn new(tokenizer: Tokenizer) -> Self {
        let Tokenizer { kind, family, tokens, types, merges, scores } = tokenizer;
        let (types, scores) = (Vec::from_iter(types.iter().copied().map(TokenType::numbered)), scores.to_vec());
        let types = types.into_iter().chain(std::iter::repeat(TokenType::Normal));
        let build: Build = Box::new(move || {
            let rules = Rules { family: family.as_deref(), merges: merges.split_terminator('\0').collect(), scores };
            Arc::new(Vocabulary::new(&kind, tokens.split('\0').zip(types)).with_rules(rules))
        });
        Self(Arc::new(LazyLock::new(build)))
    }

    pub(crate) fn vocabulary(&self) -> Arc<Vocabulary> {
        Arc::clone(&**self.0)
    }
}
