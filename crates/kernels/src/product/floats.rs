//! Multiplies a panel of float weights, four rows and a few tokens at a time, straight from where they are.

use std::marker::PhantomData;

use super::{PANEL_ROWS, Panel};
use crate::format::{F32, Float};
use crate::isa::{Isa, Kernel, in_runs};
use crate::prefetch::Prefetcher;
use crate::{Tensor, sum};

/// The columns between two steps of the prefetcher.
const STRETCH: usize = 64;

/// A way to sum the products of two rows, in the lanes of a vector.
pub(crate) trait Summation {
    type Sum<S: Isa>: Copy;
    fn start<S: Isa>(isa: S) -> Self::Sum<S>;
    fn add<S: Isa>(isa: S, sum: Self::Sum<S>, weights: S::Floats, inputs: S::Floats) -> Self::Sum<S>;
    fn totals<S: Isa>(isa: S, sums: [Self::Sum<S>; 4]) -> [f32; 4];
}

pub struct Ordinary;

impl Summation for Ordinary {
    type Sum<S: Isa> = S::Floats;

    #[inline(always)]
    fn start<S: Isa>(isa: S) -> S::Floats {
        isa.floats(0.0)
    }

    #[inline(always)]
    fn add<S: Isa>(isa: S, sum: S::Floats, weights: S::Floats, inputs: S::Floats) -> S::Floats {
        isa.mul_add(weights, inputs, sum)
    }

    #[inline(always)]
    fn totals<S: Isa>(isa: S, sums: [S::Floats; 4]) -> [f32; 4] {
        isa.fold_each::<false>(sums)
    }
}

/// For the values of attention, with probabilities as the inputs. See [`sum`].
pub struct Orderless;

impl Summation for Orderless {
    type Sum<S: Isa> = S::Doubles;

    #[inline(always)]
    fn start<S: Isa>(isa: S) -> S::Doubles {
        isa.doubles(sum::ORIGIN)
    }

    #[inline(always)]
    fn add<S: Isa>(isa: S, sum: S::Doubles, values: S::Floats, probabilities: S::Floats) -> S::Doubles {
        let (values, weights) = (sum::value(isa, values), sum::weight(isa, probabilities));
        isa.mul_add_doubles(values[1], weights[1], isa.mul_add_doubles(values[0], weights[0], sum))
    }

    #[inline(always)]
    fn totals<S: Isa>(_: S, sums: [S::Doubles; 4]) -> [f32; 4] {
        let mut totals = [0.0; 4];
        for row in 0..4 {
            totals[row] = sum::total::<S>(sums[row]) as f32;
        }
        totals
    }
}

pub struct FloatPanel<'a, F, M> {
    pub(super) panel: Panel<'a>,
    pub inputs: Tensor<'a>,
    pub kinds: PhantomData<(F, M)>,
}

impl<F: Float, M: Summation> Kernel for FloatPanel<'_, F, M> {
    #[inline(always)]
    fn run<S: Isa>(self, isa: S) {
        let Panel { bytes, stride, columns, uses, results, next } = self.panel;
        let blocks = uses.len().div_ceil(S::FLOAT_TOKENS) * PANEL_ROWS / 4;
        let mut prefetcher = next.in_steps(blocks * columns.div_ceil(STRETCH));
        in_runs!(uses.len(), S::FLOAT_TOKENS, |first, TOKENS| {
            let mut inputs: [&[f32]; TOKENS] = [&[]; TOKENS];
            for token in 0..TOKENS {
                inputs[token] = self.inputs.floats(self.inputs.index_of(uses[first + token].input));
            }
            let mut sums = [[[0.0; 4]; PANEL_ROWS / 4]; TOKENS];
            for four in 0..PANEL_ROWS / 4 {
                let rows = &bytes[4 * four * stride..];
                if uses.len() <= S::FLOAT_TOKENS {
                    // The rows are read only once, so they are fetched just before that, and stay in the first-level cache.
                    let ahead = if 4 * four + 4 < PANEL_ROWS {
                        (&rows[4 * stride..], stride)
                    } else {
                        (next.bytes, next.stride)
                    };
                    prefetcher =
                        Prefetcher::new(next.hint, ahead.0, 4, next.row_bytes, ahead.1, columns.div_ceil(STRETCH));
                }
                let totals = dots::<S, F, M, TOKENS>(isa, rows, stride, columns, inputs, &mut prefetcher);
                for token in 0..TOKENS {
                    sums[token][four] = totals[token];
                }
            }
            for token in 0..TOKENS {
                results.write(uses[first + token], sums[token].as_flattened());
            }
        });
    }
}

/// The dot products of four rows with each input.
#[inline(always)]
fn dots<S: Isa, F: Float, M: Summation, const TOKENS: usize>(
    isa: S,
    rows: &[u8],
    stride: usize,
    columns: usize,
    inputs: [&[f32]; TOKENS],
    prefetcher: &mut Prefetcher,
) -> [[f32; 4]; TOKENS] {
    assert!(3 * stride + columns * F::BYTES <= rows.len() && inputs.iter().all(|input| columns <= input.len()));
    let mut sums = [[M::start(isa); 4]; TOKENS];
    let mut x = [isa.floats(0.0); TOKENS];
    let (mut column, whole) = (0, columns - columns % S::LANES);
    while column < whole {
        if column.is_multiple_of(STRETCH) {
            prefetcher.step(4 * STRETCH * F::BYTES);
        }
        for token in 0..TOKENS {
            // SAFETY: a whole vector is left in the input, as the assertion has found.
            x[token] = unsafe { F32::load(isa, inputs[token].as_ptr().add(column).cast()) };
        }
        for row in 0..4 {
            // SAFETY: likewise for the row.
            let w = unsafe { F::load(isa, rows.as_ptr().add(row * stride + column * F::BYTES)) };
            add_products::<S, M, TOKENS>(isa, &mut sums, row, w, x);
        }
        column += S::LANES;
    }
    if whole < columns {
        for token in 0..TOKENS {
            x[token] = F32::load_some(isa, bytemuck::cast_slice(&inputs[token][whole..]), columns - whole);
        }
        let mut w = [isa.floats(0.0); 4];
        for row in 0..4 {
            w[row] = F::load_some(isa, &rows[row * stride + whole * F::BYTES..], columns - whole);
        }
        for row in 0..4 {
            add_products::<S, M, TOKENS>(isa, &mut sums, row, w[row], x);
        }
    }
    let mut totals = [[0.0; 4]; TOKENS];
    for token in 0..TOKENS {
        totals[token] = M::totals(isa, sums[token]);
    }
    totals
}

#[inline(always)]
fn add_products<S: Isa, M: Summation, const TOKENS: usize>(
    isa: S,
    sums: &mut [[M::Sum<S>; 4]; TOKENS],
    row: usize,
    weights: S::Floats,
    inputs: [S::Floats; TOKENS],
) {
    for token in 0..TOKENS {
        sums[token][row] = M::add(isa, sums[token][row], weights, inputs[token]);
    }
}
