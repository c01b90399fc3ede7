//! Q8_0: an F16 scale, then 32 signed bytes.

use super::read::{half, wide_words};
use super::{Block, Quantized, Rows, Tile, Unpacking};
use crate::isa::Isa;

pub struct Q8_0<const ROWS: usize = 1, const TURN: usize = 8>;

impl<const ROWS: usize, const TURN: usize> Quantized<8> for Q8_0<ROWS, TURN> {
    const BLOCK: Block = Block { length: 32, bytes: 34, rows: ROWS, turn: TURN };
    const HAS_OUTLIER: bool = true;
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, _: &mut Unpacking, tile: &mut Tile<S>, slot: usize) {
        tile.scales[slot] = half::<S, ROWS>(isa, blocks, 0);
        let words = wide_words::<S, ROWS, TURN>(isa, blocks, 2);
        for word in 0..8 {
            tile.stored[8 * slot + word] = isa.signed_weights(words[word]);
        }
    }
}
