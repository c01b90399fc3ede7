//! A draft model's llama.cpp context, with a cache for each of its slots.
//!
//! Each evaluation names the whole context that it wants, and only what differs from the cache is
//! computed. The cache is therefore right whoever used it last, and after a failure too.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use foretoken_core::{Follow, Token};
use llama_cpp_sys_2 as sys;

use crate::cache::Cache;
use crate::library::{hook, lock, with_logged_error};
use crate::sampling::Candidates;
use crate::{Error, Model, Result, guard, threads};

/// Polled from the compute threads; true ends the evaluation early.
pub type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

/// The most positions that one batch gives logits for: for each slot, and in all.
const MOST_OUTPUTS: [u32; 2] = [16, 48];
/// Together, the logits further below the highest have less than 1% of the probability.
const MARGIN: f32 = 12.0;
/// On llama.cpp's CPU kernels, flash attention makes a step dearer the longer the context is. Without it, a batch
/// needs memory in proportion to the context.
const LONGEST_WITHOUT_FLASH_ATTENTION: u32 = 8192;

#[derive(Clone, Copy, Debug)]
pub struct ContextOptions {
    pub slots: u32,
    /// The tokens of each slot.
    pub size: u32,
    pub batch_size: u32,
    /// Whether to move tokens in the cache. On some models llama.cpp says that it can, and then aborts.
    pub can_shift: bool,
}

/// Brings a slot's cache to `tokens`, after cutting `erased` out of it, and asks for the candidates after each of the
/// last `outputs` of them. It is a [`foretoken_core::Evaluation`] in the model's own tokens.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub slot: usize,
    pub tokens: Vec<Token>,
    pub real: usize,
    pub outputs: usize,
    pub erased: Vec<Range<usize>>,
    /// Whether tokens far below the top are wanted too.
    pub needs_all_logits: bool,
    /// The ids from this one on are not wanted.
    pub first_padding: Option<usize>,
    /// These two are for a model on the host: when to go on, and the tokens that a bias may lift from anywhere.
    pub follow: Option<Follow>,
    pub favoured: Vec<Token>,
}

/// A token of a batch.
struct Entry {
    request: usize,
    slot: usize,
    token: Token,
    is_output: bool,
}

pub struct Context {
    raw: NonNull<sys::llama_context>,
    model: Arc<Model>,
    options: ContextOptions,
    most_outputs: usize,
    caches: Vec<Cache>,
    /// Among contexts that wait for the compute threads, the highest goes first.
    pub priority: u32,
    /// Starts as 1, since the limit is not known before there is a target.
    pub threads: u32,
}

// SAFETY: a llama.cpp context may move between threads, and every use here takes `&mut self`.
unsafe impl Send for Context {}

impl Context {
    pub fn new(model: Arc<Model>, mut options: ContextOptions) -> Result<Self> {
        if options.size < 2 {
            return Err(Error::argument("contextSize", "at least 2", options.size));
        }
        let most_outputs = (MOST_OUTPUTS[0] * options.slots).min(MOST_OUTPUTS[1]).max(options.slots);
        options.batch_size = options.batch_size.max(most_outputs);
        let (raw, logged) = with_logged_error(|| {
            let _alone = lock(&model.context_creation);
            // SAFETY: the model is loaded, and no other context is being created from it.
            unsafe {
                let mut params = sys::llama_context_default_params();
                params.n_ctx = options.size.max(options.batch_size).saturating_mul(options.slots);
                params.n_seq_max = options.slots;
                // One cache lets slots with different numbers of tokens share a batch. Only on our kernels does a
                // slot neither pay for the cells of the others nor round by where its own are.
                params.kv_unified = hook().is_some() && model.gpu_layers() == 0;
                params.n_batch = options.batch_size;
                params.n_ubatch = params.n_batch;
                params.n_outputs_max = most_outputs;
                // A sliding-window model could not take tokens back otherwise.
                params.swa_full = true;
                if hook().is_none() && model.gpu_layers() == 0 && options.size <= LONGEST_WITHOUT_FLASH_ATTENTION {
                    params.flash_attn_type = sys::LLAMA_FLASH_ATTN_TYPE_DISABLED;
                }
                sys::llama_init_from_model(model.as_ptr(), params)
            }
        });
        let raw = NonNull::new(raw).ok_or_else(|| Error::ContextCreation {
            size: options.size,
            cause: logged.unwrap_or_else(|| "llama.cpp gave no reason".into()),
        })?;
        let most_outputs = most_outputs as usize;
        let mut context = Self { raw, model, options, most_outputs, caches: Vec::new(), priority: 0, threads: 1 };
        // SAFETY: the context is alive.
        let memory = unsafe { sys::llama_get_memory(raw.as_ptr()) };
        if memory.is_null() {
            return Err(context.model.not_generative());
        }
        // SAFETY: the context has a memory.
        context.options.can_shift &= !context.model.is_recurrent() && unsafe { sys::llama_memory_can_shift(memory) };
        // SAFETY: the context has a memory and these sequences, and the caches end with it.
        context.caches = (0..options.slots).map(|slot| unsafe { Cache::new(raw, slot) }).collect();
        // The first batch pages the weights in, and would pass for the cost of a step.
        context.evaluate(&[Request { tokens: vec![0], real: 1, outputs: 1, ..Request::default() }], &|| false)?;
        Ok(context)
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn can_shift(&self) -> bool {
        self.options.can_shift
    }

    /// Serves requests for different slots together. Returns their candidates, and how many tokens it evaluated.
    pub fn evaluate(&mut self, requests: &[Request], interrupt: Interrupt) -> Result<(Vec<Vec<Candidates>>, usize)> {
        for (index, Request { slot, tokens, outputs, erased, .. }) in requests.iter().enumerate() {
            let is_alone = requests[..index].iter().all(|other| other.slot != *slot);
            let fits = is_alone && tokens.len() <= self.options.size as usize && *outputs <= tokens.len();
            let Some(cache) = self.caches.get_mut(*slot).filter(|_| fits) else {
                return Err(Error::Evaluation(format!("{outputs} outputs of {} tokens do not fit", tokens.len())));
            };
            erased.iter().for_each(|range| cache.erase(range.clone(), self.options.can_shift));
            cache.keep_start_of(&tokens[..tokens.len() - outputs]);
        }

        let (mut rows, mut evaluated) = (vec![Vec::new(); requests.len()], 0);
        loop {
            let batch = self.next_batch(requests);
            if batch.is_empty() {
                return Ok((rows, evaluated));
            }
            self.decode(&batch, interrupt).inspect_err(|_| batch.iter().for_each(|it| self.caches[it.slot].clear()))?;
            batch.iter().for_each(|entry| self.caches[entry.slot].push(entry.token));
            evaluated += batch.len();
            for (index, entry) in batch.iter().enumerate().filter(|(_, entry)| entry.is_output) {
                let (logits, request) = (self.logits(index)?, &requests[entry.request]);
                let logits = request.first_padding.and_then(|end| logits.get(..end)).unwrap_or(logits);
                rows[entry.request].push(match request.needs_all_logits {
                    true => Candidates::from_logits(logits)?,
                    false => Candidates::near_top(logits, MARGIN)?,
                });
            }
        }
    }

    /// A recurrent model stops after the real tokens, and is saved there before it takes in drafted ones.
    fn next_batch(&mut self, requests: &[Request]) -> Vec<Entry> {
        let (mut batch, mut outputs) = (Vec::new(), 0);
        for (index, request) in requests.iter().enumerate() {
            let (cache, mut end) = (&mut self.caches[request.slot], request.tokens.len());
            if self.model.is_recurrent() && request.real < end {
                if cache.length() < request.real {
                    end = request.real;
                } else if cache.length() == request.real {
                    cache.save();
                }
            }
            for position in cache.length()..end {
                let is_output = position >= request.tokens.len() - request.outputs;
                outputs += usize::from(is_output);
                if batch.len() == self.options.batch_size as usize || outputs > self.most_outputs {
                    return batch;
                }
                batch.push(Entry { request: index, slot: request.slot, token: request.tokens[position], is_output });
            }
        }
        batch
    }

    fn decode(&mut self, entries: &[Entry], mut interrupt: Interrupt) -> Result<()> {
        unsafe extern "C" fn is_interrupted(data: *mut c_void) -> bool {
            // SAFETY: `data` is the address of `interrupt`, and the callback is removed before that ends.
            unsafe { (*data.cast::<Interrupt>())() }
        }

        let known = |entry: &Entry| if entry.token < self.model.vocabulary_size() { entry.token as i32 } else { 0 };
        let mut ids: Vec<i32> = entries.iter().map(known).collect();
        let mut logits: Vec<i8> = entries.iter().map(|entry| entry.is_output.into()).collect();
        let mut slots: Vec<i32> = entries.iter().map(|entry| entry.slot as i32).collect();
        let mut slot_lists: Vec<*mut i32> = slots.iter_mut().map(std::ptr::from_mut).collect();
        let mut list_lengths = vec![1; entries.len()];
        let (context, count) = (self.raw.as_ptr(), self.threads.clamp(1, threads::MOST_THREADS));
        // SAFETY: the batch is within `n_batch`, its ids and slots are in range, and llama.cpp numbers it on from the
        // caches, which have room. The pool is ours alone until the closure ends.
        let (status, logged) = with_logged_error(|| unsafe {
            threads::with_pool(count, self.priority, |pool| {
                let batch = sys::llama_batch {
                    logits: logits.as_mut_ptr(),
                    seq_id: slot_lists.as_mut_ptr(),
                    n_seq_id: list_lengths.as_mut_ptr(),
                    ..sys::llama_batch_get_one(ids.as_mut_ptr(), ids.len() as i32)
                };
                sys::llama_set_n_threads(context, count as i32, count as i32);
                sys::llama_attach_threadpool(context, pool, pool);
                sys::llama_set_abort_callback(context, Some(is_interrupted), (&raw mut interrupt).cast());
                let status = guard::catch(|| guard::llama_decode(context, batch));
                sys::llama_synchronize(context);
                sys::llama_set_abort_callback(context, None, null_mut());
                status
            })
        });
        match status.map_err(Error::Evaluation)? {
            0 => Ok(()),
            2 => Err(Error::Cancelled),
            code => Err(Error::Evaluation(logged.unwrap_or_else(|| format!("llama_decode returned {code}")))),
        }
    }

    fn logits(&mut self, index: usize) -> Result<&[f32]> {
        // SAFETY: the latest batch asked for logits at this index. They stay until the next batch.
        let row = NonNull::new(unsafe { sys::llama_get_logits_ith(self.raw.as_ptr(), index as i32) });
        let row = row.ok_or_else(|| self.model.not_generative())?;
        // SAFETY: a row has one logit per token.
        Ok(unsafe { std::slice::from_raw_parts(row.as_ptr(), self.model.vocabulary_size() as usize) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nothing uses the context after this, and the model outlives it.
        unsafe { sys::llama_free(self.raw.as_ptr()) }
    }
}
