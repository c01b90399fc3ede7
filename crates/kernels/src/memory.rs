//! Memory that threads share, and memory that they work in.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

/// The bytes of a line of the cache.
pub(crate) const LINE: usize = 64;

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
struct CacheLine([u8; LINE]);

/// Working memory that is kept between operations, aligned for any vector.
#[derive(Default)]
pub(crate) struct Buffer(Vec<CacheLine>);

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
