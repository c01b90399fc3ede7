//! Multiplies a panel of quantized weights.
//!
//! Each lane of a vector has a row of its own, so nothing is summed across lanes. A tile is unpacked once and
//! then meets every token, from the first-level cache.

use std::marker::PhantomData;

use super::inputs::{InputBlock, Outlier};
use super::{PANEL_ROWS, Panel};
use crate::format::{Block, Codebook, Quantized, TILE, Tile, Unpacking};
use crate::isa::{Isa, Kernel, in_runs};
use crate::memory::Buffer;
use crate::prefetch::{Hint, Prefetcher, fetch};
use crate::rows::Rows;

/// The tiles that are multiplied together, so that an input is loaded once for both.
const STACK: usize = 2;
/// A panel of up to this many bytes is still in the first-level cache when its turn comes. That has 32 KB or more.
const SMALL_PANEL: usize = 24 << 10;

pub struct QuantizedPanel<'a, const BITS: u32, Q> {
    pub(super) panel: Panel<'a>,
    pub codebook: &'a Codebook,
    pub blocks: &'a [InputBlock],
    /// The number of inputs in `blocks`.
    pub count: usize,
    pub scratch: &'a mut [Buffer; 2],
    pub format: PhantomData<Q>,
}

impl<const BITS: u32, Q: Quantized<BITS>> Kernel for QuantizedPanel<'_, BITS, Q> {
    #[inline(always)]
    fn run<S: Isa>(self, isa: S) {
        let Panel { bytes, stride, columns, uses, results, next } = self.panel;
        let (block, shared, block_bytes) = (Q::BLOCK.length, Q::BLOCK.rows, Q::BLOCK.rows * Q::BLOCK.bytes);
        let stacks = PANEL_ROWS / (STACK * S::LANES);
        let mut prefetcher = next.in_steps(stacks * columns / 32 * (STACK + uses.len().div_ceil(S::BYTE_TOKENS)));
        // The CPU follows the few runs of bytes of a repacked panel by itself, but not 32 rows. So each tile asks for the
        // next of its rows. On Zen 5, that takes a token in Q8_0 from 84% of the rate of a plain read to 90%. With longer
        // blocks, the requests would come in bursts, and cost more than they gain.
        let (row_bytes, tile_bytes) = (columns / block * block_bytes, TILE / block * block_bytes);
        let fetches_tiles =
            shared == 1 && block == 32 && next.hint != Hint::Off && PANEL_ROWS * row_bytes > SMALL_PANEL;
        let [sums, tiles] = self.scratch;
        let tiles = &mut tiles.take::<[Tile<S>; STACK]>(1)[0];
        let all_sums = sums.take::<[S::Floats; STACK]>(stacks * uses.len());
        all_sums.fill([isa.floats(0.0); STACK]);

        for (stack, sums) in all_sums.chunks_exact_mut(uses.len()).enumerate() {
            for (start, blocks) in (0..columns).step_by(TILE).zip(self.blocks.chunks_exact(self.count)) {
                let width = TILE.min(columns - start);
                for (level, tile) in tiles.iter_mut().enumerate() {
                    let top = (stack * STACK + level) * S::LANES * stride;
                    let first = top + start / block * block_bytes;
                    let mut ahead = match (start + TILE < columns, stack + 1 < stacks) {
                        (true, _) => bytes.as_ptr().wrapping_add(first + tile_bytes),
                        (false, true) => bytes.as_ptr().wrapping_add(top + STACK * S::LANES * stride),
                        (false, false) => next.bytes.as_ptr().wrapping_add(level * S::LANES * stride),
                    };
                    let (slots, count) = (width / block, S::LANES / shared);
                    let rows = Rows::new(&bytes[first..], count, slots * block_bytes, shared * stride);
                    for slot in 0..slots {
                        for _ in 0..if fetches_tiles { S::LANES * block / TILE } else { 0 } {
                            fetch::<true>(ahead, tile_bytes);
                            ahead = ahead.wrapping_add(stride);
                        }
                        let (codebook, step_bytes) = (self.codebook, step_bytes::<S>(Q::BLOCK));
                        let unpacking = &mut Unpacking {
                            codebook,
                            prefetcher: &mut prefetcher,
                            step_bytes,
                            steps_left: block / 32,
                        };
                        Q::unpack(isa, rows.narrow(slot * block_bytes, block_bytes), unpacking, tile, slot);
                        for _ in 0..unpacking.steps_left {
                            unpacking.prefetch();
                        }
                    }
                }
                in_runs!(uses.len(), S::BYTE_TOKENS, |first, TOKENS| {
                    let mut inputs = [&blocks[0]; TOKENS];
                    for token in 0..TOKENS {
                        inputs[token] = &blocks[uses[first + token].input];
                    }
                    multiply::<S, BITS, Q, TOKENS>(isa, tiles, width, inputs, &mut sums[first..], &mut prefetcher)
                });
            }
        }

        for (index, &to) in uses.iter().enumerate() {
            let mut row = [0.0; PANEL_ROWS];
            for (stack, part) in row.chunks_exact_mut(STACK * S::LANES).enumerate() {
                part.copy_from_slice(bytemuck::cast_slice(&all_sums[stack * uses.len() + index]));
            }
            results.write(to, &row);
        }
    }
}

/// For each 32 columns there is a step in unpacking each tile, and at least one in multiplying.
#[inline(always)]
fn step_bytes<S: Isa>(block: Block) -> usize {
    STACK * S::LANES * 32 * block.bytes / block.length / (STACK + 1)
}

/// Adds the products of the tiles' first `width` columns with each input to that input's sums.
#[inline(always)]
fn multiply<S: Isa, const BITS: u32, Q: Quantized<BITS>, const TOKENS: usize>(
    isa: S,
    tiles: &[Tile<S>; STACK],
    width: usize,
    inputs: [&InputBlock; TOKENS],
    all_sums: &mut [[S::Floats; STACK]],
    prefetcher: &mut Prefetcher,
) {
    let mut sums = [all_sums[0]; TOKENS];
    sums.copy_from_slice(&all_sums[..TOKENS]);
    for part in 0..width.min(TILE) / 32 {
        prefetcher.step(step_bytes::<S>(Q::BLOCK));
        for group in part * 32 / Q::GROUP..(part + 1) * 32 / Q::GROUP {
            let mut dots = [[isa.dot_start::<BITS>(0); STACK]; TOKENS];
            if !Q::HAS_MINIMUMS {
                for token in 0..TOKENS {
                    dots[token] = [isa.dot_start::<BITS>(inputs[token].corrections[group]); STACK];
                }
            }
            for step in 0..Q::GROUP / 4 {
                for token in 0..TOKENS {
                    let values = isa.ints(inputs[token].values[group * (Q::GROUP / 4)..][step]);
                    for level in 0..STACK {
                        dots[token][level] = isa.dot_step::<BITS>(
                            dots[token][level],
                            step,
                            tiles[level].stored[group * (Q::GROUP / 4)..][step],
                            values,
                        );
                    }
                }
            }
            for token in 0..TOKENS {
                let (input, sums) = (inputs[token], &mut sums[token]);
                for level in 0..STACK {
                    let scale = isa.mul(tiles[level].scales[group], isa.floats(input.scales[part]));
                    sums[level] = isa.mul_add(isa.to_floats(dots[token][level].sum), scale, sums[level]);
                    if Q::HAS_MINIMUMS {
                        let factor = isa.floats(f32::from_bits(input.corrections[group] as u32));
                        sums[level] = isa.mul_add(tiles[level].minimums[group], factor, sums[level]);
                    }
                }
            }
        }
    }
    if Q::HAS_OUTLIER {
        for token in 0..TOKENS {
            let Outlier { word, values, scale, correction } = inputs[token].outlier;
            for level in 0..STACK {
                let (tile, word) = (&tiles[level], word as usize % (TILE / 4));
                let dot =
                    isa.dot_step::<BITS>(isa.dot_start::<BITS>(correction), 7, tile.stored[word], isa.ints(values));
                let scale = isa.mul(tile.scales[4 * word / Q::GROUP], isa.floats(scale));
                sums[token][level] = isa.mul_add(isa.to_floats(dot.sum), scale, sums[token][level]);
            }
        }
    }
    all_sums[..TOKENS].copy_from_slice(&sums);
}
