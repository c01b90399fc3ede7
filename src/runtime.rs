//! The tokio runtime that owns all background work, and the means to end that work before Node.js goes.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use napi::Env;
use napi_derive::napi;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// One thread runs every engine. Each job and each load takes another while it lasts, so none waits for the others.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .thread_keep_alive(Duration::from_secs(1))
        .thread_name("foretoken")
        .thread_stack_size(8 << 20);
    builder.build().expect("the process can start a thread")
});

/// The work that one JavaScript thread, the main one or a worker, has started.
#[derive(Clone, Default)]
pub struct Scope {
    pub cancellation: CancellationToken,
    pub tasks: TaskTracker,
}

thread_local! {
    static SCOPE: Scope = Scope::default();
}

impl Scope {
    /// A part of this thread's scope that can also be cancelled by itself.
    pub fn nested() -> Self {
        SCOPE.with(|scope| Self { cancellation: scope.cancellation.child_token(), tasks: scope.tasks.clone() })
    }

    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.tasks.spawn_blocking_on(work, RUNTIME.handle())
    }
}

/// Locks a mutex even after a panic. The sequence is then reset, which replaces or checks what its mutexes hold.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cores that the process may use. Node.js 20's own count ignores a container's quota.
#[napi]
pub fn cores() -> u32 {
    foretoken_hook::cores() as u32
}

/// Cancels this thread's background work and waits for it. llama.cpp must not be running when the
/// process destroys its statics, and nothing may call into a JavaScript thread that has ended.
#[napi]
pub fn shut_down() {
    crate::logging::stop_logging();
    SCOPE.with(|Scope { cancellation, tasks }| {
        cancellation.cancel();
        tasks.close();
        if !tasks.is_empty() {
            RUNTIME.block_on(tasks.wait());
        }
    });
}

/// Has `shutDown` called when this thread ends. `process.exit` skips such hooks, so it needs its own call.
#[napi]
pub fn shut_down_with_thread(env: &Env) -> napi::Result<()> {
    env.add_env_cleanup_hook((), |()| shut_down()).map(drop)
}
