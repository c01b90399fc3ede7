//! What the bytes of each format mean, one number at a time.

use half::{bf16, f16};

use crate::format::{IQ2_SIZES, IQ3_S_SIZES, IQ3_XXS_SIZES, IQ4_VALUES};
use crate::{Block, Codebook, Format};

/// One row's part of a block. Places count as in GGUF's layout, where a block belongs to one row.
#[derive(Clone, Copy)]
pub struct RowBlock<'a> {
    pub format: Format,
    pub bytes: &'a [u8],
    /// Among those that share it.
    pub row: usize,
}

/// A weight that comes from a codebook.
pub struct Coded {
    pub entry: usize,
    /// The weights of an entry.
    pub length: usize,
    /// What the weight is for each code.
    pub values: Vec<f32>,
}

impl RowBlock<'_> {
    fn half(self, at: usize) -> f32 {
        let at = self.format.block().rows * at + 2 * self.row;
        f16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]).to_f32()
    }

    /// `count` bits, from bit `shift` of this byte on. The bytes count as they are stored.
    fn bits(self, at: usize, shift: usize, count: usize) -> usize {
        (0..count).map(|bit| usize::from(self.bytes[at + (shift + bit) / 8] >> ((shift + bit) % 8) & 1) << bit).sum()
    }

    /// Where byte `index` is, of weights that start at `start`.
    fn place(self, start: usize, index: usize) -> usize {
        let Block { rows, turn, .. } = self.format.block();
        rows * start + index / turn * turn * rows + turn * self.row + index % turn
    }

    /// Number `i` of the row.
    pub fn number(self, codebook: &Codebook, i: usize) -> f32 {
        if let Some(Coded { entry, length, values }) = self.coded(i) {
            return values[codebook.code(entry, length, i % length)];
        }
        let (Self { bytes, row, .. }, Block { rows, turn, .. }) = (self, self.format.block());
        let (half, is_repacked) = (|at| self.half(at), rows > 1);
        let bits = |at, shift, count| self.bits(at, shift, count) as f32;
        let weights = |start, index, shift, count| bits(self.place(start, index), shift, count);
        let nibble = |start| weights(start, i % 16, i % 32 / 16 * 4, 4);
        let pair = |start| weights(start, i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
        let iq4 = |start| f32::from(IQ4_VALUES[nibble(start) as usize]);
        let group = i / 32;
        let six_bits = |kind: usize| match if is_repacked { (32 + 12 * group, row) } else { (4, group) } {
            (at, index @ 0..4) => bits(at + 4 * kind + index, 0, 6),
            (at, index) => bits(at + 4 + index, 4 * kind, 4) + 16.0 * bits(at + 4 * kind + index - 4, 6, 2),
        };
        let with_minimum = |start, top: f32| {
            let stored = weights(start, i / 64 * 32 + i % 32, group % 2 * 4, 4) + 16.0 * top;
            half(0) * six_bits(0) * stored - half(2) * six_bits(1)
        };
        match self.format.plain() {
            Format::F32 => bytemuck::pod_read_unaligned(&bytes[..4]),
            Format::F16 => half(0),
            Format::Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Format::F8 => f8(bytes[0]),
            Format::Q8_0 => half(0) * f32::from(bytes[self.place(2, i)] as i8),
            Format::Q4_0 => half(0) * (if is_repacked { (nibble(2) + 8.0) % 16.0 } else { nibble(2) } - 8.0),
            Format::Q4_1 => half(0) * nibble(4) + half(2),
            Format::Q5_0 => half(0) * (nibble(6) + 16.0 * bits(2, i, 1) - 16.0),
            Format::Q5_1 => half(0) * (nibble(8) + 16.0 * bits(4, i, 1)) + half(2),
            Format::Q1_0 => half(0) * (2.0 * bits(2 * rows, i / turn * turn * rows + turn * row + i % turn, 1) - 1.0),
            Format::Q2_0 => half(0) * (bits(2, 2 * i, 2) - 1.0),
            Format::Iq4Nl => half(0) * iq4(2),
            Format::Iq4Xs => {
                half(0) * (bits(4, 4 * group, 4) + 16.0 * bits(2, 2 * group, 2) - 32.0) * iq4(8 + 16 * group)
            }
            Format::Mxfp4 => (f32::from(bytes[row]) - 127.0).exp2() * f4(nibble(1)),
            Format::Nvfp4 => {
                let scale = if bytes[i / 16] & 127 == 127 { 0.0 } else { f8(bytes[i / 16] & 127) };
                scale * f4(bits(4 + i / 16 * 8 + i % 8, i / 8 % 2 * 4, 4))
            }
            Format::Q2K if is_repacked => {
                let both = 32 + 16 * group + 2 * row + i / 16 % 2;
                half(0) * bits(both, 0, 4) * pair(20) - half(2) * bits(both, 4, 4)
            }
            Format::Q2K => half(80) * bits(i / 16, 0, 4) * pair(16) - half(82) * bits(i / 16, 4, 4),
            Format::Q3K => {
                let scale = bits(96 + i / 16 % 8, i / 128 * 4, 4) + 16.0 * bits(104 + i / 16 % 4, i / 64 * 2, 2);
                half(108) * (scale - 32.0) * (pair(32) + 4.0 * bits(i % 32, group, 1) - 4.0)
            }
            Format::Q4K => with_minimum(16, 0.0),
            Format::Q5K => with_minimum(48, weights(16, i % 32, group, 1)),
            Format::Q6K => {
                let (factor, scale, start) =
                    if is_repacked { (0, 16 + i / 16 * 8 + row, 18) } else { (208, 192 + i / 16, 0) };
                let low = weights(start, i / 128 * 64 + i % 64, i % 128 / 64 * 4, 4);
                half(factor) * f32::from(bytes[scale] as i8) * (low + 16.0 * pair(start + 128) - 32.0)
            }
            Format::Tq1_0 => {
                let (first, start, run) =
                    [(0, 0, 32), (160, 32, 16), (240, 48, 4)][usize::from(i >= 160) + usize::from(i >= 240)];
                let fraction = bytes[start + (i - first) % run].wrapping_mul(3u8.pow(((i - first) / run) as u32));
                half(52) * (f32::from(u16::from(fraction) * 3 / 256) - 1.0)
            }
            Format::Tq2_0 => half(64) * (pair(0) - 1.0),
            _ => f32::NAN,
        }
    }

    /// `None` for a format without a codebook.
    pub fn coded(self, i: usize) -> Option<Coded> {
        let bits = |at, shift, count| self.bits(at, shift, count);
        let odd = |at, shift, count| (2 * bits(at, shift, count) + 1) as f32;
        let (group, eight, four) = (i / 32, i / 8, i / 4);
        let of_seven = |at, shift| {
            if i % 8 < 7 { bits(at, shift + i % 8, 1) } else { bits(at, shift, 7).count_ones() as usize % 2 }
        };
        let signed = |length, entry, scale: f32, sizes: &[i8], sign: usize| {
            let scale = self.half(0) * if sign == 1 { -scale } else { scale };
            Coded { entry, length, values: sizes.iter().map(|&size| scale * f32::from(size)).collect() }
        };
        let ternary = |entry, scale: f32, flag: usize| {
            let shift = if flag == 1 { -0.125 } else { 0.125 };
            Coded { entry, length: 8, values: vec![scale * (shift - 1.0), scale * shift, scale * (shift + 1.0)] }
        };
        Some(match self.format {
            Format::Iq1S => {
                let (at, low) = (34 + 2 * group, bits(2 + eight, 0, 8));
                ternary(low + 256 * bits(at, eight % 4 * 3, 3), self.half(0) * odd(at, 12, 3), bits(at, 15, 1))
            }
            Format::Iq1M => {
                let factor = f16::from_bits((0..4).map(|at| bits(49 + 2 * at, 4, 4) << (4 * at)).sum::<usize>() as u16);
                let scale = factor.to_f32() * odd(48 + i / 64 * 2, i / 16 % 4 * 3, 3);
                ternary(bits(eight, 0, 8) + 256 * bits(32, 4 * eight, 3), scale, bits(32, 4 * eight + 3, 1))
            }
            Format::Iq2Xxs => {
                let (entry, at) = (bits(2 + 8 * group + eight % 4, 0, 8), 6 + 8 * group);
                signed(8, entry, odd(at, 28, 4) / 8.0, &IQ2_SIZES, of_seven(at, eight % 4 * 7))
            }
            Format::Iq2Xs => {
                signed(8, bits(2, 16 * eight, 9), odd(66, i / 16 * 4, 4) / 8.0, &IQ2_SIZES, of_seven(2, 16 * eight + 9))
            }
            Format::Iq2S => {
                let entry = bits(2 + eight, 0, 8) + 256 * bits(66, 2 * eight, 2);
                signed(8, entry, odd(74, i / 16 * 4, 4) / 8.0, &IQ2_SIZES, bits(34, i, 1))
            }
            Format::Iq3Xxs => {
                let at = 66 + 4 * group;
                signed(4, bits(2 + four, 0, 8), odd(at, 28, 4) / 2.0, &IQ3_XXS_SIZES, of_seven(at, eight % 4 * 7))
            }
            Format::Iq3S => signed(
                4,
                bits(2 + four, 0, 8) + 256 * bits(66, four, 1),
                odd(106, 4 * group, 4),
                &IQ3_S_SIZES,
                bits(74, i, 1),
            ),
            _ => return None,
        })
    }
}

/// A sign, two bits of exponent and one more.
fn f4(nibble: f32) -> f32 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][nibble as usize % 8] * if nibble < 8.0 { 1.0 } else { -1.0 }
}

/// A sign, four bits of exponent and three more.
fn f8(byte: u8) -> f32 {
    let (exponent, rest) = (f32::from(byte >> 3 & 15), f32::from(byte & 7));
    let size = if exponent == 0.0 { rest / 512.0 } else { (8.0 + rest) * (exponent - 10.0).exp2() };
    if byte < 128 { size } else { -size }
}
