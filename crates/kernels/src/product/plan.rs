//! Groups the inputs of a product by the matrix that they need, so that each matrix is read once.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Product, Routing};
use crate::memory::Buffer;

/// The most inputs of a batch. More would not stay in the cache from one panel to the next.
pub const MOST_USES: usize = 96;

/// The numbers of a row of the inputs, of the matrix that it meets, and of the row of the output that they give.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Use {
    pub input: usize,
    matrix: usize,
    pub output: usize,
}

pub struct Batch {
    /// Its index in the two outer dimensions, or `None` where no expert was chosen.
    pub matrix: Option<[usize; 2]>,
    pub uses: Range<usize>,
}

pub struct Plan<'a> {
    pub uses: &'a [Use],
    pub batches: Vec<Batch>,
}

impl<'a> Plan<'a> {
    pub fn new(&Product { weights, inputs, routing }: &Product, room: &'a mut Buffer) -> Self {
        let (w, x) = (weights.shape, inputs.shape);
        let uses = room.take::<Use>(routing.output_rows(&inputs));
        for (output, it) in uses.iter_mut().enumerate() {
            *it = match routing {
                Routing::Broadcast { .. } => {
                    let [_, a, b] = inputs.index_of(output);
                    Use { input: output, matrix: a / (x[2] / w[2]) + b / (x[3] / w[3]) * w[2], output }
                }
                Routing::Experts(choices) => {
                    let (slot, token) = (output % choices.shape[0], output / choices.shape[0]);
                    let expert = choices.floats([token, 0, 0])[slot].to_bits() as usize;
                    Use { input: token * x[1] + slot % x[1], matrix: expert, output }
                }
            };
        }
        uses.sort_unstable_by_key(|it| (it.matrix, it.output));

        let (mut batches, mut start) = (Vec::new(), 0);
        for sharing in uses.chunk_by(|a, b| a.matrix == b.matrix) {
            let number = sharing[0].matrix;
            let matrix = (number < w[2] * w[3]).then(|| [number % w[2], number / w[2]]);
            let even_size = sharing.len().div_ceil(sharing.len().div_ceil(MOST_USES)).next_multiple_of(12);
            for part in sharing.chunks(even_size) {
                batches.push(Batch { matrix, uses: start..start + part.len() });
                start += part.len();
            }
        }
        Self { uses, batches }
    }
}
