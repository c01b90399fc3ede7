//! Q8_0: an F16 scale, then 32 signed bytes.

use super::{Format, Quantized, Rows, Tile};
use crate::isa::Isa;

pub struct Q8_0;

impl Quantized<8> for Q8_0 {
    const FORMAT: Format = Format::Q8_0;
    const OFFSET: i32 = 128;

    #[inline(always)]
    fn unpack<S: Isa>(isa: S, blocks: Rows, tile: &mut Tile<S>, slot: usize) {
        tile.scales[slot] = isa.halves(isa.columns(blocks, 0)[0])[0];
        for half in 0..2 {
            let words = isa.columns(blocks, 2 + 16 * half);
            for word in 0..4 {
                tile.stored[8 * slot + 4 * half + word] = isa.signed_weights(words[word]);
            }
        }
    }
}
