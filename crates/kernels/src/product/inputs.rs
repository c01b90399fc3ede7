//! Rounds the inputs of a quantized product to bytes, with a scale for each 32.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use crate::Tensor;
use crate::format::{Quantized, TILE};
use crate::isa::{Isa, Kernel};

/// Adding this to a small float rounds it to an integer, which is then in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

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
    fn run<S: Isa>(self, isa: S) {
        let count = self.inputs.row_count();
        for (number, block) in (self.first..).zip(self.blocks) {
            let row = self.inputs.floats(self.inputs.index_of(number % count));
            let parts = row[number / count * TILE..].as_chunks::<32>().0;
            for first in (0..parts.len().min(TILE / 32)).step_by(4) {
                // Past the end of the row, the last part stands in.
                let four = [0, 1, 2, 3].map(|index| &parts[(first + index).min(parts.len() - 1)]);
                quantize::<S, BITS, Q>(isa, four, block, first);
            }
        }
    }
}

/// Rounds four parts to integers from -127 to 127. They are the block's parts from `first` on.
#[inline(always)]
fn quantize<S: Isa, const BITS: u32, Q: Quantized<BITS>>(
    isa: S,
    parts: [&[f32; 32]; 4],
    block: &mut InputBlock,
    first: usize,
) {
    let (zero, vectors) = (isa.floats(0.0), 32 / S::LANES);
    let (mut values, mut largest) = ([[zero; 4]; 4], [zero; 4]);
    for part in 0..4 {
        for vector in 0..vectors {
            values[part][vector] = pod_read_unaligned(cast_slice(&parts[part][vector * S::LANES..][..S::LANES]));
            largest[part] = isa.max(largest[part], cast(isa.and(cast(values[part][vector]), isa.ints(i32::MAX))));
        }
    }
    let scales = isa.fold_each::<true>(largest).map(|largest| largest / 127.0);
    let factors = scales.map(|scale| 1.0 / scale.max(1e-30));
    block.scales[first..][..4].copy_from_slice(&scales);

    let (bytes, groups): (&mut [u8], _) = (cast_slice_mut(&mut block.values[8 * first..][..32]), 32 / Q::GROUP);
    let mut sums = [[zero; 4]; 2];
    for part in 0..4 {
        for vector in 0..vectors {
            let shifted = isa.mul_add(values[part][vector], isa.floats(factors[part]), isa.floats(ROUNDER));
            let at = 32 * part + vector * S::LANES;
            bytes[at..][..S::LANES].copy_from_slice(&isa.low_bytes(cast(shifted))[..S::LANES]);
            let sum = &mut sums[at / Q::GROUP / 4][at / Q::GROUP % 4];
            *sum = isa.add(*sum, isa.add(shifted, isa.floats(-ROUNDER)));
        }
    }
    for four in 0..groups {
        let sums = isa.fold_each::<false>(sums[four]);
        for index in 0..4 {
            block.corrections[groups * first + 4 * four + index] = if Q::HAS_MINIMUMS {
                (-scales[index] * sums[index]).to_bits() as i32
            } else {
                -Q::OFFSET * i32::from((sums[index] + ROUNDER).to_bits() as i16)
            };
        }
    }
}
