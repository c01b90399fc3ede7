//! Plain scalar code that says what the kernels should give, and random data to try them on.

mod codebooks;
mod formats;

pub use codebooks::{learn, random_codebook};
use formats::RowBlock;
use half::{bf16, f16};

use crate::{Block, Format, Scoring, Tensor};

/// The numbers of one row. A foreign format gives NaN.
pub fn row(tensor: &Tensor, [row, a, b]: [usize; 3]) -> Vec<f32> {
    let (format, Block { length, bytes, rows: shared, .. }) = (tensor.format, tensor.format.block());
    let blocks = tensor.starting_at([row - row % shared, a, b]);
    let block =
        |column: usize| RowBlock { format, bytes: &blocks[column / length * bytes * shared..], row: row % shared };
    (0..tensor.shape[0]).map(|column| block(column).number(tensor.codebook, column % length)).collect()
}

pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// What [`Product::new`](crate::Product::new) should give.
pub fn product(weights: &Tensor, inputs: &Tensor) -> Vec<f64> {
    let (w, x) = (weights.shape, inputs.shape);
    let of_input = |number| {
        let index @ [_, a, b] = inputs.index_of(number);
        let input = row(inputs, index);
        (0..w[1]).map(move |at| dot(&row(weights, [at, a * w[2] / x[2], b * w[3] / x[3]]), &input))
    };
    (0..inputs.row_count()).flat_map(of_input).collect()
}

/// The probabilities of the query at this token, head and stream, of `heads` heads.
pub fn softmax(products: &[f64], scoring: &Scoring, index: [usize; 3], heads: usize) -> Vec<f64> {
    let mask = scoring.mask.map_or(vec![0.0; products.len()], |mask| row(&mask, scoring.mask_index(index)));
    let (cap, slope) = (f64::from(scoring.soft_cap), f64::from(scoring.slope(index[1], heads)));
    let score = |(product, mask): (&f64, f32)| {
        let scaled = product * f64::from(scoring.scale);
        (if cap == 0.0 { scaled } else { cap * (scaled / cap).tanh() }) + slope * f64::from(mask)
    };
    let sink = scoring.sinks.map(|sinks| f64::from(sinks[index[1]]));
    let scores: Vec<f64> = products.iter().zip(mask).map(score).chain(sink).collect();
    let highest = scores.iter().copied().fold(f64::MIN, f64::max);
    let total = scores.iter().map(|score| (score - highest).exp()).sum::<f64>().max(f64::MIN_POSITIVE);
    scores[..products.len()].iter().map(|score| (score - highest).exp() / total).collect()
}

/// What [`Attention`](crate::Attention) should give.
pub fn attention(queries: &Tensor, keys: &Tensor, values: &Tensor, scoring: &Scoring) -> Vec<f64> {
    let ([_, tokens, heads, streams], [_, cells, groups, caches]) = (queries.shape, keys.shape);
    let of_query = |number: usize| {
        let index @ [_, head, stream] = [number / heads % tokens, number % heads, number / heads / tokens];
        let cell = |cache, cell| row(cache, [cell, head * groups / heads, stream * caches / streams]);
        let query = row(queries, index);
        let products: Vec<f64> = (0..cells).map(|at| dot(&query, &cell(keys, at))).collect();
        let mut sums = vec![0.0; values.shape[0]];
        for (at, probability) in softmax(&products, scoring, index, heads).into_iter().enumerate() {
            sums.iter_mut().zip(cell(values, at)).for_each(|(sum, value)| *sum += probability * f64::from(value));
        }
        sums
    };
    (0..queries.row_count()).flat_map(of_query).collect()
}

/// Whether no result is further from the expected one than this share of the largest, or of 1 if that is more.
pub fn is_close(results: &[f32], expected: &[f64], share: f64) -> bool {
    let limit = share * expected.iter().fold(1.0, |largest: f64, value| largest.max(value.abs()));
    results.len() == expected.len() && results.iter().zip(expected).all(|(&a, b)| (f64::from(a) - b).abs() <= limit)
}

/// The bytes of `count` random numbers of the order of 1, in which every stored bit is used.
pub fn random_numbers(format: Format, count: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    let Block { length: block, bytes, rows: shared, .. } = format.block();
    let mut data = vec![0; count / block * bytes];
    rng.fill(&mut data);
    // Where its F16 factors are, and how large they may be.
    let (scales, size) = match format.plain() {
        Format::Q4K | Format::Q5K => (0..4 * shared, 0.002),
        Format::Q6K if shared == 1 => (208..210, 0.0005),
        Format::Q2K => (if shared == 1 { 80..84 } else { 0..32 }, 0.03),
        Format::Q3K => (108..110, 0.01),
        Format::Q4_1 | Format::Q5_1 => (0..4, 0.05),
        Format::Iq4Xs | Format::Q6K => (0..2 * shared, 0.0005),
        Format::Q8_0 | Format::Iq4Nl | Format::Iq2Xxs | Format::Iq2Xs | Format::Iq2S => (0..2 * shared, 0.015),
        Format::Iq3Xxs | Format::Iq3S => (0..2, 0.004),
        Format::Tq1_0 | Format::Tq2_0 => (bytes - 2..bytes, 1.0),
        _ => (0..2 * shared, if block == 1 { 1.0 } else { 0.125 }),
    };
    for block in data.chunks_exact_mut(bytes * shared) {
        let mut value = || size * (2.0 * rng.f32() - 1.0);
        match format.plain() {
            Format::F32 => block.copy_from_slice(&value().to_le_bytes()),
            Format::Bf16 => block.copy_from_slice(&bf16::from_f32(value()).to_le_bytes()),
            Format::F8 => block[0] &= 0xbf,
            Format::Mxfp4 => block[..shared].fill_with(|| rng.u8(122..126)),
            Format::Nvfp4 => block[..4].fill_with(|| rng.u8(..48)),
            Format::Iq1M => block[55] = block[55] & 0x8f | 0x20,
            _ => block[scales.clone()].as_chunks_mut().0.fill_with(|| f16::from_f32(value()).to_le_bytes()),
        }
    }
    data
}

/// Random inputs that rounding to bytes leaves as they are, so that products can be held tightly: each four of them
/// have a largest one of the size that their 32 have.
pub fn random_inputs(count: usize, rng: &mut fastrand::Rng) -> Vec<f32> {
    let mut inputs = vec![0.0; count];
    for part in inputs.chunks_mut(32) {
        let scale = rng.f32() / 127.0;
        part.fill_with(|| scale * f32::from(rng.i8(-127..)));
        for four in part.chunks_mut(4) {
            four[rng.usize(..four.len())] = scale * if rng.bool() { 127.0 } else { -127.0 };
        }
    }
    inputs
}
