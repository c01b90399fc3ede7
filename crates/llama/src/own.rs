//! A context in our own llama.cpp, which runs on the CPU alone.

use std::ptr::NonNull;
use std::sync::Arc;

use llama_cpp_sys_2 as sys;

use crate::context::Limits;
use crate::library::{hook, lock, with_logged_error};
use crate::{Error, Model, Result, threads};

/// On llama.cpp's CPU kernels, flash attention makes a step dearer the longer the context is. Without it, a batch
/// needs memory in proportion to the context.
const LONGEST_WITHOUT_FLASH_ATTENTION: u32 = 8192;

pub(crate) struct OwnContext {
    pub raw: NonNull<sys::llama_context>,
    pub model: Arc<Model>,
}

impl OwnContext {
    pub fn new(model: Arc<Model>, limits: Limits) -> Result<Self> {
        let (raw, logged) = with_logged_error(|| {
            let _alone = lock(&model.context_creation);
            // SAFETY: the model is loaded, and no other context is being created from it.
            unsafe {
                let mut params = sys::llama_context_default_params();
                params.n_ctx = limits.size.max(limits.batch_size).saturating_mul(limits.slots);
                params.n_seq_max = limits.slots;
                // One cache lets slots with different numbers of tokens share a batch. Only on our kernels does a
                // slot neither pay for the cells of the others nor round by where its own are.
                params.kv_unified = hook().is_some();
                params.n_batch = limits.batch_size;
                params.n_ubatch = params.n_batch;
                params.n_outputs_max = limits.most_outputs();
                // With a sliding window, going back further than a batch would otherwise mean reading all again.
                params.swa_full = true;
                if hook().is_none() && limits.size <= LONGEST_WITHOUT_FLASH_ATTENTION {
                    params.flash_attn_type = sys::LLAMA_FLASH_ATTN_TYPE_DISABLED;
                }
                sys::llama_init_from_model(model.as_ptr(), params)
            }
        });
        let cause = || logged.unwrap_or_else(|| "llama.cpp gave no reason".into());
        Ok(Self {
            raw: NonNull::new(raw).ok_or_else(|| Error::ContextCreation { size: limits.size, cause: cause() })?,
            model,
        })
    }

    /// # Safety
    /// Only [`threads::in_turn`], for a batch of that turn.
    pub unsafe fn use_threads(&self, count: u32) {
        let count = count.clamp(1, threads::MOST_THREADS);
        let pool = threads::pool(count);
        // SAFETY: the context is idle, and the pool is ours alone until the turn ends.
        unsafe {
            sys::llama_set_n_threads(self.raw.as_ptr(), count as i32, count as i32);
            sys::llama_attach_threadpool(self.raw.as_ptr(), pool, pool);
        }
    }
}

impl Drop for OwnContext {
    fn drop(&mut self) {
        // SAFETY: nothing uses the context after this, and the model outlives it.
        unsafe { sys::llama_free(self.raw.as_ptr()) }
    }
}
