//! A view of rows of numbers, checked once so that the kernels need not.

use crate::{Codebook, Format};

/// Rows in three dimensions, each row contiguous. `shape[0]` is the length of a row.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub(crate) format: Format,
    pub(crate) shape: [usize; 4],
    /// The bytes from one index to the next, for `shape[1..]`.
    pub(crate) strides: [usize; 3],
    pub(crate) codebook: &'a Codebook,
    bytes: &'a [u8],
}

impl<'a> Tensor<'a> {
    /// `None` if it is empty, does not fit `bytes`, or has a shape that the format cannot hold.
    pub fn new(format: Format, bytes: &'a [u8], shape: [usize; 4], strides: [usize; 3]) -> Option<Self> {
        let is_aligned =
            format != Format::F32 || strides.iter().chain([&bytes.as_ptr().addr()]).all(|it| it.is_multiple_of(4));
        let has_whole_groups = format.block().rows == 1
            || (shape[1].is_multiple_of(format.block().rows) && strides[0] == format.row_bytes(shape[0])?);
        let fits = Self::extent(format, shape, strides)? <= bytes.len();
        (is_aligned && has_whole_groups && fits).then_some(Self {
            format,
            shape,
            strides,
            codebook: Codebook::NONE,
            bytes,
        })
    }

    /// For a format whose weights come from one.
    pub fn with_codebook(self, codebook: &'a Codebook) -> Self {
        Self { codebook, ..self }
    }

    /// A tensor with no gaps between its rows.
    pub fn packed(format: Format, bytes: &'a [u8], shape: [usize; 4]) -> Option<Self> {
        let row = format.row_bytes(shape[0])?;
        Self::new(format, bytes, shape, [row, row * shape[1], row * shape[1] * shape[2]])
    }

    /// The bytes from the start of the first row to the end of the last.
    pub fn extent(format: Format, shape: [usize; 4], strides: [usize; 3]) -> Option<usize> {
        let row = format.row_bytes(shape[0]).filter(|&bytes| bytes > 0)?;
        let mut dimensions = shape[1..].iter().zip(strides);
        dimensions.try_fold(row, |sum, (count, stride)| sum.checked_add(count.checked_sub(1)?.checked_mul(stride)?))
    }

    pub(crate) fn row_count(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// The index of the row that has this number, counting through all dimensions.
    pub(crate) fn index_of(&self, number: usize) -> [usize; 3] {
        let [_, rows, planes, _] = self.shape;
        [number % rows, number / rows % planes, number / rows / planes]
    }

    /// The bytes from a row to the end of the tensor.
    #[inline(always)]
    pub(crate) fn starting_at(&self, index: [usize; 3]) -> &'a [u8] {
        &self.bytes[index[0] * self.strides[0] + index[1] * self.strides[1] + index[2] * self.strides[2]..]
    }

    /// A row of an `F32` tensor.
    #[inline(always)]
    pub(crate) fn floats(&self, index: [usize; 3]) -> &'a [f32] {
        bytemuck::cast_slice(&self.starting_at(index)[..4 * self.shape[0]])
    }
}
