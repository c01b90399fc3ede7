//! Q8_0: an F16 scale, then 32 signed bytes.

use super::read::half;
use super::{Block, Quantized, Rows, Tile};
use crate::isa::Isa;

pub struct Q8_0;

impl Quantized<8> for Q8_0 {
    const BLOCK: Block = Block { length: 32, bytes: 34, rows: 1 };
    const HAS_OUTLIER: bool = true;
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize) {
        tile.scales[slot] = half::<S, 1>(isa, blocks, 0);
        let words = isa.wide_columns(blocks, 2);
        for word in 0..8 {
            tile.stored[8 * slot + word] = isa.signed_weights(words[word]);
        }
    }
}
