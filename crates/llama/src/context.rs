//! One draft sequence: a llama.cpp context and the list of tokens in its cache.
//!
//! Each evaluation names the whole context that it wants, and only what differs from the cache is
//! computed. The cache is therefore right whoever used it last, and after a failure too.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use foretoken_core::{Token, common_prefix};
use llama_cpp_sys_2 as sys;

use crate::library::{hook, lock, with_logged_error};
use crate::sampling::Candidates;
use crate::{Error, Model, Result, guard, threads};

/// Polled from the compute threads; true ends the evaluation early.
pub type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

/// The most positions that one evaluation returns logits for.
const MOST_OUTPUTS: u32 = 16;
/// On llama.cpp's CPU kernels, flash attention makes a step dearer the longer the context is. Without it, a batch
/// needs memory in proportion to the context.
const LONGEST_WITHOUT_FLASH_ATTENTION: u32 = 8192;

#[derive(Clone, Copy, Debug)]
pub struct ContextOptions {
    pub size: u32,
    pub batch_size: u32,
    /// Whether to move tokens in the cache. On some models llama.cpp says that it can, and then aborts.
    pub can_shift: bool,
}

pub struct Context {
    raw: NonNull<sys::llama_context>,
    model: Arc<Model>,
    options: ContextOptions,
    cached: Vec<Token>,
    /// Among contexts that wait for the compute threads, the highest goes first.
    pub priority: u32,
    /// Starts as 1, since the limit is not known before there is a target.
    pub threads: u32,
}

// SAFETY: a llama.cpp context may move between threads, and every use here takes `&mut self`.
unsafe impl Send for Context {}

impl Context {
    pub fn new(model: Arc<Model>, options: ContextOptions) -> Result<Self> {
        if options.size < 2 {
            return Err(Error::argument("contextSize", "at least 2", options.size));
        }
        let (raw, logged) = with_logged_error(|| {
            let _alone = lock(&model.context_creation);
            // SAFETY: the model is loaded, and no other context is being created from it.
            unsafe {
                let mut params = sys::llama_context_default_params();
                params.n_ctx = options.size.max(MOST_OUTPUTS);
                params.n_batch = options.batch_size.max(MOST_OUTPUTS);
                params.n_ubatch = params.n_batch;
                params.n_outputs_max = MOST_OUTPUTS;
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
        let mut context = Self { raw, model, options, cached: Vec::new(), priority: 0, threads: 1 };
        if context.memory().is_null() {
            return Err(context.model.not_generative());
        }
        // The first batch pages the weights in, and would pass for the cost of a step.
        context.evaluate(&[0], 1, &[], &|| false)?;
        Ok(context)
    }

    /// Brings the cache to `tokens`, after cutting `erased` out of it, and returns the candidates for
    /// the token after each of the last `outputs` of them.
    pub fn evaluate(
        &mut self,
        tokens: &[Token],
        outputs: usize,
        erased: &[Range<usize>],
        interrupt: Interrupt,
    ) -> Result<Vec<Candidates>> {
        if tokens.len() > self.options.size as usize || outputs > tokens.len().min(MOST_OUTPUTS as usize) {
            return Err(Error::Evaluation(format!("{outputs} outputs of {} tokens do not fit", tokens.len())));
        }
        erased.iter().for_each(|range| self.erase(range.clone()));
        let first_output = tokens.len() - outputs;
        self.truncate(common_prefix(tokens, &self.cached).min(first_output));

        let mut rows = Vec::with_capacity(outputs);
        for batch in tokens[self.cached.len()..].chunks(self.options.batch_size.max(MOST_OUTPUTS) as usize) {
            let skipped = first_output.saturating_sub(self.cached.len());
            self.decode(batch, skipped, interrupt).inspect_err(|_| self.clear())?;
            for index in skipped..batch.len() {
                rows.push(Candidates::from_logits(self.logits(index)?)?);
            }
        }
        Ok(rows)
    }

    /// Appends one batch, with logits for all but its first `skipped` tokens.
    fn decode(&mut self, tokens: &[Token], skipped: usize, mut interrupt: Interrupt) -> Result<()> {
        unsafe extern "C" fn is_interrupted(data: *mut c_void) -> bool {
            // SAFETY: `data` is the address of `interrupt`, and the callback is removed before that ends.
            unsafe { (*data.cast::<Interrupt>())() }
        }

        // The target's vocabulary may be padded with ids that this one lacks.
        let known = |&token: &Token| if token < self.model.vocabulary_size() { token as i32 } else { 0 };
        let mut ids: Vec<i32> = tokens.iter().map(known).collect();
        let mut logits: Vec<i8> = (0..tokens.len()).map(|index| (index >= skipped).into()).collect();
        let (context, count) = (self.raw.as_ptr(), self.threads.clamp(1, threads::MOST_THREADS));
        // SAFETY: the batch is within `n_batch`, its ids are in range, and llama.cpp numbers it on from the
        // cache, which has room. The pool is ours alone until the closure ends.
        let (status, logged) = with_logged_error(|| unsafe {
            threads::with_pool(count, self.priority, |pool| {
                let batch = sys::llama_batch {
                    logits: logits.as_mut_ptr(),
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
            0 => {
                self.cached.extend(tokens);
                Ok(())
            }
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

    /// Cuts a range out and moves the rest up. Where llama.cpp cannot, the rest is evaluated again.
    fn erase(&mut self, range: Range<usize>) {
        let (start, end) = (range.start as i32, range.end as i32);
        // SAFETY: the positions are in the cache, and only a cache that says it can shift is shifted.
        let is_shifted = self.options.can_shift
            && range.end < self.cached.len()
            && unsafe {
                let model = self.model.as_ptr();
                let can_shift = sys::llama_memory_can_shift(self.memory())
                    && !sys::llama_model_is_recurrent(model)
                    && !sys::llama_model_is_hybrid(model)
                    && sys::llama_memory_seq_rm(self.memory(), 0, start, end);
                if can_shift {
                    sys::llama_memory_seq_add(self.memory(), 0, end, -1, start - end);
                }
                can_shift
            };
        if is_shifted {
            self.cached.drain(range);
        } else {
            self.truncate(range.start);
        }
    }

    /// Keeps the first `length` tokens, or none if the model is recurrent and cannot go back.
    fn truncate(&mut self, length: usize) {
        // SAFETY: the sequence exists, and the position is in the cache.
        if length >= self.cached.len() || unsafe { sys::llama_memory_seq_rm(self.memory(), 0, length as i32, -1) } {
            self.cached.truncate(length);
        } else {
            self.clear();
        }
    }

    fn clear(&mut self) {
        // SAFETY: the context has a memory.
        unsafe { sys::llama_memory_clear(self.memory(), true) };
        self.cached.clear();
    }

    fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: the context is alive.
        unsafe { sys::llama_get_memory(self.raw.as_ptr()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nothing uses the context after this, and the model outlives it.
        unsafe { sys::llama_free(self.raw.as_ptr()) }
    }
}
