//! Rows of bytes at a fixed distance from each other.

use std::marker::PhantomData;

use bytemuck::Pod;

/// Its checks cost nothing in a block, where the compiler knows all that they compare.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    start: *const u8,
    bytes: PhantomData<&'a [u8]>,
    count: usize,
    length: usize,
    stride: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], count: usize, length: usize, stride: usize) -> Self {
        let end = (count - 1).checked_mul(stride).and_then(|last| last.checked_add(length));
        assert!(end.is_some_and(|end| end <= bytes.len()));
        Self { start: bytes.as_ptr(), bytes: PhantomData, count, length, stride }
    }

    /// These bytes of each row.
    #[inline(always)]
    pub fn narrow(self, offset: usize, length: usize) -> Self {
        assert!(offset <= self.length && length <= self.length - offset);
        Self { start: self.start.wrapping_add(offset), length, ..self }
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, row: usize, offset: usize) -> T {
        assert!(row < self.count && offset <= self.length && size_of::<T>() <= self.length - offset);
        // SAFETY: the bytes are within a row, all rows are within the slice, and any bits make a `T`.
        unsafe { self.start.add(row * self.stride + offset).cast::<T>().read_unaligned() }
    }
}
