//! Reads a codebook out of someone else's decoder.

use super::formats::{Coded, RowBlock};
use super::random_numbers;
use crate::{Codebook, Format};

/// Random blocks name all of 2,048 entries after about 500. After this many, the odds of a missing one are 1 in 10¹⁰.
const MOST_BLOCKS: usize = 2000;

/// Has random blocks of this format decoded until each entry of its codebook has come up. `None` if the numbers do not
/// fit the format as it is known here. A format without a codebook gets an empty one.
pub fn learn(format: Format, mut decode: impl FnMut(&[u8]) -> Vec<f32>) -> Option<Codebook> {
    let (mut codebook, mut is_known) = (Codebook::NONE.clone(), vec![false; format.codebook_entries()]);
    let (rng, length) = (&mut fastrand::Rng::with_seed(0), format.block().length);
    for _ in 0..MOST_BLOCKS {
        if !is_known.contains(&false) {
            return Some(codebook);
        }
        let bytes = &random_numbers(format, length, rng);
        let (block, numbers) = (RowBlock { format, bytes, row: 0 }, decode(bytes));
        let step = block.coded(0)?.length;
        for first in (0..length).step_by(step) {
            let Coded { entry, values, .. } = block.coded(first)?;
            // A scale of zero shows nothing.
            if values[0] == 0.0 || std::mem::replace(&mut is_known[entry], true) {
                continue;
            }
            for (weight, number) in numbers[first..][..step].iter().enumerate() {
                let is_it = |value: &f32| (value / number - 1.0).abs() < 1e-4;
                codebook.set(entry, weight, block.coded(first + weight)?.values.iter().position(is_it)?);
            }
        }
    }
    None
}

/// A made-up codebook for this format.
pub fn random_codebook(format: Format, rng: &mut fastrand::Rng) -> Codebook {
    let mut codebook = Codebook::NONE.clone();
    if let Some(Coded { length, values, .. }) = (RowBlock { format, bytes: &[0; 256], row: 0 }).coded(0) {
        for at in 0..format.codebook_entries() * length {
            codebook.set(at / length, at % length, rng.usize(..values.len()));
        }
    }
    codebook
}
