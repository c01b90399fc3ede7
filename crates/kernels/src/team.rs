//! How the threads of one operation share its work. The threads themselves are the caller's.

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use crossbeam_utils::CachePadded;

use crate::memory::Buffer;
use crate::prefetch::{Attempt, Workload};
use crate::{InstructionSet, Shared, Tuner};

/// How often a thread at the barrier looks before it offers its core to others, which may be those it waits for.
/// It is set by hand, to some tens of microseconds.
const SPINS: u32 = 2000;

/// Work for a team, with a result of `f32`s.
pub trait Operation: Sync {
    fn output_length(&self) -> usize;
    /// Does one member's share.
    fn run(&self, member: &Member, output: &Shared<f32>);
}

/// What a set of threads keeps between operations.
pub struct Team {
    instructions: InstructionSet,
    tuner: Arc<Tuner>,
    claims: CachePadded<AtomicUsize>,
    arrivals: CachePadded<AtomicUsize>,
    barriers_passed: CachePadded<AtomicUsize>,
    /// Memory for `Member::fill_together`, with its place and size for those who do not hold the lock.
    common: Mutex<Buffer>,
    common_start: AtomicPtr<u8>,
    common_bytes: AtomicUsize,
    own: Vec<CachePadded<Mutex<Scratch>>>,
}

pub(crate) type Scratch = [Buffer; 4];

impl Team {
    /// A team of up to `size` members. Teams that share a tuner share what it has learned.
    pub fn new(instructions: InstructionSet, tuner: Arc<Tuner>, size: usize) -> Self {
        Self {
            instructions,
            tuner,
            claims: CachePadded::default(),
            arrivals: CachePadded::default(),
            barriers_passed: CachePadded::default(),
            common: Mutex::default(),
            common_start: AtomicPtr::default(),
            common_bytes: AtomicUsize::new(0),
            own: (0..size.max(1)).map(|_| CachePadded::default()).collect(),
        }
    }

    pub fn size(&self) -> usize {
        self.own.len()
    }

    /// One of the `count` members that take part in the next operation.
    ///
    /// # Safety
    /// Each index below `count` must be taken by one thread, and all must run the same operation, once, with the
    /// same output. All must have finished before the team starts another.
    pub unsafe fn member(&self, index: usize, count: usize) -> Member<'_> {
        assert!(index < count && count <= self.size());
        Member { team: self, index, count }
    }

    /// Runs an operation on threads that are started for it.
    pub fn compute(&mut self, operation: &impl Operation) -> Vec<f32> {
        let mut result = vec![f32::NAN; operation.output_length()];
        let (team, output) = (&*self, &Shared::new(&mut result));
        std::thread::scope(|scope| {
            for index in 0..team.size() {
                // SAFETY: each index has a thread, and the team is borrowed until they have all ended.
                scope.spawn(move || operation.run(&unsafe { team.member(index, team.size()) }, output));
            }
        });
        result
    }
}

/// One thread's place in a team.
pub struct Member<'a> {
    team: &'a Team,
    index: usize,
    pub(crate) count: usize,
}

impl Member<'_> {
    pub(crate) fn instructions(&self) -> InstructionSet {
        self.team.instructions
    }

    /// Gives the hint for this work, which must be done while the result lives. The members end together, so the
    /// first one's time stands for all.
    pub(crate) fn attempt(&self, work: Workload) -> Attempt<'_> {
        self.team.tuner.attempt(work, self.index == 0)
    }

    pub(crate) fn scratch(&self) -> MutexGuard<'_, Scratch> {
        self.team.own[self.index].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once all members have called it.
    pub fn wait_for_all(&self) {
        let Team { arrivals, barriers_passed, .. } = self.team;
        let passed = barriers_passed.load(Ordering::Relaxed);
        if arrivals.fetch_add(1, Ordering::AcqRel) + 1 == self.count {
            arrivals.store(0, Ordering::Relaxed);
            barriers_passed.store(passed.wrapping_add(1), Ordering::Release);
        }
        let mut spins = 0u32;
        while barriers_passed.load(Ordering::Acquire) == passed {
            spins = spins.saturating_add(1);
            if spins < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }

    /// Has each member fill its part of `length > 0` items, and returns them all. At most once in an operation.
    pub(crate) fn fill_together<T: Pod + Send>(&self, length: usize, fill: impl FnOnce(usize, &mut [T])) -> &[T] {
        let Team { common, common_start, common_bytes, .. } = self.team;
        if common_bytes.load(Ordering::Relaxed) < length * size_of::<T>() {
            self.wait_for_all();
            if self.index == 0 {
                let mut common = common.lock().unwrap_or_else(PoisonError::into_inner);
                common_start.store(common.take::<T>(length).as_mut_ptr().cast(), Ordering::Relaxed);
                common_bytes.store(length * size_of::<T>(), Ordering::Relaxed);
            }
            self.wait_for_all();
        }
        let start = common_start.load(Ordering::Relaxed).cast::<T>();
        let [first, end] = [self.index, self.index + 1].map(|index| length * index / self.count);
        // SAFETY: the buffer is large enough, and the members' parts do not overlap.
        fill(first, unsafe { std::slice::from_raw_parts_mut(start.add(first), end - first) });
        self.wait_for_all();
        // SAFETY: all have written, and nobody writes again before the next operation.
        unsafe { std::slice::from_raw_parts(start, length) }
    }

    /// This member's share of the tasks `0..count`. It must be read to its end, at most once in an operation.
    ///
    /// Tasks are claimed in ever shorter runs, so that a slow core does less and all end together.
    pub(crate) fn tasks(&self, count: usize) -> impl Iterator<Item = usize> {
        let (claims, members) = (&self.team.claims, self.count);
        let runs = move || {
            let run_after =
                move |start: usize| (start < count).then(|| start..start + (count - start).div_ceil(2 * members));
            std::iter::successors(run_after(0), move |run: &Range<usize>| run_after(run.end))
        };
        // Each member has one run for free and claims until it fails, so the claims add up to a known number.
        let all_claims = runs().count();
        let (mut runs, mut position, mut first) = (runs(), 0, Some(self.index));
        let next_run = move || {
            let number = first.take().unwrap_or_else(|| {
                let claim = claims.fetch_add(1, Ordering::Relaxed);
                if claim + 1 == all_claims {
                    claims.store(0, Ordering::Relaxed);
                }
                members + claim
            });
            let skipped = number - position;
            position = number + 1;
            runs.nth(skipped)
        };
        std::iter::from_fn(next_run).fuse().flatten()
    }
}
