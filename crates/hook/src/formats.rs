//! Finds out which of the kernels' formats one of ggml's tensors has.
//!
//! ggml's types differ between versions, and how it repacks them differs between CPUs. So each is looked at when it is
//! first met: random weights are stored as ggml stores them, and a format must read from those what ggml's decoder does.

use std::ffi::c_int;
use std::sync::OnceLock;

use foretoken_kernels::reference::{self, is_close, random_numbers};
use foretoken_kernels::{Codebook, Format, Tensor};

use crate::abi::{F32, RawTensor};
use crate::cpu::{Cpu, text};
use crate::scratch::Scratch;

/// ggml has about 45 types.
const MOST_TYPES: usize = 128;
/// A whole number of blocks in every format.
const COLUMNS: usize = 256;

#[rustfmt::skip]
const NAMES: [(&str, Format); 29] = [
    ("f32", Format::F32), ("f16", Format::F16), ("bf16", Format::Bf16), ("f8_e4m3", Format::F8),
    ("q1_0", Format::Q1_0), ("q2_0", Format::Q2_0), ("q4_0", Format::Q4_0), ("q4_1", Format::Q4_1),
    ("q5_0", Format::Q5_0), ("q5_1", Format::Q5_1), ("q8_0", Format::Q8_0),
    ("q2_K", Format::Q2K), ("q3_K", Format::Q3K), ("q4_K", Format::Q4K), ("q5_K", Format::Q5K), ("q6_K", Format::Q6K),
    ("iq1_s", Format::Iq1S), ("iq1_m", Format::Iq1M), ("iq2_xxs", Format::Iq2Xxs), ("iq2_xs", Format::Iq2Xs),
    ("iq2_s", Format::Iq2S), ("iq3_xxs", Format::Iq3Xxs), ("iq3_s", Format::Iq3S), ("iq4_nl", Format::Iq4Nl),
    ("iq4_xs", Format::Iq4Xs), ("tq1_0", Format::Tq1_0), ("tq2_0", Format::Tq2_0),
    ("mxfp4", Format::Mxfp4), ("nvfp4", Format::Nvfp4),
];

type Known = (Format, Box<Codebook>);

/// For each type: as it is in a file, and repacked with a multiple of 8 rows or only of 4.
pub struct Formats([[OnceLock<Option<Known>>; 3]; MOST_TYPES]);

impl Default for Formats {
    fn default() -> Self {
        Self([const { [const { OnceLock::new() }; 3] }; MOST_TYPES])
    }
}

impl Formats {
    /// `None` if the kernels cannot read this live tensor.
    pub fn of(&self, cpu: &Cpu, tensor: &RawTensor) -> Option<(Format, &Codebook)> {
        // SAFETY: it is the buffer of a live tensor.
        let kind_of = |buffer| unsafe { (cpu.api.ggml_backend_buffer_get_type)(buffer) };
        let is_repacked = !tensor.buffer.is_null() && kind_of(tensor.buffer) == cpu.repack;
        let (place, rows) = match (is_repacked, tensor.shape[1] % 8) {
            (false, _) => (0, 1),
            (true, 0) => (1, 8),
            (true, _) => (2, 4),
        };
        let known = self.0.get(tensor.kind as usize)?[place].get_or_init(|| recognize(cpu, tensor.kind, rows));
        known.as_ref().map(|(format, codebook)| (*format, &**codebook))
    }
}

/// The format with this type's name and sizes.
///
/// # Safety
/// This ggml must have the type.
pub unsafe fn plain_format(cpu: &Cpu, kind: c_int) -> Option<Format> {
    // SAFETY: the caller vouches for the type.
    let traits = unsafe { &*(cpu.api.ggml_get_type_traits)(kind) };
    let fits = |format: Format| (traits.block, traits.bytes) == (format.block().length, format.block().bytes);
    // SAFETY: the name is a static string, and is only read if the numbers beside it are in place.
    NAMES.iter().find(|&&(name, format)| fits(format) && unsafe { text(traits.name) } == name).map(|it| it.1)
}

/// Tries a matrix of so many rows, which is repacked if they are more than one. The type is that of a live tensor.
fn recognize(cpu: &Cpu, kind: c_int, rows: usize) -> Option<Known> {
    // SAFETY: ggml has the types of its tensors.
    let (plain, decoder) = unsafe { (plain_format(cpu, kind)?, (*(cpu.api.ggml_get_type_traits)(kind)).decode) };
    if kind == F32 {
        return (rows == 1).then(|| (plain, Box::new(Codebook::NONE.clone())));
    }
    let decoder = decoder?;
    let decode = |bytes: &[u8]| {
        let mut numbers = vec![0f32; bytes.len() / plain.block().bytes * plain.block().length];
        // SAFETY: there is a number for each that the blocks hold, and an allocation is aligned for any block.
        unsafe { decoder(bytes.as_ptr().cast(), numbers.as_mut_ptr(), numbers.len() as i64) };
        numbers
    };
    let (codebook, shape) = (reference::learn(plain, decode)?, [COLUMNS, rows, 1, 1]);
    let bytes = random_numbers(plain, COLUMNS * rows, &mut fastrand::Rng::with_seed(1));
    let expected = Vec::from_iter(decode(&bytes).into_iter().map(f64::from));
    let stored = if rows == 1 { bytes } else { Scratch::new(cpu).repacked(kind, shape, &bytes)? };

    let reads_them = |format: Format| {
        Tensor::packed(format, &stored, shape).is_some_and(|tensor| {
            let row = |row| reference::row(&tensor.with_codebook(&codebook), [row, 0, 0]);
            is_close(&Vec::from_iter((0..rows).flat_map(row)), &expected, 1e-5)
        })
    };
    let format = Format::WEIGHTS.iter().copied().find(|&format| format.plain() == plain && reads_them(format))?;
    Some((format, Box::new(codebook)))
}
