//! Memory that threads share, memory that they work in, and fetching ahead.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

const LINE: usize = 64;

/// A slice of which several threads each write their own part.
pub struct Shared<'a, T> {
    start: *mut T,
    length: usize,
    lifetime: PhantomData<&'a mut [T]>,
}

// SAFETY: it only gives access through `part`, whose callers keep out of each other's way.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), length: slice.len(), lifetime: PhantomData }
    }

    /// # Safety
    /// `start` must be aligned and valid for `length` items, which only the threads of one operation use for `'a`.
    pub unsafe fn from_raw(start: *mut T, length: usize) -> Self {
        Self { start, length, lifetime: PhantomData }
    }

    /// # Safety
    /// Nothing else may use this part while the result lives.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "that is what the type is for")]
    pub(crate) unsafe fn part(&self, start: usize, length: usize) -> &mut [T] {
        assert!(start <= self.length && length <= self.length - start);
        // SAFETY: the part is within the slice, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), length) }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

/// Working memory that is kept between operations, aligned for any vector.
#[derive(Default)]
pub(crate) struct Buffer(Vec<Line>);

impl Buffer {
    /// Room for `count` items, holding whatever was there before.
    pub fn take<T: Pod>(&mut self, count: usize) -> &mut [T] {
        let bytes = count * size_of::<T>();
        if self.0.len() * LINE < bytes {
            self.0 = bytemuck::zeroed_vec(bytes.div_ceil(LINE));
        }
        bytemuck::cast_slice_mut(&mut bytemuck::cast_slice_mut::<_, u8>(&mut self.0)[..bytes])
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
}

impl Prefetcher {
    /// Covers `count` rows from the start of `bytes` in `steps` calls of [`Self::step`].
    #[inline(always)]
    pub fn new(bytes: &[u8], count: usize, row_bytes: usize, stride: usize, steps: usize) -> Self {
        let (count, row_bytes) = if row_bytes == stride { (1, count * stride) } else { (count.max(1), row_bytes) };
        let (next, step_bytes) = (bytes.as_ptr(), row_bytes.div_ceil((steps / count).max(1)));
        Self { next, row_end: next.wrapping_add(row_bytes), row_bytes, stride, step_bytes }
    }

    /// No step may be longer than `most_bytes`. Asking for some lines twice is cheaper than counting them.
    #[inline(always)]
    pub fn step(&mut self, most_bytes: usize) {
        for line in 0..most_bytes.div_ceil(LINE) {
            fetch(self.next.wrapping_add(line * LINE));
        }
        self.next = self.next.wrapping_add(self.step_bytes);
        if self.next >= self.row_end {
            self.row_end = self.row_end.wrapping_add(self.stride);
            self.next = self.row_end.wrapping_sub(self.row_bytes);
        }
    }
}

#[inline(always)]
fn fetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}
