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
        let words = isa.wide_columns(blocks, 2);
        for word in 0..8 {
            tile.stored[8 * slot + word] = isa.signed_weights(words[word]);
        }
    }
}
