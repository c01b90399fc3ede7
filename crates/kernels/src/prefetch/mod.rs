//! Fetches data from memory before it is needed, in the way that is fastest on this CPU.
//!
//! A [`Prefetcher`] asks for the next rows while a kernel works on the present ones. Which [`Hint`] it should give
//! differs between CPUs: on Zen 4, one token takes 1.5 times as long with `L1` as with `L2`. A hint changes no result,
//! so the [`Tuner`] tries them all on the real work, and keeps the fastest.

mod contest;
mod tuner;

pub use tuner::Tuner;
pub(crate) use tuner::{Attempt, Workload};

use crate::memory::LINE;

/// Where prefetched data goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hint {
    /// To the first-level cache.
    L1,
    /// To the second-level cache. The first passes use it, because it is never far behind on the CPUs that were timed.
    #[default]
    L2,
    /// Nowhere: the CPU is left to see the pattern by itself.
    Off,
    /// As `L1`, and once more a little later. A CPU that has many requests open may drop one. On Zen 5, this takes a token
    /// in Q4_K from 88% of the rate of a plain read to 95%.
    Twice,
}

/// How far behind the first request the second is. From 1 to 16 KB made no difference.
const LAG_BYTES: usize = 4096;

impl Hint {
    pub const ALL: [Self; 4] = [Self::L1, Self::L2, Self::Off, Self::Twice];

    pub fn name(self) -> &'static str {
        ["l1", "l2", "off", "twice"][self as usize]
    }
}

/// Fetches rows into the cache in address order, a little at each step of the work before them, so that memory
/// and arithmetic overlap. Asking for all at once would only make the core wait.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    next: *const u8,
    row_end: *const u8,
    row_bytes: usize,
    stride: usize,
    step_bytes: usize,
    hint: Hint,
}

impl Prefetcher {
    /// Covers `count` rows from the start of `bytes` in `steps` calls of [`Self::step`].
    #[inline(always)]
    pub fn new(hint: Hint, bytes: &[u8], count: usize, row_bytes: usize, stride: usize, steps: usize) -> Self {
        let (count, row_bytes) = if row_bytes == stride { (1, count * stride) } else { (count.max(1), row_bytes) };
        let (next, step_bytes) = (bytes.as_ptr(), row_bytes.div_ceil((steps / count).max(1)));
        Self { next, row_end: next.wrapping_add(row_bytes), row_bytes, stride, step_bytes, hint }
    }

    /// No step may be longer than `most_bytes`. Asking for some lines twice is cheaper than counting them.
    #[inline(always)]
    pub fn step(&mut self, most_bytes: usize) {
        match self.hint {
            Hint::L1 => fetch::<true>(self.next, most_bytes),
            Hint::L2 => fetch::<false>(self.next, most_bytes),
            Hint::Off => {}
            Hint::Twice => {
                fetch::<true>(self.next.wrapping_sub(LAG_BYTES), most_bytes);
                fetch::<true>(self.next, most_bytes);
            }
        }
        self.next = self.next.wrapping_add(self.step_bytes);
        if self.next >= self.row_end {
            self.row_end = self.row_end.wrapping_add(self.stride);
            self.next = self.row_end.wrapping_sub(self.row_bytes);
        }
    }
}

/// Asks for these bytes at once. They need not exist.
#[inline(always)]
pub(crate) fn fetch<const TO_L1: bool>(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..bytes.div_ceil(LINE) {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};

        let address = start.wrapping_add(line * LINE).cast();
        // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
        unsafe { if TO_L1 { _mm_prefetch::<_MM_HINT_T0>(address) } else { _mm_prefetch::<_MM_HINT_T1>(address) } }
    }
    #[cfg(target_arch = "aarch64")]
    for line in 0..bytes.div_ceil(LINE) {
        use std::arch::asm;

        let address = start.wrapping_add(line * LINE).addr();
        // SAFETY: likewise.
        unsafe {
            if TO_L1 {
                asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
            } else {
                asm!("prfm pldl2keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
            }
        }
    }
}
