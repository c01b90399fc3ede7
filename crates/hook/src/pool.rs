//! ggml's thread pools, as the switch for the kernels.

use std::mem::MaybeUninit;
use std::sync::Arc;

use foretoken_kernels::Team;

use crate::Hook;
use crate::abi::{Handle, PoolParameters};
use crate::hook::Crew;

/// Threads for ggml to compute on. They sleep between graphs.
pub struct Pool {
    hook: &'static Hook,
    raw: Handle,
    crew: Arc<Crew>,
    is_on: bool,
}

// SAFETY: a ggml thread pool may be driven and freed from any thread.
unsafe impl Send for Pool {}

impl Pool {
    /// It starts switched off.
    pub fn new(hook: &'static Hook, threads: usize) -> Self {
        let team = Team::new(hook.instructions, Arc::clone(&hook.tuner), threads);
        let mut parameters = MaybeUninit::<PoolParameters>::zeroed();
        // SAFETY: the parameters have room for what ggml writes, and are then its defaults for at least one thread.
        let raw = unsafe {
            (hook.cpu.api.ggml_threadpool_params_init)(parameters.as_mut_ptr(), team.size() as i32);
            // Polling threads would take the cores from the other model, and spin on after an answer.
            parameters.assume_init_mut().poll = 0;
            (hook.cpu.new_pool)(parameters.as_mut_ptr())
        };
        Self {
            hook,
            raw,
            crew: Arc::new(Crew { team, has_run_kernels: Default::default(), inexact_operation: Default::default() }),
            is_on: false,
        }
    }

    pub fn threads(&self) -> usize {
        self.crew.team.size()
    }

    pub fn has_run_kernels(&self) -> bool {
        self.crew.has_run_kernels.get().is_some()
    }

    /// An operation that it has computed beside the kernels, and that is not known to be independent of the batch.
    pub fn inexact_operation(&self) -> Option<&str> {
        self.crew.inexact_operation.get().map(String::as_str)
    }

    /// The `ggml_threadpool`. It takes one graph at a time, on at most its threads, and none after it is dropped.
    pub fn as_ptr(&self) -> Handle {
        self.raw
    }

    /// Has the graphs on this pool computed by the kernels, or by ggml alone.
    ///
    /// # Safety
    /// No graph may be running on it.
    pub unsafe fn switch(&mut self, is_on: bool) {
        if std::mem::replace(&mut self.is_on, is_on) != is_on {
            self.hook.teams.rcu(|teams| {
                let others = teams.iter().filter(|(pool, _)| *pool != self.raw.addr()).cloned();
                others.chain(is_on.then(|| (self.raw.addr(), Arc::clone(&self.crew)))).collect::<Vec<_>>()
            });
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: those who took the pointer have promised that its graphs are over.
        unsafe {
            self.switch(false);
            (self.hook.cpu.free_pool)(self.raw);
        }
    }
}
