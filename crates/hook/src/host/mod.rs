//! The native side of the one door to node-llama-cpp's internals: from its `AddonContext` to its `llama_context`.

mod library;

use std::ffi::c_int;

use crate::abi::{Handle, function};
use crate::{Hook, Pool, Reason};

/// The model is the first member of an `AddonContext`, after a base class of fewer words than this.
const MOST_BASE_WORDS: usize = 8;
/// `llama_context_params` has fewer words than this.
const MOST_PARAMETER_WORDS: usize = 32;

/// What JavaScript knows about a context, to recognize its native members by.
pub struct Expected {
    /// The model's `AddonModel`.
    pub model: Handle,
    pub batch_size: u32,
    pub sequences: u32,
}

/// One of node-llama-cpp's contexts. It must be dropped only when that computes no more.
pub struct HostContext {
    hook: &'static Hook,
    context: Handle,
    attach: unsafe extern "C" fn(Handle, Handle, Handle),
    threads_of: unsafe extern "C" fn(Handle) -> c_int,
    set_threads: unsafe extern "C" fn(Handle, c_int, c_int),
    logits_of: unsafe extern "C" fn(Handle, i32) -> *const f32,
    vocabulary_size: usize,
    /// The last is attached. ggml pauses a pool when it moves on to another, so the earlier ones must live too.
    pools: Vec<Pool>,
}

impl HostContext {
    /// Changes nothing in the context yet.
    ///
    /// # Safety
    /// `addon` must be a loaded `AddonContext` whose llama.cpp is one that the hook is known to fit.
    pub unsafe fn open(addon: Handle, expected: &Expected) -> Result<Self, Reason> {
        // SAFETY: its first word points to its table of methods, which is in the addon.
        let libraries = library::around(unsafe { addon.cast::<Handle>().read() })?;
        let lookup = &|name: &str| library::symbol(libraries, name);
        // SAFETY: the libraries are never unloaded, and these are the types that llama.cpp declares. On x64, a
        // function that returns a large structure takes the place for it as its first argument.
        let (hook, attach, threads_of, set_threads, defaults) = unsafe {
            (
                crate::install(lookup)?,
                function(lookup, "llama_attach_threadpool")?,
                function(lookup, "llama_n_threads")?,
                function(lookup, "llama_set_n_threads")?,
                function::<unsafe extern "C" fn(*mut usize)>(lookup, "llama_context_default_params")?,
            )
        };
        let mut room = [usize::MAX; 4 * MOST_PARAMETER_WORDS];
        // SAFETY: the room is four times what it needs.
        unsafe { defaults(room.as_mut_ptr()) };
        let defaults = &room[..room.iter().rposition(|&word| word != usize::MAX).map_or(0, |last| last + 1)];
        // SAFETY: an `AddonContext` is larger than this. Threads only write to members further on.
        let read = |index: usize| unsafe { addon.cast::<usize>().add(index).read_volatile() };
        let context = find_context(read, defaults, expected)
            .ok_or("This build of node-llama-cpp lays out its contexts in a way that foretoken does not know.")?;
        let context = std::ptr::with_exposed_provenance_mut(context);
        let part = |name, owner| {
            // SAFETY: both names are of functions that give a part of the live object that they are handed.
            unsafe { function::<unsafe extern "C" fn(Handle) -> Handle>(lookup, name).map(|part_of| part_of(owner)) }
        };
        let vocabulary = part("llama_model_get_vocab", part("llama_get_model", context)?)?;
        // SAFETY: these are the types that llama.cpp declares, and the vocabulary is alive.
        let (logits_of, vocabulary_size) = unsafe {
            let size_of = function::<unsafe extern "C" fn(Handle) -> i32>(lookup, "llama_vocab_n_tokens")?;
            (function(lookup, "llama_get_logits_ith")?, size_of(vocabulary) as usize)
        };
        Ok(Self { hook, context, logits_of, vocabulary_size, attach, threads_of, set_threads, pools: Vec::new() })
    }

    pub fn hook(&self) -> &'static Hook {
        self.hook
    }

    /// See [`Pool::inexact_operation`].
    pub fn inexact_operation(&self) -> Option<&'static str> {
        self.pools.iter().find_map(Pool::inexact_operation)
    }

    /// The logits for a token of the latest batch.
    ///
    /// # Safety
    /// The batch must have asked for them, and the context must be alive and otherwise unused while they are read.
    pub unsafe fn logits(&self, index: u32) -> Option<&[f32]> {
        // SAFETY: the index is that of an output.
        let row = unsafe { (self.logits_of)(self.context, index as i32) };
        // SAFETY: a row has one logit per token.
        (!row.is_null()).then(|| unsafe { std::slice::from_raw_parts(row, self.vocabulary_size) })
    }

    /// Says whether the kernels compute the next batch.
    ///
    /// # Safety
    /// The context must be alive and between two batches, with its threads set for the next.
    pub unsafe fn prepare(&mut self, is_on: bool) {
        // SAFETY: the context is alive.
        let mut threads = unsafe { (self.threads_of)(self.context) }.max(1);
        // The host asks for four threads even on two cores, where ggml's barriers then take seconds for a token.
        // The number of threads changes no result of ours, and the host sets its own again for each batch.
        let cores = crate::cores() as c_int;
        if is_on && threads > cores {
            threads = cores;
            // SAFETY: the context is idle.
            unsafe { (self.set_threads)(self.context, threads, threads) };
        }
        let threads = threads as usize;
        let is_new = self.pools.last().map_or(is_on, |pool| pool.threads() < threads);
        if is_new {
            self.pools.push(Pool::new(self.hook, threads));
        }
        let Some(pool) = self.pools.last_mut() else { return };
        // SAFETY: the context is idle, and the pool is its own and outlives its batches.
        unsafe {
            pool.switch(is_on);
            // Another copy of foretoken may have attached a pool of its own since the last batch.
            if is_on || is_new {
                (self.attach)(self.context, pool.as_ptr(), pool.as_ptr());
            }
        }
    }
}

/// An `AddonContext` holds its model, its `llama_context_params` and then the address that this returns. The size of
/// the parameters changes between versions, so it is taken from `defaults`. They start with 32-bit numbers for the
/// context's size, two batch sizes and the sequences, and end with three words that the host leaves alone.
fn find_context(read: impl Fn(usize) -> usize, defaults: &[usize], expected: &Expected) -> Option<usize> {
    let length = Some(defaults.len()).filter(|length| (8..MOST_PARAMETER_WORDS).contains(length))?;
    let start = 1 + (1..MOST_BASE_WORDS).find(|&index| read(index) == expected.model.addr())?;
    let parameters: Vec<usize> = (start..start + length).map(&read).collect();
    let &[_, batch, part, sequences, ..] = bytemuck::cast_slice::<_, u32>(&parameters) else { return None };
    // For a sliding window, the host asks for one more than it says.
    let is_known = batch.wrapping_sub(expected.batch_size) <= 1
        && (part, sequences) == (batch, expected.sequences)
        && parameters[length - 3..] == defaults[length - 3..];
    is_known.then(|| read(start + length)).filter(|&address| address > 0xffff && address.is_multiple_of(8))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: usize = 0x7000_1000;
    const CONTEXT: usize = 0x7000_2000;

    fn find(words: &[usize], parameter_words: usize) -> Option<usize> {
        let expected = Expected { model: std::ptr::without_provenance_mut(MODEL), batch_size: 512, sequences: 2 };
        find_context(|index| words.get(index).copied().unwrap_or(0), &vec![0; parameter_words], &expected)
    }

    fn addon(base_words: usize, parameter_words: usize) -> Vec<usize> {
        let start = [MODEL, 4096 | 512 << 32, 512 | 2 << 32, 7];
        [&vec![1; base_words][..], &start, &vec![0; parameter_words - 3], &[CONTEXT, 9]].concat()
    }

    #[test]
    fn the_context_is_found_whatever_the_sizes_of_the_base_and_the_parameters() {
        for (base, parameters) in [(4, 20), (4, 21), (5, 21)] {
            assert_eq!(find(&addon(base, parameters), parameters), Some(CONTEXT));
        }
    }

    #[test]
    fn another_layout_gives_no_address() {
        assert_eq!(find(&addon(4, 20), 21), None);
        assert_eq!(find(&addon(4, 21), 20), None);
        assert_eq!(find(&addon(9, 21), 21), None);
        for index in [4, 5, 6, 25, 26] {
            let mut words = addon(4, 21);
            words[index] = 3;
            assert_eq!(find(&words, 21), None);
        }
    }
}
