//! Q5_0 and Q5_1: as Q4_0 and Q4_1, with the fifth bits of the 32 weights before their nibbles.

use super::read::{nibbles, spread_bits};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub struct Q5_0;

impl Quantized<5> for Q5_0 {
    const BLOCK: Block = Block::plain(32, 22);
    const OFFSET: i32 = 16;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        let [first, second, ..] = isa.columns(blocks, 0);
        tile.scales[slot] = isa.halves(first)[0];
        let fifth_bits = isa.or(isa.shift_right(first, 16), isa.shift_left(second, 16));
        join(isa, nibbles::<S, 1, 8>(isa, blocks, 6), fifth_bits, &mut tile.stored[8 * slot..]);
    }
}

pub struct Q5_1;

impl Quantized<5> for Q5_1 {
    const BLOCK: Block = Block::plain(32, 24);
    const HAS_MINIMUMS: bool = true;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        let [first, fifth_bits, ..] = isa.columns(blocks, 0);
        let [scale, addend] = isa.halves(first);
        (tile.scales[slot], tile.minimums[slot]) = (scale, isa.mul(addend, isa.floats(-1.0)));
        join(isa, nibbles::<S, 1, 8>(isa, blocks, 8), fifth_bits, &mut tile.stored[8 * slot..]);
    }
}

#[inline(always)]
fn join<S: Isa>(isa: S, nibbles: [S::Ints; 8], fifth_bits: S::Ints, stored: &mut [S::Ints]) {
    for word in 0..8 {
        stored[word] = isa.or(nibbles[word], spread_bits(isa, fifth_bits, 4 * word, 4));
    }
}
