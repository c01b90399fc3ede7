//! Plain scalar code that says what the kernels should give, and random data to try them on.

use half::{bf16, f16};

use crate::format::IQ4_VALUES;
use crate::{Block, Format, Scoring, Tensor};

/// The numbers of one row. A foreign format gives NaN.
pub fn row(tensor: &Tensor, [row, a, b]: [usize; 3]) -> Vec<f32> {
    let Block { length: block, bytes, rows: shared } = tensor.format.block();
    let blocks = tensor.starting_at([row - row % shared, a, b]);
    let at = |column| number(tensor.format, &blocks[column / block * bytes * shared..], row % shared, column % block);
    (0..tensor.shape[0]).map(at).collect()
}

/// Number `i` of a block, in row `r` of those that share it.
fn number(format: Format, block: &[u8], r: usize, i: usize) -> f32 {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let bits = |at: usize, shift: usize, mask: u8| f32::from(block[at] >> shift & mask);
    let six_bits = |at: usize, index: usize, kind: usize| match index {
        0..4 => bits(at + 4 * kind + index, 0, 63),
        _ => bits(at + 4 + index, 4 * kind, 15) + 16.0 * bits(at + 4 * kind + index - 4, 6, 3),
    };
    let interleaved = |byte: usize| byte / 8 * 64 + 8 * r + byte % 8;
    // Of the 16 bytes at this place in a row's own block.
    let nibble = |at: usize| match format.block().rows {
        1 => bits(at + i % 16, i % 32 / 16 * 4, 15),
        _ => bits(8 * at + interleaved(i % 16), i % 32 / 16 * 4, 15),
    };
    let iq4 = |at: usize| f32::from(IQ4_VALUES[nibble(at) as usize]);
    let (pair_byte, pair_shift) = (i / 128 * 32 + i % 32, i / 32 % 4 * 2);
    let (group, byte, shift) = (i / 32, i / 64 * 32 + i % 32, i / 32 % 2 * 4);
    let with_minimum = |stored: f32| half(0) * six_bits(4, group, 0) * stored - half(2) * six_bits(4, group, 1);
    match format {
        Format::F32 => bytemuck::pod_read_unaligned(&block[..4]),
        Format::F16 => half(0),
        Format::Bf16 => bf16::from_le_bytes([block[0], block[1]]).to_f32(),
        Format::Q8_0 => half(0) * f32::from(block[2 + i] as i8),
        Format::Q4_0 => half(0) * (nibble(2) - 8.0),
        Format::Q4_0x8 => half(2 * r) * ((nibble(2) + 8.0) % 16.0 - 8.0),
        Format::Q4_1 => half(0) * nibble(4) + half(2),
        Format::Q5_0 => half(0) * (nibble(6) + 16.0 * bits(2 + i / 8, i % 8, 1) - 16.0),
        Format::Q5_1 => half(0) * (nibble(8) + 16.0 * bits(4 + i / 8, i % 8, 1)) + half(2),
        Format::Iq4Nl | Format::Iq4Nlx8 => half(2 * r) * iq4(2),
        Format::Iq4Xs => {
            let scale = bits(4 + group / 2, group % 2 * 4, 15) + 16.0 * bits(2 + group / 4, group % 4 * 2, 3);
            half(0) * (scale - 32.0) * iq4(8 + 16 * group)
        }
        Format::Mxfp4 | Format::Mxfp4x8 => {
            let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][nibble(1) as usize % 8];
            (f32::from(block[r]) - 127.0).exp2() * if nibble(1) < 8.0 { size } else { -size }
        }
        Format::Q2K => {
            half(80) * bits(i / 16, 0, 15) * bits(16 + pair_byte, pair_shift, 3) - half(82) * bits(i / 16, 4, 15)
        }
        Format::Q2Kx8 => {
            let both = 32 + 16 * group + 2 * r + i / 16 % 2;
            half(2 * r) * bits(both, 0, 15) * bits(160 + interleaved(pair_byte), pair_shift, 3)
                - half(16 + 2 * r) * bits(both, 4, 15)
        }
        Format::Q3K => {
            let scale = bits(96 + i / 16 % 8, i / 128 * 4, 15) + 16.0 * bits(104 + i / 16 % 4, i / 64 * 2, 3);
            half(108) * (scale - 32.0) * (bits(32 + pair_byte, pair_shift, 3) + 4.0 * bits(i % 32, group, 1) - 4.0)
        }
        Format::Q4K => with_minimum(bits(16 + byte, shift, 15)),
        Format::Q5K => with_minimum(bits(48 + byte, shift, 15) + 16.0 * bits(16 + i % 32, group, 1)),
        Format::Q4Kx8 => {
            half(2 * r) * six_bits(32 + 12 * group, r, 0) * bits(128 + interleaved(byte), shift, 15)
                - half(16 + 2 * r) * six_bits(32 + 12 * group, r, 1)
        }
        Format::Q6K => {
            let low = bits(i / 128 * 64 + i % 64, i % 128 / 64 * 4, 15);
            let top = bits(128 + pair_byte, pair_shift, 3);
            half(208) * f32::from(block[192 + i / 16] as i8) * (low + 16.0 * top - 32.0)
        }
        Format::Foreign(_) => f32::NAN,
    }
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
    let Block { length: block, bytes, rows: shared } = format.block();
    let mut data = vec![0; count / block * bytes];
    rng.fill(&mut data);
    let (scales, size) = match format {
        Format::Q4K | Format::Q4Kx8 | Format::Q5K => (0..4 * shared, 0.002),
        Format::Q6K => (208..210, 0.0005),
        Format::Q2K => (80..84, 0.03),
        Format::Q2Kx8 => (0..32, 0.03),
        Format::Q3K => (108..110, 0.01),
        Format::Q4_1 | Format::Q5_1 => (0..4, 0.05),
        Format::Iq4Xs => (0..2, 0.0005),
        Format::Q8_0 | Format::Iq4Nl | Format::Iq4Nlx8 => (0..2 * shared, 0.015),
        _ => (0..2 * shared, if block == 1 { 1.0 } else { 0.125 }),
    };
    for block in data.chunks_exact_mut(bytes * shared) {
        let mut value = || size * (2.0 * rng.f32() - 1.0);
        match format {
            Format::F32 => block.copy_from_slice(&value().to_le_bytes()),
            Format::Mxfp4 | Format::Mxfp4x8 => block[..shared].fill_with(|| rng.u8(122..126)),
            Format::Bf16 => block.copy_from_slice(&bf16::from_f32(value()).to_le_bytes()),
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
