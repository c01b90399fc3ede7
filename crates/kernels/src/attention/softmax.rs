//! Turns the products of a query with the keys into probabilities.

use bytemuck::{cast_slice, cast_slice_mut};

use super::math::{exp, tanh};
use crate::format::decode_row;
use crate::isa::{Isa, Kernel};
use crate::memory::Buffer;
use crate::{Format, Member, Operation, Shared, Tensor, sum};

/// What happens to the products before the softmax.
#[derive(Clone, Copy)]
pub struct Scoring<'a> {
    pub scale: f32,
    /// Bounds the scaled products softly, to this size. Zero turns it off.
    pub soft_cap: f32,
    /// `F16` or `F32`, of `[cells, tokens, any, any]`. It is added last, and -∞ hides a cell.
    pub mask: Option<Tensor<'a>>,
    /// ALiBi's largest bias, from which each head gets a factor for the mask. Zero turns it off.
    pub max_bias: f32,
    /// For each head, the score of a cell without a value.
    pub sinks: Option<&'a [f32]>,
}

impl<'a> Scoring<'a> {
    pub(super) fn fits(&self, [cells, tokens, heads]: [usize; 3]) -> bool {
        let fits = |mask: Tensor| {
            matches!(mask.format, Format::F16 | Format::F32) && mask.shape[0] == cells && mask.shape[1] >= tokens
        };
        self.mask.is_none_or(fits) && self.sinks.is_none_or(|sinks| sinks.len() >= heads)
    }

    /// The factor of the mask for one of `heads` heads.
    pub(crate) fn slope(&self, head: usize, heads: usize) -> f32 {
        let power = 1 << heads.ilog2();
        let steps = if head < power { head as f32 + 1.0 } else { (head - power) as f32 + 0.5 };
        if self.max_bias > 0.0 { (-self.max_bias * steps / power as f32).exp2() } else { 1.0 }
    }

    /// The index of the mask's row for a token, a head and a stream.
    #[inline(always)]
    pub(crate) fn mask_index(&self, [token, head, stream]: [usize; 3]) -> [usize; 3] {
        self.mask.map_or([0; 3], |mask| [token, head % mask.shape[2], stream % mask.shape[3]])
    }

    /// Fills `row` with a row of the mask from cell `first` on, and with -∞ past the last of `cells` cells.
    #[inline(always)]
    pub(super) fn read_mask<S: Isa>(
        &self,
        isa: S,
        index: [usize; 3],
        first: usize,
        cells: usize,
        row: &mut [S::Floats],
    ) {
        let length = (cells - first).min(row.len() * S::LANES);
        match self.mask {
            Some(mask) => {
                let bytes = &mask.starting_at(index)[first * mask.format.block().bytes..];
                decode_row(isa, mask.format, bytes, length, row);
            }
            None => row.fill(isa.floats(0.0)),
        }
        cast_slice_mut(row)[length..].fill(f32::NEG_INFINITY);
    }

    /// Replaces the products of one query, of this one of `heads` heads, by its probabilities.
    #[inline(always)]
    pub(super) fn apply<S: Isa>(&self, isa: S, row: &mut [S::Floats], mask: &[S::Floats], head: usize, heads: usize) {
        let sink = self.sinks.map_or(f32::NEG_INFINITY, |sinks| sinks[head]);
        let slope = isa.floats(self.slope(head, heads));
        let mut highest = isa.floats(sink.max(f32::MIN));
        for (score, &mask) in row.iter_mut().zip(mask) {
            let mut scaled = isa.mul(*score, isa.floats(self.scale));
            if self.soft_cap != 0.0 {
                scaled =
                    isa.mul(tanh(isa, isa.mul(scaled, isa.floats(1.0 / self.soft_cap))), isa.floats(self.soft_cap));
            }
            // A hidden cell gets -∞ even if its key is not a number.
            *score = isa.masked(isa.mul_add(mask, slope, scaled), mask);
            highest = isa.max(*score, highest);
        }
        let highest = cast_slice(&[highest]).iter().copied().fold(f32::MIN, f32::max);

        let (mut sums, one) = ([isa.doubles(sum::ORIGIN); 2], isa.doubles(1.0));
        for score in row.iter_mut() {
            *score = exp(isa, isa.add(*score, isa.floats(-highest)));
            let weights = sum::weight(isa, *score);
            sums = [isa.mul_add_doubles(weights[0], one, sums[0]), isa.mul_add_doubles(weights[1], one, sums[1])];
        }
        let total = sum::total::<S>(sums[0]) + sum::total::<S>(sums[1]) + f64::from((sink - highest).exp());
        let factor = isa.floats(if total > 0.0 { (1.0 / total) as f32 } else { 0.0 });
        for score in row {
            *score = isa.mul(*score, factor);
        }
    }
}

/// The softmax of each row of `[cells, tokens, heads, streams]` products.
pub struct Softmax<'a> {
    /// Absent where they are in the output already.
    products: Option<&'a [f32]>,
    shape: [usize; 4],
    scoring: Scoring<'a>,
}

impl<'a> Softmax<'a> {
    /// Without `products` it works in place. `None` if the parts do not fit the shape.
    pub fn new(products: Option<&'a [f32]>, shape: [usize; 4], scoring: Scoring<'a>) -> Option<Self> {
        let length: usize = shape.iter().product();
        let fits = length > 0 && products.is_none_or(|products| products.len() == length);
        (fits && scoring.fits([shape[0], shape[1], shape[2]])).then_some(Self { products, shape, scoring })
    }
}

impl Operation for Softmax<'_> {
    fn output_length(&self) -> usize {
        self.shape.iter().product()
    }

    fn run(&self, member: &Member, output: &Shared<f32>) {
        let (cells, [scratch, ..]) = (self.shape[0], &mut *member.scratch());
        for number in member.tasks(self.output_length() / cells) {
            // SAFETY: each row is the task of one thread.
            let result = unsafe { output.part(number * cells, cells) };
            member.instructions().run(Row { softmax: self, number, result, scratch });
        }
    }
}

struct Row<'a> {
    softmax: &'a Softmax<'a>,
    number: usize,
    result: &'a mut [f32],
    scratch: &'a mut Buffer,
}

impl Kernel for Row<'_> {
    #[inline(always)]
    fn run<S: Isa>(self, isa: S) {
        let Self { softmax: &Softmax { products, shape: [cells, tokens, heads, _], scoring }, number, result, .. } =
            self;
        let (head, vectors) = (number / tokens % heads, cells.div_ceil(S::LANES));
        let (row, mask) = self.scratch.take::<S::Floats>(2 * vectors).split_at_mut(vectors);
        let products = products.map_or(&*result, |products| &products[number * cells..]);
        decode_row(isa, Format::F32, cast_slice(products), cells, row);
        scoring.read_mask(isa, scoring.mask_index([number % tokens, head, number / tokens / heads]), 0, cells, mask);
        scoring.apply(isa, row, mask, head, heads);
        result.copy_from_slice(&cast_slice(row)[..cells]);
    }
}
