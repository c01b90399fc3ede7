//! The compute threads, shared by all draft contexts in turn. They sleep between batches, because the
//! target needs the same cores.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::{Condvar, Mutex, PoisonError};

use llama_cpp_sys_2 as sys;

use crate::library::{hook, lock};

/// ggml's own limit.
pub const MOST_THREADS: u32 = 512;

struct Pool(sys::ggml_threadpool_t);

// SAFETY: a ggml thread pool may be driven from any thread, one at a time, which `TURNS` ensures.
unsafe impl Send for Pool {}

impl Pool {
    /// With our kernels, where they run. It is never freed, since contexts keep pointers to it.
    fn new(threads: u32) -> Self {
        if let Some(hook) = hook() {
            let pool = Box::leak(Box::new(foretoken_hook::Pool::new(hook, threads as usize)));
            // SAFETY: the pool is new, so nothing runs on it.
            unsafe { pool.switch(true) };
            return Self(pool.as_ptr().cast());
        }
        // SAFETY: the parameters are ggml's defaults for a count that `Context` has bounded.
        unsafe {
            let mut params = sys::ggml_threadpool_params_default(threads as i32);
            params.poll = 0;
            Self(sys::ggml_threadpool_new(&mut params))
        }
    }
}

/// One pool per thread count.
static POOLS: Mutex<BTreeMap<u32, Pool>> = Mutex::new(BTreeMap::new());
static TURNS: Turns = Turns::new();

/// Runs `compute` while no other draft context computes.
pub fn in_turn<T>(priority: u32, compute: impl FnOnce() -> T) -> T {
    let _turn = TURNS.wait(priority);
    compute()
}

/// The pool of this many threads for our own llama.cpp. Only for use [`in_turn`].
pub fn pool(threads: u32) -> sys::ggml_threadpool_t {
    lock(&POOLS).entry(threads).or_insert_with(|| Pool::new(threads)).0
}

/// A lock that goes to the highest priority that is waiting, and among equals to the earliest.
struct Turns {
    queue: Mutex<Queue>,
    ended: Condvar,
}

struct Queue {
    is_taken: bool,
    arrivals: u64,
    waiting: BinaryHeap<(u32, Reverse<u64>)>,
}

struct Turn<'a>(&'a Turns);

impl Turns {
    const fn new() -> Self {
        Self {
            queue: Mutex::new(Queue { is_taken: false, arrivals: 0, waiting: BinaryHeap::new() }),
            ended: Condvar::new(),
        }
    }

    fn wait(&self, priority: u32) -> Turn<'_> {
        let mut queue = lock(&self.queue);
        queue.arrivals += 1;
        let place = (priority, Reverse(queue.arrivals));
        queue.waiting.push(place);
        let must_wait = |queue: &mut Queue| queue.is_taken || queue.waiting.peek() != Some(&place);
        let mut queue = self.ended.wait_while(queue, must_wait).unwrap_or_else(PoisonError::into_inner);
        queue.waiting.pop();
        queue.is_taken = true;
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.queue).is_taken = false;
        self.0.ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_priority_computes_first_and_equals_keep_their_order() {
        let (turns, order) = (&Turns::new(), &Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            let _first = turns.wait(0);
            for (arrival, priority) in [5, 9, 5].into_iter().enumerate() {
                scope.spawn(move || {
                    let _turn = turns.wait(priority);
                    lock(order).push(arrival);
                });
                while lock(&turns.queue).waiting.len() <= arrival {
                    std::thread::yield_now();
                }
            }
        });
        assert_eq!(*lock(order), [1, 0, 2]);
    }
}
