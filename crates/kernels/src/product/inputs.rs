//! Rounds the inputs of a quantized product to bytes, with a scale for each 32.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::Tensor;
use crate::format::{Quantized, TILE};
use crate::isa::{Isa, Kernel};

/// Adding this to a small float rounds it to an integer, which is then in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// The columns of one input that meet one tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InputBlock {
    /// Four signed bytes in each.
    pub values: [i32; TILE / 4],
    pub scales: [f32; TILE / 32],
    /// What each group's sum calls for. With minimums it is the bits of the float that a minimum is multiplied by.
    /// Otherwise it is the integer that takes the weights' offset out of a dot product.
    pub corrections: [i32; TILE / 16],
}

/// Fills the blocks from number `first` on. They are ordered by tile, then by input.
pub struct Quantizer<'a, const BITS: u32, Q> {
    pub inputs: Tensor<'a>,
    pub first: usize,
    pub blocks: &'a mut [InputBlock],
    pub format: PhantomData<Q>,
}

impl<const BITS: u32, Q: Quantized<BITS>> Kernel for Quantizer<'_, BITS, Q> {
    #[inline(always)]
    fn run<S: Isa>(self, _: S) {
        let count = self.inputs.row_count();
        for (number, block) in (self.first..).zip(self.blocks) {
            let row = self.inputs.floats(self.inputs.index_of(number % count));
            for (part, values) in row[number / count * TILE..].as_chunks::<32>().0.iter().take(TILE / 32).enumerate() {
                let (scale, integers) = quantize(values);
                block.scales[part] = scale;
                let bytes: &mut [i8] = bytemuck::cast_slice_mut(&mut block.values[8 * part..][..8]);
                for index in 0..32 {
                    bytes[index] = integers[index] as i8;
                }
                for (group, integers) in (32 * part / Q::GROUP..).zip(integers.chunks_exact(Q::GROUP)) {
                    let sum: i32 = integers.iter().sum();
                    block.corrections[group] =
                        if Q::HAS_MINIMUMS { (-scale * sum as f32).to_bits() as i32 } else { -Q::OFFSET * sum };
                }
            }
        }
    }
}

/// A scale, and integers from -127 to 127. The compiler turns these loops into vectors.
#[inline(always)]
fn quantize(values: &[f32; 32]) -> (f32, [i32; 32]) {
    let mut largest = 0;
    for value in values {
        largest = largest.max(value.abs().to_bits());
    }
    let largest = f32::from_bits(largest);
    let factor = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
    let mut integers = [0; 32];
    for index in 0..32 {
        integers[index] = i32::from(values[index].mul_add(factor, ROUNDER).to_bits() as i8);
    }
    (largest / 127.0, integers)
}
