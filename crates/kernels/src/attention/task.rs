//! Attention for some queries of some groups: one pass over the keys, the softmax, and one pass over the values.
//!
//! Both passes go through the cache in tiles of a few cells. A tile is decoded once and then meets all queries.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::Attention;
use crate::format::{F32, decode_row};
use crate::isa::{Isa, Kernel, in_runs};
use crate::memory::{Buffer, Prefetcher};
use crate::product::{Ordinary, dots};
use crate::team::Scratch;
use crate::{Format, Shared, Tensor, sum};

/// The cells of a tile.
const CELLS: usize = 16;
/// The vectors of a value that are summed at once.
const WIDTH: usize = 4;

pub struct Task<'a> {
    pub attention: &'a Attention<'a>,
    pub stream: usize,
    pub groups: Range<usize>,
    /// Of each group's queries, which are ordered by token, then by head.
    pub queries: Range<usize>,
    pub scratch: &'a mut Scratch,
    pub output: &'a Shared<'a, f32>,
}

/// What all steps of a task know.
struct Layout<'a> {
    attention: &'a Attention<'a>,
    stream: usize,
    groups: Range<usize>,
    /// The index of each query in its tensor, group by group.
    indexes: Vec<[usize; 3]>,
    /// The queries of each group.
    count: usize,
    /// The first cell of each tile that any of the queries can see. Only these have scores.
    tiles: Vec<usize>,
}

impl Kernel for Task<'_> {
    #[inline(always)]
    fn run<S: Isa>(self, isa: S) {
        let Self { attention, stream, groups, queries, scratch: [scores, decoded, widened, weights, sums], output } =
            self;
        let size = attention.group_size();
        let of_group = |group| queries.clone().map(move |query| [query / size, group * size + query % size, stream]);
        let indexes: Vec<_> = groups.clone().flat_map(of_group).collect();
        let tiles = visible_tiles(attention, &indexes);
        let layout = Layout { attention, stream, groups, indexes, count: queries.len(), tiles };

        let scores = scores.take::<f32>(layout.indexes.len() * layout.tiles.len() * CELLS);
        layout.score(isa, scores, decoded);
        layout.softmax(isa, scores, decoded);
        let sums = layout.weigh_values(isa, scores, [decoded, widened, weights], sums);

        let ([_, tokens, heads, _], length) = (attention.queries.shape, attention.values.shape[0]);
        for (&[token, head, _], sums) in layout.indexes.iter().zip(sums.chunks_exact(sums.len() / layout.indexes.len()))
        {
            // SAFETY: each query belongs to one task, which one thread has.
            let result = unsafe { output.part(((stream * tokens + token) * heads + head) * length, length) };
            for (result, sum) in result.iter_mut().zip(sums) {
                *result = (sum - sum::ORIGIN) as f32;
            }
        }
    }
}

#[inline(always)]
fn visible_tiles(Attention { keys, scoring, .. }: &Attention, indexes: &[[usize; 3]]) -> Vec<usize> {
    let cells = keys.shape[1];
    let mut is_visible = vec![scoring.mask.is_none(); cells.div_ceil(CELLS)];
    if let Some(mask) = scoring.mask {
        let mut rows: Vec<_> = indexes.iter().map(|&index| scoring.mask_index(index)).collect();
        rows.sort_unstable();
        rows.dedup();
        for row in rows {
            let bytes = &mask.starting_at(row)[..cells * mask.format.block().1];
            match mask.format {
                Format::F16 => mark_visible(bytes, half::f16::NEG_INFINITY.to_le_bytes(), &mut is_visible),
                _ => mark_visible(bytes, f32::NEG_INFINITY.to_le_bytes(), &mut is_visible),
            }
        }
    }
    (0..cells).step_by(CELLS).filter(|first| is_visible[first / CELLS]).collect()
}

#[inline(always)]
fn mark_visible<const BYTES: usize>(mask: &[u8], hidden: [u8; BYTES], is_visible: &mut [bool]) {
    let (tiles, rest) = mask.as_chunks::<BYTES>().0.as_chunks::<CELLS>();
    for (tile, is_visible) in tiles.iter().zip(&mut *is_visible) {
        *is_visible |= *tile != [hidden; CELLS];
    }
    if !rest.is_empty() {
        is_visible[tiles.len()] = true;
    }
}

impl Layout<'_> {
    /// Fills a row of `scores` for each query with its products with the keys.
    #[inline(always)]
    fn score<S: Isa>(&self, isa: S, scores: &mut [f32], decoded: &mut Buffer) {
        let Attention { queries, keys, .. } = self.attention;
        let (size, row_length) = (keys.shape[0], self.tiles.len() * CELLS);
        let vectors = size.div_ceil(S::LANES);
        let (tile, copies) =
            decoded.take::<S::Floats>((CELLS + self.indexes.len()) * vectors).split_at_mut(CELLS * vectors);
        // The queries are far apart, at distances that would make them share a few sets of the cache.
        for (copy, &index) in copies.chunks_exact_mut(vectors).zip(&self.indexes) {
            decode_row(isa, Format::F32, queries.starting_at(index), size, copy);
        }
        let (copies, padded): (&[f32], _) = (cast_slice(copies), vectors * S::LANES);
        let steps = self.count.div_ceil(S::FLOAT_TOKENS) * CELLS / 4 * padded.div_ceil(64);

        for number in 0..self.tiles.len() {
            let mut prefetcher = self.prefetcher(keys, number + 1, steps);
            for (nth, group) in self.groups.clone().enumerate() {
                self.decode(isa, keys, number, group, tile);
                let tile: &[u8] = cast_slice(tile);
                in_runs!(self.count, S::FLOAT_TOKENS, |first, QUERIES| {
                    let first = nth * self.count + first;
                    let mut inputs: [&[f32]; QUERIES] = [&[]; QUERIES];
                    for query in 0..QUERIES {
                        inputs[query] = &copies[(first + query) * padded..][..padded];
                    }
                    for cell in (0..CELLS).step_by(4) {
                        let rows = &tile[4 * cell * padded..];
                        let products =
                            dots::<S, F32, Ordinary, QUERIES>(isa, rows, 4 * padded, padded, inputs, &mut prefetcher);
                        for query in 0..QUERIES {
                            scores[(first + query) * row_length + number * CELLS + cell..][..4]
                                .copy_from_slice(&products[query]);
                        }
                    }
                });
            }
        }
    }

    #[inline(always)]
    fn softmax<S: Isa>(&self, isa: S, scores: &mut [f32], room: &mut Buffer) {
        let Attention { queries, keys, scoring, .. } = self.attention;
        let vectors = self.tiles.len() * CELLS / S::LANES;
        let (mask, mut mask_index) = (room.take::<S::Floats>(vectors), None);
        for (row, &index) in cast_slice_mut(scores).chunks_exact_mut(vectors.max(1)).zip(&self.indexes) {
            let wanted = scoring.mask_index(index);
            if mask_index.replace(wanted) != Some(wanted) {
                let mut rest = &mut *mask;
                for run in self.tiles.chunk_by(|a, b| a + CELLS == *b) {
                    let part;
                    (part, rest) = rest.split_at_mut(run.len() * CELLS / S::LANES);
                    scoring.read_mask(isa, wanted, run[0], keys.shape[1], part);
                }
            }
            scoring.apply(isa, row, mask, index[1], queries.shape[2]);
        }
    }

    /// Returns a padded row for each query, with the [`sum`]s of the values under its probabilities.
    #[inline(always)]
    fn weigh_values<'a, S: Isa>(
        &self,
        isa: S,
        probabilities: &[f32],
        [decoded, widened, weights]: [&mut Buffer; 3],
        sums: &'a mut Buffer,
    ) -> &'a [f64] {
        let values = &self.attention.values;
        let slabs = (2 * values.shape[0]).div_ceil(WIDTH * S::LANES);
        let (probabilities, per_tile): (&[S::Floats], _) = (cast_slice(probabilities), CELLS / S::LANES);
        let tile = decoded.take::<S::Floats>(CELLS * slabs * WIDTH / 2);
        let widened = widened.take::<[[S::Doubles; WIDTH]; CELLS]>(1);
        let weights = weights.take::<[f64; CELLS]>(self.count);
        let sums = sums.take::<[S::Doubles; WIDTH]>(self.indexes.len() * slabs);
        sums.fill([isa.doubles(sum::ORIGIN); WIDTH]);
        let steps = slabs * self.count.div_ceil(S::FLOAT_TOKENS) * CELLS / 4;

        for number in 0..self.tiles.len() {
            let mut prefetcher = self.prefetcher(values, number + 1, steps);
            for (nth, group) in self.groups.clone().enumerate() {
                self.decode(isa, values, number, group, tile);
                for (query, weights) in (nth * self.count..).zip(cast_slice_mut(weights).chunks_exact_mut(per_tile)) {
                    for part in 0..per_tile {
                        weights[part] =
                            sum::weight(isa, probabilities[(query * self.tiles.len() + number) * per_tile + part]);
                    }
                }
                for slab in 0..slabs {
                    for (cell, widened) in widened[0].iter_mut().enumerate() {
                        for pair in 0..WIDTH / 2 {
                            let narrow = tile[(cell * slabs + slab) * WIDTH / 2 + pair];
                            [widened[2 * pair], widened[2 * pair + 1]] = sum::value(isa, narrow);
                        }
                    }
                    in_runs!(self.count, S::FLOAT_TOKENS, |first, QUERIES| {
                        let sums = &mut sums[(nth * self.count + first) * slabs + slab..];
                        add_weighted::<S, QUERIES>(isa, &widened[0], &weights[first..], sums, slabs, &mut prefetcher)
                    });
                }
            }
        }
        cast_slice(sums)
    }

    /// The index of the first row of a tile of one group in the keys or the values, and how many rows it has.
    #[inline(always)]
    fn locate(&self, cache: &Tensor, number: usize, group: usize) -> ([usize; 3], usize) {
        let (first, streams) = (self.tiles[number], self.attention.queries.shape[3]);
        ([first, group, self.stream * cache.shape[3] / streams], CELLS.min(cache.shape[1] - first))
    }

    /// Decodes a tile into equally long rows. Those past the last cell keep what they had, and are masked.
    #[inline(always)]
    fn decode<S: Isa>(&self, isa: S, cache: &Tensor, number: usize, group: usize, tile: &mut [S::Floats]) {
        let ((index, cells), vectors) = (self.locate(cache, number, group), tile.len() / CELLS);
        let bytes = cache.starting_at(index);
        for cell in 0..cells {
            let row = &mut tile[cell * vectors..];
            decode_row(isa, cache.format, &bytes[cell * cache.strides[0]..], cache.shape[0], row);
        }
    }

    /// Fetches a tile of all groups, if there is one, in so many steps for each group.
    #[inline(always)]
    fn prefetcher(&self, cache: &Tensor, number: usize, steps: usize) -> Prefetcher {
        if number == self.tiles.len() {
            return Prefetcher::new(&[], 0, 0, 0, 1);
        }
        let (index, cells) = self.locate(cache, number, self.groups.start);
        let row_bytes = self.groups.len() * cache.format.row_bytes(cache.shape[0]).unwrap_or_default();
        Prefetcher::new(cache.starting_at(index), cells, row_bytes, cache.strides[0], steps * self.groups.len())
    }
}

/// Adds a part of a tile's values, under each query's weights, to that query's sums, which are `stride` apart.
#[inline(always)]
fn add_weighted<S: Isa, const QUERIES: usize>(
    isa: S,
    values: &[[S::Doubles; WIDTH]; CELLS],
    weights: &[[f64; CELLS]],
    all_sums: &mut [[S::Doubles; WIDTH]],
    stride: usize,
    prefetcher: &mut Prefetcher,
) {
    let (weights, mut sums) = (&weights[..QUERIES], [all_sums[0]; QUERIES]);
    for query in 0..QUERIES {
        sums[query] = all_sums[query * stride];
    }
    for four in 0..CELLS / 4 {
        prefetcher.step();
        for cell in 4 * four..4 * four + 4 {
            for query in 0..QUERIES {
                let weight = isa.doubles(weights[query][cell]);
                for part in 0..WIDTH {
                    sums[query][part] = isa.mul_add_doubles(values[cell][part], weight, sums[query][part]);
                }
            }
        }
    }
    for query in 0..QUERIES {
        all_sums[query * stride] = sums[query];
    }
}
