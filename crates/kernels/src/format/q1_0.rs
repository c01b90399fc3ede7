//! Q1_0 and Q2_0: an F16 scale, then 16 bytes with the weights in order, the low bits first. In Q1_0 a bit stands for -1
//! or 1, and in Q2_0 two bits stand for -1 to 2.

use super::read::{half, spread_bits};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

/// Repacked, four rows take turns after `TURN` weights, which is a nibble or a byte.
pub struct Q1_0<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<4> for Q1_0<ROWS, TURN> {
    const BLOCK: Block = Block { length: 128, bytes: 18, rows: ROWS, turn: TURN };
    const OFFSET: i32 = 1;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        tile.scales[4 * slot..][..4].fill(half::<S, ROWS>(isa, blocks, 0));
        for part in 0..4 {
            let bits =
                if ROWS == 1 { isa.columns(blocks, 2)[part] } else { repacked::<S, TURN>(isa, blocks, 8 + 16 * part) };
            for word in 0..8 {
                tile.stored[32 * slot + 8 * part + word] = spread_bits(isa, bits, 4 * word, 1);
            }
        }
    }
}

/// The bits of 32 weights of each row.
#[inline(always)]
fn repacked<S: Isa, const TURN: usize>(isa: S, blocks: Rows, offset: usize) -> S::Ints {
    /// For each row, every fourth byte from this one on.
    const fn from(firsts: [i8; 4]) -> [[i8; 4]; 8] {
        let (mut indexes, mut at) = ([[-1; 4]; 8], 0);
        while at < 16 {
            if firsts[at / 4] >= 0 {
                indexes[at / 4][at % 4] = firsts[at / 4] + at as i8 % 4 * 4;
            }
            at += 1;
        }
        indexes
    }
    if TURN == 8 {
        return isa.pick::<4>(blocks, offset, const { from([0, 1, 2, 3]) });
    }
    // Rows 0 and 2 have the low nibbles of their bytes, and rows 1 and 3 the high ones.
    let low = isa.shift_right(isa.pick::<4>(blocks, offset, const { from([-1, 0, -1, 1]) }), 4);
    let low = isa.or(low, isa.pick::<4>(blocks, offset, const { from([0, -1, 1, -1]) }));
    let high = isa.shift_left(isa.pick::<4>(blocks, offset, const { from([2, -1, 3, -1]) }), 4);
    let high = isa.or(high, isa.pick::<4>(blocks, offset, const { from([-1, 2, -1, 3]) }));
    isa.or(isa.bits(low, 0, 0x0f0f_0f0f), isa.bits(high, 0, !0x0f0f_0f0f))
}

pub struct Q2_0;

impl Quantized<4> for Q2_0 {
    const BLOCK: Block = Block::plain(64, 18);
    const OFFSET: i32 = 1;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        tile.scales[2 * slot..][..2].fill(half::<S, 1>(isa, blocks, 0));
        let words = isa.columns(blocks, 2);
        for word in 0..16 {
            let byte = isa.shift_right(words[word / 4], word % 4 * 8);
            let nibbles = isa.bits(isa.join_halves(byte, isa.shift_left(byte, 12)), 0, 0x000f_000f);
            tile.stored[16 * slot + word] = isa.bits(isa.or(nibbles, isa.shift_left(nibbles, 6)), 0, 0x0303_0303);
        }
    }
}
