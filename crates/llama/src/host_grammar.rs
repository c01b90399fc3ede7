//! A copy of the state of one of node-llama-cpp's grammars, which is a sampler of its llama.cpp.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use foretoken_core::{Grammar, Token};
use llama_cpp_sys_2::{llama_token_data, llama_token_data_array};

use crate::api::table;
use crate::guard;

/// A call takes microseconds. A grammar with so many ways of reading a text that one takes this long is asked no more.
const PATIENCE: Duration = Duration::from_millis(30);

type Sampler = *mut c_void;

table! { GrammarFunctions:
    fn llama_sampler_name(Sampler) -> *const c_char;
    fn llama_sampler_clone(Sampler) -> Sampler;
    fn llama_sampler_apply(Sampler, *mut llama_token_data_array);
    fn llama_sampler_accept(Sampler, i32);
    fn llama_sampler_free(Sampler);
}

/// What the grammars of one model share. They read its vocabulary, so they are used only until this is closed.
pub struct GrammarSource {
    functions: GrammarFunctions,
    vocabulary_size: usize,
    is_open: RwLock<bool>,
}

impl GrammarSource {
    pub fn new(functions: GrammarFunctions, vocabulary_size: usize) -> Arc<Self> {
        Arc::new(Self { functions, vocabulary_size, is_open: RwLock::new(true) })
    }

    /// Waits for the calls that are under way.
    pub fn close(&self) {
        *self.is_open.write().unwrap_or_else(PoisonError::into_inner) = false;
    }

    /// # Safety
    /// It must be a live sampler of the llama.cpp that the functions are from, which nothing changes meanwhile. If it is
    /// a grammar, its model must have this vocabulary, and live until this is closed.
    pub unsafe fn copy(self: &Arc<Self>, sampler: Sampler, is_slow: Arc<AtomicBool>) -> Option<HostGrammar> {
        // SAFETY: each sampler has a name.
        let is_grammar = unsafe { CStr::from_ptr((self.functions.llama_sampler_name)(sampler)) } == c"grammar";
        // SAFETY: the caller vouches for the sampler.
        is_grammar.then(|| unsafe { self.clone_of(sampler, is_slow) })
    }

    /// # Safety
    /// As for [`Self::copy`], or the sampler must be null.
    unsafe fn clone_of(self: &Arc<Self>, sampler: Sampler, is_slow: Arc<AtomicBool>) -> HostGrammar {
        // SAFETY: the caller vouches for the sampler.
        let copy = self.call(sampler, &is_slow, || unsafe { (self.functions.llama_sampler_clone)(sampler) });
        HostGrammar { source: self.clone(), sampler: copy.unwrap_or(std::ptr::null_mut()), is_slow }
    }

    /// Gives nothing if the call must not be made, or throws.
    fn call<T>(&self, sampler: Sampler, is_slow: &AtomicBool, call: impl FnMut() -> T) -> Option<T> {
        let (is_open, start) = (self.is_open.read().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let may_call = *is_open && !sampler.is_null() && !is_slow.load(Ordering::Relaxed);
        let result = may_call.then(|| guard::catch(call).ok()).flatten();
        is_slow.fetch_or(start.elapsed() > PATIENCE, Ordering::Relaxed);
        result
    }
}

pub struct HostGrammar {
    source: Arc<GrammarSource>,
    /// Null if it could not be copied.
    sampler: Sampler,
    /// Shared with all copies in one answer.
    is_slow: Arc<AtomicBool>,
}

// SAFETY: the sampler is ours alone, and belongs to no thread.
unsafe impl Send for HostGrammar {}
// SAFETY: copying a grammar and applying it only read its state.
unsafe impl Sync for HostGrammar {}

impl HostGrammar {
    fn ask(&self, tokens: &[Token]) -> Option<Vec<Token>> {
        let known = tokens.iter().filter(|&&token| (token as usize) < self.source.vocabulary_size);
        let mut data: Vec<_> = known.map(|&token| llama_token_data { id: token as i32, logit: 0.0, p: 0.0 }).collect();
        let mut array =
            llama_token_data_array { data: data.as_mut_ptr(), size: data.len(), selected: -1, sorted: false };
        // SAFETY: the sampler is alive, and the array is as it says and has only tokens of the vocabulary.
        let apply = || unsafe { (self.source.functions.llama_sampler_apply)(self.sampler, &raw mut array) };
        self.source.call(self.sampler, &self.is_slow, apply)?;
        Some(data.iter().filter(|it| it.logit == 0.0).map(|it| it.id as Token).collect())
    }
}

impl Grammar for HostGrammar {
    fn fork(&self) -> Box<dyn Grammar> {
        // SAFETY: the sampler is null, or a copy of one that `copy` was given.
        Box::new(unsafe { self.source.clone_of(self.sampler, self.is_slow.clone()) })
    }

    fn allowed(&self, tokens: &[Token]) -> Vec<Token> {
        self.ask(tokens).unwrap_or_else(|| tokens.to_vec())
    }

    fn advance(&mut self, token: Token) -> bool {
        // SAFETY: the sampler is alive, and has allowed the token. llama.cpp aborts on an end token that it has not.
        let accept = || unsafe { (self.source.functions.llama_sampler_accept)(self.sampler, token as i32) };
        self.ask(&[token]).is_some_and(|it| !it.is_empty())
            && self.source.call(self.sampler, &self.is_slow, accept).is_some()
    }
}

impl Drop for HostGrammar {
    fn drop(&mut self) {
        // SAFETY: it is ours, and freeing it does not touch the vocabulary. llama.cpp takes null too.
        unsafe { (self.source.functions.llama_sampler_free)(self.sampler) };
    }
}
