//! Q4_K and Q5_K: 256 weights in eight groups.
//!
//! A block starts with two F16 factors, for the groups' scales and for their minimums, and 12 bytes that hold
//! those as 6-bit numbers. Then each 32 bytes have a group in their low nibbles and the next in their high ones.

use super::read::{half, wide_words, words};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub struct Q4K<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<4> for Q4K<ROWS, TURN> {
    const BLOCK: Block = Block { length: 256, bytes: 144, rows: ROWS, turn: TURN };
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        unpack_scales::<S, ROWS>(isa, blocks, tile);
        unpack_nibbles::<S, ROWS, TURN>(isa, blocks, 16, unpacking, tile);
    }
}

/// Has the fifth bits before the nibbles.
pub struct Q5K<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<5> for Q5K<ROWS, TURN> {
    const BLOCK: Block = Block { length: 256, bytes: 176, rows: ROWS, turn: TURN };
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, unpacking: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        unpack_scales::<S, ROWS>(isa, blocks, tile);
        unpack_nibbles::<S, ROWS, TURN>(isa, blocks, 48, unpacking, tile);
        add_top_bits::<S, ROWS, TURN>(isa, blocks, 16, 4, tile);
    }
}

/// Of 32 bytes, bit `g` of byte `i` becomes this bit of weight `32 g + i`.
#[inline(always)]
pub fn add_top_bits<S: Isa, const ROWS: usize, const TURN: usize>(
    isa: S,
    blocks: Rows,
    offset: usize,
    bit: usize,
    tile: &mut Tile<S>,
) {
    let words = wide_words::<S, ROWS, TURN>(isa, blocks, offset);
    for group in 0..8 {
        for word in 0..8 {
            let stored = &mut tile.stored[8 * group + word];
            *stored = isa.or(*stored, isa.shift_left(isa.bits(words[word], group, 0x0101_0101), bit));
        }
    }
}

/// The 12 bytes are three words. The first four scales and minimums are the low six bits of the bytes of the
/// first two. The others have their low bits in the nibbles of the third, and their top two in what is left.
#[inline(always)]
fn unpack_scales<S: Isa, const ROWS: usize>(isa: S, blocks: Rows, tile: &mut Tile<S>) {
    if ROWS > 1 {
        return unpack_repacked_scales(isa, blocks, tile);
    }
    let words = isa.columns(blocks, 0);
    let (factors, nibbles) = (isa.halves(words[0]), isa.nibbles(words[3]));
    for (kind, numbers) in [&mut tile.scales[..8], &mut tile.minimums[..8]].into_iter().enumerate() {
        let word = words[1 + kind];
        let packed = [word, isa.or(nibbles[kind], isa.bits(word, 2, 0x3030_3030))];
        for group in 0..8 {
            numbers[group] = isa.mul(factors[kind], isa.to_floats(isa.bits(packed[group / 4], group % 4 * 8, 63)));
        }
    }
}

#[inline(always)]
fn unpack_nibbles<S: Isa, const ROWS: usize, const TURN: usize>(
    isa: S,
    blocks: Rows,
    offset: usize,
    unpacking: &mut Unpacking,
    tile: &mut Tile<S>,
) {
    for part in 0..8 {
        unpacking.prefetch();
        let words = words::<S, ROWS, TURN>(isa, blocks, offset + 16 * part);
        for word in 0..4 {
            let at = part / 2 * 16 + part % 2 * 4 + word;
            [tile.stored[at], tile.stored[at + 8]] = isa.nibbles(words[word]);
        }
    }
}

const NONE: [i8; 4] = [-1; 4];
/// For each row, the bytes that hold six bits, the top two bits and the low four of its scale and its minimum.
const WHOLE: [[i8; 4]; 8] = [[0, 4, -1, -1], [1, 5, -1, -1], [2, 6, -1, -1], [3, 7, -1, -1], NONE, NONE, NONE, NONE];
const TOP: [[i8; 4]; 8] = [NONE, NONE, NONE, NONE, WHOLE[0], WHOLE[1], WHOLE[2], WHOLE[3]];
const LOW: [[i8; 4]; 8] =
    [NONE, NONE, NONE, NONE, [8, -1, -1, -1], [9, -1, -1, -1], [10, -1, -1, -1], [11, -1, -1, -1]];

/// Repacked, each group has 12 bytes that are packed in the same way, with a scale and a minimum for each row.
#[inline(always)]
fn unpack_repacked_scales<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>) {
    let factors = [half::<S, 8>(isa, blocks, 0), half::<S, 8>(isa, blocks, 2)];
    for group in 0..8 {
        let offset = 32 + 12 * group;
        let low = isa.pick::<8>(blocks, offset, LOW);
        let low = isa.bits(isa.or(low, isa.shift_left(low, 4)), 0, 0x0f0f);
        let whole = isa.bits(isa.pick::<8>(blocks, offset, WHOLE), 0, 0x3f3f);
        let both = isa.or(isa.or(whole, low), isa.bits(isa.pick::<8>(blocks, offset, TOP), 2, 0x3030));
        tile.scales[group] = isa.mul(factors[0], isa.to_floats(isa.bits(both, 0, 63)));
        tile.minimums[group] = isa.mul(factors[1], isa.to_floats(isa.shift_right(both, 8)));
    }
}
