//! Matrix products: each row of the weights times each row of the inputs.
//!
//! The work is cut into panels: a few rows of one matrix, with all the tokens that need that matrix. A thread
//! multiplies one panel while it fetches its next from memory.

mod floats;
mod inputs;
mod plan;
mod quantized;

use std::marker::PhantomData;

use floats::{FloatPanel, Orderless, Ordinary};
use inputs::Quantizer;
use plan::{Plan, Use};
use quantized::QuantizedPanel;

use crate::format::{Float, Quantized, TILE, Visitor};
use crate::memory::Buffer;
use crate::prefetch::{Hint, Prefetcher, Workload};
use crate::{Format, Member, Operation, Shared, Tensor};

/// The rows of a panel: two tiles of the widest vectors, which have 16 lanes. Fewer would load each input more often, and
/// more would share a small matrix less evenly among threads.
const PANEL_ROWS: usize = 32;

pub struct Product<'a> {
    weights: Tensor<'a>,
    inputs: Tensor<'a>,
    routing: Routing<'a>,
}

/// Which matrix of the weights each input meets.
#[derive(Clone, Copy)]
enum Routing<'a> {
    /// The one at the input's place in the two outer dimensions. Neighbouring inputs may share one.
    Broadcast { is_orderless: bool },
    /// For each token, a row with the numbers of its experts.
    Experts(Tensor<'a>),
}

impl<'a> Product<'a> {
    /// Weights of `[columns, rows, a, b]` and `F32` inputs of `[columns, tokens, m·a, n·b]` give
    /// `[rows, tokens, m·a, n·b]`. `None` if the tensors do not fit that.
    pub fn new(weights: Tensor<'a>, inputs: Tensor<'a>) -> Option<Self> {
        Self::checked(weights, inputs, Routing::Broadcast { is_orderless: false })
    }

    /// The same for the values of attention and their probabilities, with sums that do not depend on the order of
    /// the columns. The values must be floats.
    pub fn orderless(values: Tensor<'a>, probabilities: Tensor<'a>) -> Option<Self> {
        Self::checked(values, probabilities, Routing::Broadcast { is_orderless: true })
    }

    /// Weights of `[columns, rows, experts]`, inputs of `[columns, 1 or slots, tokens]` and `i32` choices of
    /// `[slots, tokens]`, given as `F32`, give `[rows, slots, tokens]`. A choice that is no expert gives zeros.
    pub fn of_experts(weights: Tensor<'a>, inputs: Tensor<'a>, choices: Tensor<'a>) -> Option<Self> {
        Self::checked(weights, inputs, Routing::Experts(choices))
    }

    fn checked(weights: Tensor<'a>, inputs: Tensor<'a>, routing: Routing<'a>) -> Option<Self> {
        let (w, x) = (weights.shape, inputs.shape);
        let fits = match routing {
            Routing::Broadcast { is_orderless } => {
                x[2].is_multiple_of(w[2])
                    && x[3].is_multiple_of(w[3])
                    && (!is_orderless || weights.format.block().length == 1)
            }
            Routing::Experts(Tensor { format, shape, .. }) => {
                format == Format::F32 && shape[1..] == [x[2], 1, 1] && shape[0].is_multiple_of(x[1]) && w[3] * x[3] == 1
            }
        };
        let are_known = Format::WEIGHTS.contains(&weights.format) && inputs.format == Format::F32;
        (fits && are_known && w[0] == x[0]).then_some(Self { weights, inputs, routing })
    }

    fn each_panel(&self, member: &Member, output: &Shared<f32>, mut multiply: impl FnMut(Panel, &mut [Buffer; 2])) {
        let [uses, padding, scratch @ ..] = &mut *member.scratch();
        let Plan { uses, batches } = Plan::new(self, uses);
        let Tensor { format, shape: [columns, rows, ..], strides: [stride, ..], .. } = self.weights;
        let (row_bytes, panels) = (format.row_bytes(columns).unwrap_or_default(), rows.div_ceil(PANEL_ROWS));
        let locate = |task: usize| {
            let (batch, first_row) = (&batches[task / panels], task % panels * PANEL_ROWS);
            let bytes = batch.matrix.map(|[a, b]| self.weights.starting_at([first_row, a, b]));
            let height = PANEL_ROWS.min(rows - first_row);
            (bytes, Results { output, first_row, height, rows }, &uses[batch.uses.clone()])
        };

        let tokens = self.inputs.shape[if matches!(self.routing, Routing::Experts(_)) { 2 } else { 1 }];
        let attempt = member.attempt(Workload {
            weights: Some(format),
            tokens,
            bytes: batches.len() * rows * row_bytes,
            row_bytes,
        });
        let hint = attempt.hint;
        let mut tasks = member.tasks(batches.len() * panels).map(locate).peekable();
        while let Some((bytes, results, uses)) = tasks.next() {
            let Some(bytes) = bytes else {
                uses.iter().for_each(|&it| results.write(it, &[0.0; PANEL_ROWS]));
                continue;
            };
            let next = match tasks.peek() {
                Some((Some(bytes), results, _)) => Upcoming { bytes, height: results.height, row_bytes, stride, hint },
                _ => Upcoming { bytes, height: 0, row_bytes, stride, hint },
            };
            let (bytes, stride) = if results.height == PANEL_ROWS {
                (bytes, stride)
            } else {
                let padded = padding.take::<u8>(PANEL_ROWS * row_bytes);
                padded.fill(0);
                for (row, copy) in padded.chunks_exact_mut(row_bytes).take(results.height).enumerate() {
                    copy.copy_from_slice(&bytes[row * stride..][..row_bytes]);
                }
                (&*padded, row_bytes)
            };
            multiply(Panel { bytes, stride, columns, uses, results, next }, scratch);
        }
    }
}

impl Operation for Product<'_> {
    fn output_length(&self) -> usize {
        self.weights.shape[1] * self.routing.output_rows(&self.inputs)
    }

    fn run(&self, member: &Member, output: &Shared<f32>) {
        self.weights.format.visit(Share { product: self, member, output });
    }
}

/// One member's part in a product.
struct Share<'a> {
    product: &'a Product<'a>,
    member: &'a Member<'a>,
    output: &'a Shared<'a, f32>,
}

impl Visitor for Share<'_> {
    fn floats<F: Float>(self) {
        let Self { product, member, output } = self;
        let is_orderless = matches!(product.routing, Routing::Broadcast { is_orderless: true });
        product.each_panel(member, output, |panel, _| {
            let (instructions, inputs) = (member.instructions(), product.inputs);
            if is_orderless {
                instructions.run(FloatPanel::<F, Orderless> { panel, inputs, kinds: PhantomData });
            } else {
                instructions.run(FloatPanel::<F, Ordinary> { panel, inputs, kinds: PhantomData });
            }
        });
    }

    fn quantized<const BITS: u32, Q: Quantized<BITS>>(self) {
        let Self { product, member, output } = self;
        let (inputs, count, codebook) = (product.inputs, product.inputs.row_count(), product.weights.codebook);
        let blocks = member.fill_together(count * inputs.shape[0].div_ceil(TILE), |first, blocks| {
            member.instructions().run(Quantizer::<BITS, Q> { inputs, first, blocks, format: PhantomData });
        });
        product.each_panel(member, output, |panel, scratch| {
            member.instructions().run(QuantizedPanel::<BITS, Q> {
                panel,
                codebook,
                blocks,
                count,
                scratch,
                format: PhantomData,
            });
        });
    }
}

impl Routing<'_> {
    fn output_rows(&self, inputs: &Tensor) -> usize {
        match self {
            Self::Broadcast { .. } => inputs.row_count(),
            Self::Experts(choices) => choices.shape[0] * choices.shape[1],
        }
    }
}

/// [`PANEL_ROWS`] rows of weights, padded with zeros, and the inputs to multiply them with.
struct Panel<'a> {
    bytes: &'a [u8],
    stride: usize,
    columns: usize,
    uses: &'a [Use],
    results: Results<'a>,
    next: Upcoming<'a>,
}

/// The rows of the thread's next panel.
struct Upcoming<'a> {
    bytes: &'a [u8],
    height: usize,
    row_bytes: usize,
    stride: usize,
    hint: Hint,
}

impl Upcoming<'_> {
    #[inline(always)]
    fn in_steps(&self, steps: usize) -> Prefetcher {
        Prefetcher::new(self.hint, self.bytes, self.height, self.row_bytes, self.stride, steps)
    }
}

/// A panel's part of the output.
struct Results<'a> {
    output: &'a Shared<'a, f32>,
    first_row: usize,
    height: usize,
    rows: usize,
}

impl Results<'_> {
    #[inline(always)]
    fn write(&self, to: Use, sums: &[f32]) {
        // SAFETY: a row of the output belongs to one use, and these of its numbers to one panel, which one thread has.
        let part = unsafe { self.output.part(to.output * self.rows + self.first_row, self.height) };
        if part.len() == PANEL_ROWS {
            part.copy_from_slice(&sums[..PANEL_ROWS]);
        } else {
            part.copy_from_slice(&sums[..self.height]);
        }
    }
}
