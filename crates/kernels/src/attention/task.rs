//! Attention for some queries of some groups: one pass over the keys, the softmax, and one pass over the values.
//!
//! Both passes go through the cache in tiles of a few cells. A tile is decoded once and then meets all queries.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::Attention;
use crate::format::{FloatRows, decode_row};
use crate::isa::{Isa, Kernel, in_runs};
use crate::memory::Buffer;
use crate::prefetch::{Hint, Prefetcher};
use crate::team::Scratch;
use crate::{Format, Shared, Tensor, sum};

/// The cells of a tile: one for each lane of the widest vectors.
const CELLS: usize = 16;

pub struct Task<'a> {
    pub attention: &'a Attention<'a>,
    pub stream: usize,
    pub groups: Range<usize>,
    /// Of each group's queries, which are ordered by token, then by head.
    pub queries: Range<usize>,
    pub hint: Hint,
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
    hint: Hint,
}

impl Kernel for Task<'_> {
    #[inline(always)]
    fn run<S: Isa>(self, isa: S) {
        let Self { attention, stream, groups, queries, hint, scratch: [scores, tile, rows, sums], output } = self;
        let size = attention.group_size();
        let of_group = |group| queries.clone().map(move |query| [query / size, group * size + query % size, stream]);
        let indexes: Vec<_> = groups.clone().flat_map(of_group).collect();
        let tiles = visible_tiles(attention, &indexes);
        let layout = Layout { attention, stream, groups, indexes, count: queries.len(), tiles, hint };

        let scores = scores.take::<[f32; CELLS]>(layout.indexes.len() * layout.tiles.len());
        layout.score(isa, scores, [tile, rows]);
        layout.softmax(isa, scores, rows);
        let sums = layout.weigh_values(isa, scores, [tile, rows], sums);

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
            let bytes = &mask.starting_at(row)[..cells * mask.format.block().bytes];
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
    fn score<S: Isa>(&self, isa: S, scores: &mut [[f32; CELLS]], [tile, copies]: [&mut Buffer; 2]) {
        let Attention { queries, keys, .. } = self.attention;
        let vectors = keys.shape[0].div_ceil(S::LANES);
        let tile = tile.take::<[S::Floats; CELLS]>(vectors);
        // The queries are far apart, at distances that would make them share a few sets of the cache.
        let copies = copies.take::<S::Floats>(self.indexes.len() * vectors);
        for (copy, &index) in copies.chunks_exact_mut(vectors).zip(&self.indexes) {
            decode_row(isa, Format::F32, queries.starting_at(index), keys.shape[0], copy);
        }

        for number in 0..self.tiles.len() {
            let mut next = self.prefetcher(keys, number + 1);
            for (nth, group) in self.groups.clone().enumerate() {
                next.fetch_half();
                self.tile(keys, number, group).decode(isa, |cell, vector, key| tile[vector][cell] = key);
                next.fetch_half();
                in_runs!(self.count, S::FLOAT_TOKENS, |first, QUERIES| {
                    let first = nth * self.count + first;
                    let scores = &mut scores[first * self.tiles.len() + number..];
                    multiply_keys::<S, QUERIES>(isa, tile, &copies[first * vectors..], scores, self.tiles.len())
                });
            }
        }
    }

    #[inline(always)]
    fn softmax<S: Isa>(&self, isa: S, scores: &mut [[f32; CELLS]], room: &mut Buffer) {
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
        probabilities: &[[f32; CELLS]],
        [tile, weights]: [&mut Buffer; 2],
        sums: &'a mut Buffer,
    ) -> &'a [f64] {
        let values = &self.attention.values;
        let slabs = values.shape[0].div_ceil(2 * S::LANES);
        let tile = tile.take::<[[S::Doubles; 2]; CELLS]>(2 * slabs);
        // A short tile leaves some rows as they were, and even a weight of zero needs a finite value.
        tile.fill([[isa.doubles(0.0); 2]; CELLS]);
        let weights = weights.take::<[f64; CELLS]>(self.count);
        let sums = sums.take::<[S::Doubles; 4]>(self.indexes.len() * slabs);
        sums.fill([isa.doubles(sum::ORIGIN); 4]);

        for number in 0..self.tiles.len() {
            let mut next = self.prefetcher(values, number + 1);
            for (nth, group) in self.groups.clone().enumerate() {
                for (query, weights) in (nth * self.count..).zip(&mut *weights) {
                    let narrow = cast_slice(&probabilities[query * self.tiles.len() + number]);
                    for (wide, &narrow) in cast_slice_mut(weights).iter_mut().zip(narrow) {
                        *wide = sum::weight(isa, narrow);
                    }
                }
                next.fetch_half();
                self.tile(values, number, group).decode(
                    isa,
                    #[inline(always)]
                    |cell, vector, value| tile[vector][cell] = sum::value(isa, value),
                );
                next.fetch_half();
                for (slab, values) in tile.as_chunks().0.iter().enumerate() {
                    in_runs!(self.count, S::FLOAT_TOKENS, |first, QUERIES| {
                        let sums = &mut sums[(nth * self.count + first) * slabs + slab..];
                        add_weighted::<S, QUERIES>(isa, values, &weights[first..], sums, slabs)
                    });
                }
            }
        }
        cast_slice(sums)
    }

    /// A tile of one group in the keys or the values. The last may have fewer cells, and the mask hides the rest.
    #[inline(always)]
    fn tile<'a>(&self, cache: &Tensor<'a>, number: usize, group: usize) -> FloatRows<'a> {
        let (first, Tensor { format, shape: [length, cells, _, caches], strides, .. }) = (self.tiles[number], *cache);
        let stream = if caches == 1 { 0 } else { self.stream };
        let bytes = cache.starting_at([first, group, stream]);
        FloatRows { format, bytes, stride: strides[0], count: CELLS.min(cells - first), length }
    }

    #[inline(always)]
    fn prefetcher(&self, cache: &Tensor, number: usize) -> NextTile {
        let FloatRows { bytes, stride, .. } = self.tile(cache, number.min(self.tiles.len() - 1), self.groups.start);
        let (piece, groups) = (cache.format.row_bytes(cache.shape[0]).unwrap_or_default(), self.groups.len());
        NextTile { rows: Prefetcher::new(self.hint, bytes, CELLS, groups * piece, stride, CELLS * groups), piece }
    }
}

/// Fetches a tile of all groups while those of the tile before it are worked on.
struct NextTile {
    rows: Prefetcher,
    /// The bytes of one group in one cell.
    piece: usize,
}

impl NextTile {
    /// Fetches half as much as one group has.
    #[inline(always)]
    fn fetch_half(&mut self) {
        for _ in 0..CELLS / 2 {
            self.rows.step(self.piece);
        }
    }
}

/// Multiplies the first few of `queries` with the keys of a tile. Their scores are `stride` apart.
#[inline(always)]
fn multiply_keys<S: Isa, const QUERIES: usize>(
    isa: S,
    keys: &[[S::Floats; CELLS]],
    queries: &[S::Floats],
    scores: &mut [[f32; CELLS]],
    stride: usize,
) {
    let mut rows = [queries; QUERIES];
    for query in 0..QUERIES {
        rows[query] = &queries[query * keys.len()..][..keys.len()];
    }
    for four in 0..CELLS / 4 {
        let mut sums = [[isa.floats(0.0); 4]; QUERIES];
        for vector in 0..keys.len() {
            for cell in 0..4 {
                for query in 0..QUERIES {
                    sums[query][cell] =
                        isa.mul_add(keys[vector][4 * four + cell], rows[query][vector], sums[query][cell]);
                }
            }
        }
        for query in 0..QUERIES {
            scores[query * stride][4 * four..][..4].copy_from_slice(&isa.fold_each::<false>(sums[query]));
        }
    }
}

/// Adds two vectors of a tile's values, under each query's weights, to that query's sums, which are `stride` apart.
#[inline(always)]
fn add_weighted<S: Isa, const QUERIES: usize>(
    isa: S,
    values: &[[[S::Doubles; 2]; CELLS]; 2],
    weights: &[[f64; CELLS]],
    all_sums: &mut [[S::Doubles; 4]],
    stride: usize,
) {
    let (weights, mut sums) = (&weights[..QUERIES], [all_sums[0]; QUERIES]);
    for query in 0..QUERIES {
        sums[query] = all_sums[query * stride];
    }
    for cell in 0..CELLS {
        for part in 0..4 {
            for query in 0..QUERIES {
                let (value, weight) = (values[part / 2][cell][part % 2], isa.doubles(weights[query][cell]));
                sums[query][part] = isa.mul_add_doubles(value, weight, sums[query][part]);
            }
        }
    }
    for query in 0..QUERIES {
        all_sums[query * stride] = sums[query];
    }
}
