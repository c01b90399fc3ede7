//! MXFP4 and NVFP4: nibbles that are floats of four bits.

use super::floats::from_f8;
use super::read::{each_row, nibbles};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

/// Twice what the nibbles stand for, and 12 more.
const VALUES: [i8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

/// A byte with the exponent of a scale, then nibbles as in Q4_0.
pub struct Mxfp4<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<5> for Mxfp4<ROWS, TURN> {
    const BLOCK: Block = Block { length: 32, bytes: 17, rows: ROWS, turn: TURN };
    const OFFSET: i32 = 12;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        let word =
            if ROWS == 1 { isa.columns(blocks, 0)[0] } else { isa.pick::<ROWS>(blocks, 0, const { each_row(1) }) };
        tile.scales[slot] = isa.mul(bytemuck::cast(isa.shift_left(isa.bits(word, 0, 255), 23)), isa.floats(0.5));
        let words = nibbles::<S, ROWS, TURN>(isa, blocks, 1);
        for word in 0..8 {
            tile.stored[8 * slot + word] = isa.look_up(isa.table(VALUES), words[word]);
        }
    }
}

/// Four scales, which are floats of eight bits, then eight bytes for each. Their low nibbles are its first eight weights.
pub struct Nvfp4;

impl Quantized<5> for Nvfp4 {
    const BLOCK: Block = Block::plain(64, 36);
    const GROUP: usize = 16;
    const OFFSET: i32 = 12;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        let (scales, words) = (isa.columns(blocks, 0)[0], isa.wide_columns(blocks, 4));
        for group in 0..4 {
            let scale = from_f8(isa, isa.bits(scales, 8 * group, 127));
            // The byte that comes out as 480 is no number, and counts as zero. The largest number is 448.
            let scale = isa.min(scale, isa.mul_add(scale, isa.floats(-16.0), isa.floats(16.0 * 480.0)));
            tile.scales[4 * slot + group] = isa.mul(scale, isa.floats(0.5));
            for word in 0..4 {
                let nibbles = isa.nibbles(words[2 * group + word % 2])[word / 2];
                tile.stored[16 * slot + 4 * group + word] = isa.look_up(isa.table(VALUES), nibbles);
            }
        }
    }
}
