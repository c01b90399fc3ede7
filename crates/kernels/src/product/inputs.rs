//! Rounds the inputs of a quantized product to bytes, with a scale for each 32.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast, cast_slice, cast_slice_mut, pod_read_unaligned};

use crate::Tensor;
use crate::format::{Quantized, TILE};
use crate::isa::{Isa, Kernel, MOST_LANES};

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
    pub outlier: Outlier,
}

/// The four columns with the largest input, taken out of the block and rounded by themselves.
///
/// Models have a few inputs that are far larger than the rest, and each coarsens the 31 that share its scale. Under
/// weights of 8 bits, that is most of the error of a product.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Outlier {
    /// Its index in `InputBlock::values`.
    pub word: u32,
    pub values: i32,
    pub scale: f32,
    pub correction: i32,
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
        let (count, mut parts) = (self.inputs.row_count(), [[0.0; 32]; TILE / 32]);
        for (number, block) in (self.first..).zip(self.blocks) {
            let row = self.inputs.floats(self.inputs.index_of(number % count));
            let given = row[number / count * TILE..].as_chunks::<32>().0;
            let length = given.len().min(parts.len());
            for part in 0..parts.len() {
                parts[part] = given[part.min(length - 1)];
            }
            if Q::HAS_OUTLIER {
                block.outlier = take_outlier(isa, &mut parts[..length], Q::OFFSET);
            }
            for first in (0..length).step_by(4) {
                quantize::<S, BITS, Q>(isa, &parts[first..first + 4], block, first);
            }
        }
    }
}

#[inline(always)]
fn sizes<S: Isa>(isa: S, values: &[f32], kept_bits: i32) -> S::Ints {
    isa.and(pod_read_unaligned(cast_slice(&values[..S::LANES])), isa.ints(i32::MAX & kept_bits))
}

#[inline(always)]
fn take_outlier<S: Isa>(isa: S, parts: &mut [[f32; 32]], offset: i32) -> Outlier {
    const WORDS: [i32; MOST_LANES] = [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3];
    // With the index of its word in its last bits, the largest size says where it is.
    let (words, mut largest) = (pod_read_unaligned(cast_slice(&WORDS[..S::LANES])), isa.floats(0.0));
    for (vector, values) in parts.as_flattened().chunks_exact(S::LANES).enumerate() {
        let words = isa.or(words, isa.ints((vector * S::LANES / 4) as i32));
        largest = isa.max(cast(isa.or(sizes(isa, values, !63), words)), largest);
    }
    let word = isa.fold_each::<true>([largest; 4])[0].to_bits() & 63;
    let values = std::mem::take(&mut parts.as_flattened_mut().as_chunks_mut::<4>().0[word as usize]);

    let scale = values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs())) / 127.0;
    let (factor, mut bytes) = (inverse(scale), [0; 4]);
    for index in 0..4 {
        bytes[index] = values[index].mul_add(factor, ROUNDER).to_bits() as i8;
    }
    Outlier {
        word,
        values: cast(bytes),
        scale,
        correction: -offset * bytes.iter().map(|&it| i32::from(it)).sum::<i32>(),
    }
}

#[inline(always)]
fn inverse(scale: f32) -> f32 {
    1.0 / scale.max(1e-30)
}

/// Rounds four parts to integers from -127 to 127. They are the block's parts from `first` on.
#[inline(always)]
fn quantize<S: Isa, const BITS: u32, Q: Quantized<BITS>>(
    isa: S,
    parts: &[[f32; 32]],
    block: &mut InputBlock,
    first: usize,
) {
    let (zero, vectors) = (isa.floats(0.0), 32 / S::LANES);
    let (mut values, mut largest) = ([[zero; 4]; 4], [zero; 4]);
    for part in 0..4 {
        for vector in 0..vectors {
            values[part][vector] = pod_read_unaligned(cast_slice(&parts[part][vector * S::LANES..][..S::LANES]));
            largest[part] = isa.max(largest[part], cast(sizes(isa, &parts[part][vector * S::LANES..], !0)));
        }
    }
    let scales = isa.fold_each::<true>(largest).map(|largest| largest / 127.0);
    let factors = scales.map(inverse);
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
                (-scales[(4 * four + index) / groups] * sums[index]).to_bits() as i32
            } else {
                -Q::OFFSET * i32::from((sums[index] + ROUNDER).to_bits() as i16)
            };
        }
    }
}
