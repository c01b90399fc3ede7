//! TQ1_0 and TQ2_0: 256 weights of -1, 0 or 1, then an F16 scale.

use super::q2_k::unpack_pairs;
use super::read::last_words;
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

/// A byte is a fraction, whose digits in base three are weights. The first 32 bytes have five digits each for 160 weights,
/// the next 16 five for 80, and the last 4 four for 16. All first digits of such a run come before its second ones.
pub struct Tq1_0;

impl Quantized<4> for Tq1_0 {
    const BLOCK: Block = Block::plain(256, 54);
    const OFFSET: i32 = 1;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        put_scale(isa, blocks, 54, tile);
        let (first, second) = (isa.wide_columns(blocks, 0), isa.columns(blocks, 32));
        for word in 0..8 {
            put_digits(isa, first[word], 5, &mut tile.stored[word..], 8);
        }
        for word in 0..4 {
            put_digits(isa, second[word], 5, &mut tile.stored[40 + word..], 4);
        }
        put_digits(isa, last_words(isa, blocks, 52)[1], 4, &mut tile.stored[60..], 1);
    }
}

/// Two bits for each weight, in the order of Q2_K.
pub struct Tq2_0;

impl Quantized<4> for Tq2_0 {
    const BLOCK: Block = Block::plain(256, 66);
    const OFFSET: i32 = 1;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, _: usize) {
        put_scale(isa, blocks, 66, tile);
        unpack_pairs::<S, 1>(isa, blocks, 0, tile);
    }
}

#[inline(always)]
fn put_scale<S: Isa>(isa: S, blocks: Rows, end: usize, tile: &mut Tile<S>) {
    tile.scales[..8].fill(isa.halves(last_words(isa, blocks, end)[1])[1]);
}

/// Three times a fraction carries its first digit out of the byte, so each byte gets half a lane.
#[inline(always)]
fn put_digits<S: Isa>(isa: S, bytes: S::Ints, count: usize, stored: &mut [S::Ints], stride: usize) {
    let (mut even, mut odd) = (bytes, isa.shift_right(bytes, 8));
    for digit in 0..count {
        even = isa.mul_ints(isa.bits(even, 0, 0x00ff_00ff), isa.ints(3));
        odd = isa.mul_ints(isa.bits(odd, 0, 0x00ff_00ff), isa.ints(3));
        stored[digit * stride] = isa.or(isa.bits(even, 8, 0x0003_0003), isa.bits(odd, 0, 0x0300_0300));
    }
}
