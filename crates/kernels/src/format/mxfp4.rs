//! MXFP4: a byte with the exponent of a scale, then nibbles as in Q4_0, which are floats of four bits.

use super::read::{each_row, nibbles};
use super::{Block, Quantized, Rows, Tile};
use crate::isa::Isa;

/// Twice what the nibbles stand for, and 12 more.
const VALUES: [i8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

pub struct Mxfp4<const ROWS: usize>;

impl<const ROWS: usize> Quantized<5> for Mxfp4<ROWS> {
    const BLOCK: Block = Block { length: 32, bytes: 17, rows: ROWS };
    const OFFSET: i32 = 12;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize) {
        let word = if ROWS == 1 { isa.columns(blocks, 0)[0] } else { isa.pick(blocks, 0, const { each_row(1) }) };
        tile.scales[slot] = isa.mul(bytemuck::cast(isa.shift_left(isa.bits(word, 0, 255), 23)), isa.floats(0.5));
        let words = nibbles::<S, ROWS>(isa, blocks, 1);
        for word in 0..8 {
            tile.stored[8 * slot + word] = isa.look_up(isa.table(VALUES), words[word]);
        }
    }
}
