//! Our kernels under one of node-llama-cpp's contexts.

use std::ffi::c_int;

use super::Door;
use crate::abi::{Handle, function};
use crate::{Hook, Pool, Refusal};

/// It must be dropped only when its context computes no more.
pub struct HostKernels {
    hook: &'static Hook,
    context: Handle,
    attach: unsafe extern "C" fn(Handle, Handle, Handle),
    threads_of: unsafe extern "C" fn(Handle) -> c_int,
    set_threads: unsafe extern "C" fn(Handle, c_int, c_int),
    /// The last is attached. ggml pauses a pool when it moves on to another, so the earlier ones must live too.
    pools: Vec<Pool>,
}

impl HostKernels {
    /// Says why they cannot run, as far as that shows without any risk of a crash.
    pub fn check(door: &Door) -> Result<(), Refusal> {
        // SAFETY: the door's libraries are the host's, and are never unloaded.
        unsafe { crate::check(&|name| door.symbol(name)) }
    }

    /// Hooks the host's ggml, but changes nothing in the context yet.
    ///
    /// # Safety
    /// The door and the kernels must have been proved on these libraries, or this process be the one that proves them.
    pub unsafe fn start(door: &Door) -> Result<Self, Refusal> {
        let lookup = &|name: &str| door.symbol(name);
        // SAFETY: the libraries are never unloaded, and these are the types that llama.cpp declares.
        unsafe {
            Ok(Self {
                attach: function(lookup, "llama_attach_threadpool")?,
                threads_of: function(lookup, "llama_n_threads")?,
                set_threads: function(lookup, "llama_set_n_threads")?,
                hook: crate::install(lookup)?,
                context: door.context,
                pools: Vec::new(),
            })
        }
    }

    pub fn hook(&self) -> &'static Hook {
        self.hook
    }

    /// Whether they have computed any operation of this context.
    pub fn have_run(&self) -> bool {
        self.pools.iter().any(Pool::has_run_kernels)
    }

    /// See [`Pool::inexact_operation`].
    pub fn inexact_operation(&self) -> Option<&str> {
        self.pools.iter().find_map(Pool::inexact_operation)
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
