//! The vector operations that the kernels are written in, and the choice among instruction sets at run time.
//!
//! A kernel is generic over [`Isa`] and inlined, with all that it calls, into a function that is compiled for
//! one instruction set. So the code below a [`Kernel`] is `#[inline(always)]` and has no vectors in closures.

/// Defines methods of an [`Isa`] whose bodies are intrinsics that follow no pointer.
macro_rules! operations {
    ($(fn $name:ident $(<$(const $constant:ident: usize),*>)? ($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name $(<$(const $constant: usize),*>)? (self, $($argument: $type),*) -> $result {
            // SAFETY: a value of this type exists only where the CPU has its instructions.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;

use bytemuck::Pod;

use crate::Codebook;
use crate::rows::Rows;

/// The most lanes that a vector has.
pub(crate) const MOST_LANES: usize = 16;

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Avx512Vnni,
    AvxVnni,
    Avx2,
    Neon,
}

impl InstructionSet {
    /// The names of all instruction sets, the fastest first.
    pub const NAMES: [&str; 4] = ["avx512-vnni", "avx-vnni", "avx2", "neon"];

    /// Those that this CPU has, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Kind::Avx512Vnni, Kind::AvxVnni, Kind::Avx2, Kind::Neon].into_iter().filter(|&kind| is_present(kind)).map(Self)
    }

    pub fn best() -> Option<Self> {
        Self::available().next()
    }

    /// The fastest that is no higher than the one of this name.
    pub fn at_most(name: &str) -> Option<Self> {
        let rank = Self::NAMES.iter().position(|&known| known == name)?;
        Self::available().find(|set| set.0 as usize >= rank)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.0 as usize]
    }

    pub(crate) fn run(self, kernel: impl Kernel) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `available` makes the only values of this type, and has asked the CPU.
        unsafe {
            match self.0 {
                Kind::Avx512Vnni => avx512::run(kernel),
                Kind::AvxVnni => avx2::run_with_vnni(kernel),
                _ => avx2::run(kernel),
            }
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: likewise.
        unsafe {
            neon::run(kernel);
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn is_present(kind: Kind) -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("avx2")
        && has!("fma")
        && has!("f16c")
        && match kind {
            Kind::Avx512Vnni => has!("avx512f") && has!("avx512bw") && has!("avx512vl") && has!("avx512vnni"),
            Kind::AvxVnni => has!("avxvnni"),
            Kind::Avx2 => true,
            Kind::Neon => false,
        }
}

#[cfg(target_arch = "aarch64")]
fn is_present(kind: Kind) -> bool {
    kind == Kind::Neon && std::arch::is_aarch64_feature_detected!("dotprod")
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn is_present(_: Kind) -> bool {
    false
}

pub(crate) trait Kernel {
    fn run<S: Isa>(self, isa: S);
}

/// Vectors of `LANES` 32-bit lanes. A value of the type is the proof that the CPU has them.
pub(crate) trait Isa: Copy + 'static {
    const LANES: usize;
    /// The tokens that fit the registers at once, in a product of bytes and in one of floats.
    const BYTE_TOKENS: usize;
    const FLOAT_TOKENS: usize;

    type Ints: Pod;
    type Floats: Pod;
    /// Has half as many lanes.
    type Doubles: Pod;

    /// 16 bytes of each of `LANES` rows, as four vectors with a row in each lane.
    fn columns(self, rows: Rows, offset: usize) -> [Self::Ints; 4];
    /// The same for 32 bytes.
    #[inline(always)]
    fn wide_columns(self, rows: Rows, offset: usize) -> [Self::Ints; 8] {
        let ([a, b, c, d], [e, f, g, h]) = (self.columns(rows, offset), self.columns(rows, offset + 16));
        [a, b, c, d, e, f, g, h]
    }
    /// Eight bytes of weights for each lane, from blocks that `ROWS` rows share in turns of `TURN` bytes. On x64, ggml has
    /// only one such layout, with 8 for both.
    fn repacked<const ROWS: usize, const TURN: usize>(self, blocks: Rows, offset: usize) -> [Self::Ints; 2];
    /// Picks from 16 bytes of each such block, by index, to fill its `ROWS` lanes. A negative index gives zero.
    fn pick<const ROWS: usize>(self, blocks: Rows, offset: usize, indexes: [[i8; 4]; 8]) -> Self::Ints;
    /// The entry for the index in each half of each lane. Only an index's bits below `ENTRIES` count.
    #[inline(always)]
    fn entries<const ENTRIES: usize>(self, codebook: &Codebook, indexes: Self::Ints) -> Self::Ints {
        let mut halves = [indexes];
        for half in bytemuck::cast_slice_mut::<_, u16>(&mut halves) {
            *half = codebook.0[usize::from(*half) % ENTRIES];
        }
        halves[0]
    }

    /// # Safety
    /// These three read `LANES` numbers at the address.
    unsafe fn load_f16(self, address: *const u8) -> Self::Floats;
    unsafe fn load_bf16(self, address: *const u8) -> Self::Floats;
    unsafe fn load_i8(self, address: *const u8) -> Self::Ints;

    fn ints(self, value: i32) -> Self::Ints;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, a: Self::Ints, bits: usize) -> Self::Ints;
    fn shift_right(self, a: Self::Ints, bits: usize) -> Self::Ints;
    fn shift_right_signed(self, a: Self::Ints, bits: usize) -> Self::Ints;
    fn mul_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// A table of 16 bytes, and its entry for each byte of `indexes`.
    fn table(self, entries: [i8; 16]) -> Self::Ints;
    fn look_up(self, table: Self::Ints, indexes: Self::Ints) -> Self::Ints;
    fn to_floats(self, a: Self::Ints) -> Self::Floats;
    /// The low and the high half of each lane, read as F16.
    fn halves(self, a: Self::Ints) -> [Self::Floats; 2];

    /// Turns signed bytes into weights of 8 bits with an offset of 128, as `dot_step` wants them.
    fn signed_weights(self, a: Self::Ints) -> Self::Ints;
    /// Starts sums of products of bytes. `correction` is what takes the weights' offset out again.
    fn dot_start<const BITS: u32>(self, correction: i32) -> Dot<Self>;
    /// Adds to each lane the products of its four unsigned weights and four signed inputs. `step` counts from 0,
    /// and the sum is complete after 8 steps, or after 4 if `BITS` is above 4.
    fn dot_step<const BITS: u32>(
        self,
        dot: Dot<Self>,
        step: usize,
        weights: Self::Ints,
        inputs: Self::Ints,
    ) -> Dot<Self>;

    fn floats(self, value: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// These two give `b` where either is NaN.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a`, but -∞ where the mask is.
    fn masked(self, a: Self::Floats, mask: Self::Floats) -> Self::Floats;
    /// The sum or the maximum of each vector's lanes, in the same order for all four.
    fn fold_each<const MAXIMUM: bool>(self, vectors: [Self::Floats; 4]) -> [f32; 4];
    /// The low byte of each lane, then zeros.
    fn low_bytes(self, a: Self::Ints) -> [u8; MOST_LANES];

    fn doubles(self, value: f64) -> Self::Doubles;
    fn to_doubles(self, a: Self::Floats) -> [Self::Doubles; 2];
    fn mul_add_doubles(self, a: Self::Doubles, b: Self::Doubles, c: Self::Doubles) -> Self::Doubles;

    /// `(a >> shift) & mask`
    #[inline(always)]
    fn bits(self, a: Self::Ints, shift: usize, mask: i32) -> Self::Ints {
        self.and(self.shift_right(a, shift), self.ints(mask))
    }

    /// The low half of each lane of `low`, with the high half of that of `high`.
    #[inline(always)]
    fn join_halves(self, low: Self::Ints, high: Self::Ints) -> Self::Ints {
        self.or(self.bits(low, 0, 0xffff), self.bits(high, 0, !0xffff))
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn combine<const MAXIMUM: bool>(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        if MAXIMUM { self.max(a, b) } else { self.add(a, b) }
    }

    /// The low and the high four bits of each byte.
    #[inline(always)]
    fn nibbles(self, a: Self::Ints) -> [Self::Ints; 2] {
        [self.bits(a, 0, 0x0f0f_0f0f), self.bits(a, 4, 0x0f0f_0f0f)]
    }
}

/// Sums of products of bytes, under way.
#[derive(Clone, Copy)]
pub(crate) struct Dot<S: Isa> {
    pub sum: S::Ints,
    /// Sums of 16 bits that are not in `sum` yet, for an instruction set that needs them.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only AVX2 does"))]
    pub pending: S::Ints,
}

/// Runs `$body` over `0..$count` in runs of at most `$most`, with the constant `$length` for the run at `$first`.
macro_rules! in_runs {
    ($count:expr, $most:expr, |$first:ident, $length:ident| $body:expr) => {
        let mut $first = 0;
        while $first < $count {
            let length = ($count - $first).min($most);
            $crate::isa::in_runs!(@match length, $most, $length, $body, 1 2 3 4);
            $first += length;
        }
    };
    (@match $value:ident, $most:expr, $length:ident, $body:expr, $($size:literal)*) => {
        match $value {
            $($size if const { $size <= $most } => {
                const $length: usize = $size;
                $body
            })*
            _ => unreachable!(),
        }
    };
}
pub(crate) use in_runs;
