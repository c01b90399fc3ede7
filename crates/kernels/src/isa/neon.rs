//! Arm's NEON with the dot-product instructions. Its registers have four lanes, so a vector here is two of them.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;

use super::{Dot, Isa, Kernel};
use crate::rows::Rows;

type Ints = [int32x4_t; 2];
type Floats = [float32x4_t; 2];
type Doubles = [float64x2_t; 2];

#[derive(Clone, Copy)]
struct Neon(());

#[target_feature(enable = "dotprod")]
pub fn run(kernel: impl Kernel) {
    kernel.run(Neon(()));
}

/// Computes both registers of a vector, with `$at` as 0 and then as 1.
macro_rules! both {
    (|$at:ident| $body:expr) => {
        [
            {
                let $at = 0;
                $body
            },
            {
                let $at = 1;
                $body
            },
        ]
    };
}

impl Neon {
    operations! {
        // Rust has no stable intrinsics for these two instructions.
        fn sdot(sum: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
            let mut sum = sum;
            asm!(
                ".arch_extension dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sum, in(vreg) weights, in(vreg) inputs,
                options(pure, nomem, nostack, preserves_flags)
            );
            sum
        }
        fn fcvtl(halves: uint16x4_t) -> float32x4_t {
            let floats;
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack, preserves_flags));
            floats
        }
        fn transpose(r: [int32x4_t; 4]) -> [int32x4_t; 4] {
            let [a, b]: [int64x2_t; 2] = cast([vtrn1q_s32(r[0], r[1]), vtrn2q_s32(r[0], r[1])]);
            let [c, d]: [int64x2_t; 2] = cast([vtrn1q_s32(r[2], r[3]), vtrn2q_s32(r[2], r[3])]);
            cast([vtrn1q_s64(a, c), vtrn1q_s64(b, d), vtrn2q_s64(a, c), vtrn2q_s64(b, d)])
        }
        fn even_and_odd(a: int32x4_t, b: int32x4_t) -> [int32x4_t; 2] { [vuzp1q_s32(a, b), vuzp2q_s32(a, b)] }
        fn shuffle(bytes: int32x4_t, indexes: int32x4_t) -> int32x4_t { cast(vqtbl1q_u8(cast(bytes), cast(indexes))) }
        fn widen_bytes(bytes: int8x8_t) -> Ints {
            let wide = vmovl_s8(bytes);
            [vmovl_s16(vget_low_s16(wide)), vmovl_high_s16(wide)]
        }
        fn widen_bf16(numbers: [uint16x4_t; 2]) -> Floats { both!(|at| cast(vshll_n_u16::<16>(numbers[at]))) }
    }
}

impl Isa for Neon {
    const LANES: usize = 8;
    const BYTE_TOKENS: usize = 4;
    const FLOAT_TOKENS: usize = 2;

    type Ints = Ints;
    type Floats = Floats;
    type Doubles = Doubles;

    #[inline(always)]
    fn columns(self, rows: Rows, offset: usize) -> [Ints; 4] {
        let row = |row| rows.read(row, offset);
        let [low, high] = both!(|at| self.transpose([row(4 * at), row(4 * at + 1), row(4 * at + 2), row(4 * at + 3)]));
        [[low[0], high[0]], [low[1], high[1]], [low[2], high[2]], [low[3], high[3]]]
    }

    /// A register has four rows: a whole block's, or half of one's.
    #[inline(always)]
    fn repacked<const ROWS: usize, const TURN: usize>(self, rows: Rows, offset: usize) -> [Ints; 2] {
        let [low, high] = both!(|at| {
            let (block, start) = (4 * at / ROWS, offset + 4 * at % ROWS * TURN);
            match TURN {
                4 => [rows.read(block, start), rows.read(block, start + 4 * ROWS)],
                _ => self.even_and_odd(rows.read(block, start), rows.read(block, start + 16)),
            }
        });
        [[low[0], high[0]], [low[1], high[1]]]
    }

    #[inline(always)]
    fn pick<const ROWS: usize>(self, rows: Rows, offset: usize, indexes: [[i8; 4]; 8]) -> Ints {
        let indexes: Ints = cast(indexes);
        both!(|at| self.shuffle(rows.read(4 * at / ROWS, offset), indexes[4 * at % ROWS / 4]))
    }

    #[inline(always)]
    fn table(self, entries: [i8; 16]) -> Ints {
        [cast(entries); 2]
    }

    #[inline(always)]
    fn look_up(self, table: Ints, indexes: Ints) -> Ints {
        both!(|at| self.shuffle(table[0], indexes[at]))
    }

    #[inline(always)]
    fn signed_weights(self, a: Ints) -> Ints {
        a
    }

    operations! {
        fn ints(value: i32) -> Ints { [vdupq_n_s32(value); 2] }
        fn and(a: Ints, b: Ints) -> Ints { both!(|at| vandq_s32(a[at], b[at])) }
        fn or(a: Ints, b: Ints) -> Ints { both!(|at| vorrq_s32(a[at], b[at])) }
        fn xor(a: Ints, b: Ints) -> Ints { both!(|at| veorq_s32(a[at], b[at])) }
        fn shift_left(a: Ints, bits: usize) -> Ints { both!(|at| vshlq_s32(a[at], vdupq_n_s32(bits as i32))) }
        fn shift_right(a: Ints, bits: usize) -> Ints { both!(|at| cast(vshlq_u32(cast(a[at]), vdupq_n_s32(-(bits as i32))))) }
        fn shift_right_signed(a: Ints, bits: usize) -> Ints { both!(|at| vshlq_s32(a[at], vdupq_n_s32(-(bits as i32)))) }
        fn mul_ints(a: Ints, b: Ints) -> Ints { both!(|at| vmulq_s32(a[at], b[at])) }
        fn to_floats(a: Ints) -> Floats { both!(|at| vcvtq_f32_s32(a[at])) }

        fn floats(value: f32) -> Floats { [vdupq_n_f32(value); 2] }
        fn add(a: Floats, b: Floats) -> Floats { both!(|at| vaddq_f32(a[at], b[at])) }
        fn mul(a: Floats, b: Floats) -> Floats { both!(|at| vmulq_f32(a[at], b[at])) }
        fn div(a: Floats, b: Floats) -> Floats { both!(|at| vdivq_f32(a[at], b[at])) }
        fn mul_add(a: Floats, b: Floats, c: Floats) -> Floats { both!(|at| vfmaq_f32(c[at], a[at], b[at])) }
        fn min(a: Floats, b: Floats) -> Floats { both!(|at| vbslq_f32(vcltq_f32(a[at], b[at]), a[at], b[at])) }
        fn max(a: Floats, b: Floats) -> Floats { both!(|at| vbslq_f32(vcgtq_f32(a[at], b[at]), a[at], b[at])) }
        fn masked(a: Floats, mask: Floats) -> Floats {
            both!(|at| vbslq_f32(vceqq_f32(mask[at], vdupq_n_f32(f32::NEG_INFINITY)), mask[at], a[at]))
        }
        fn low_bytes(a: Ints) -> [u8; 16] { cast(vuzp1q_u8(cast(vuzp1q_u16(cast(a[0]), cast(a[1]))), vdupq_n_u8(0))) }

        fn doubles(value: f64) -> Doubles { [vdupq_n_f64(value); 2] }
        fn to_doubles(a: Floats) -> [Doubles; 2] { both!(|at| [vcvt_f64_f32(vget_low_f32(a[at])), vcvt_high_f64_f32(a[at])]) }
        fn mul_add_doubles(a: Doubles, b: Doubles, c: Doubles) -> Doubles { both!(|at| vfmaq_f64(c[at], a[at], b[at])) }
    }

    #[inline(always)]
    fn halves(self, a: Ints) -> [Floats; 2] {
        // SAFETY: the CPU has the instructions.
        let [low, high] = unsafe { [both!(|at| vmovn_u32(cast(a[at]))), both!(|at| vshrn_n_u32::<16>(cast(a[at])))] };
        [both!(|at| self.fcvtl(low[at])), both!(|at| self.fcvtl(high[at]))]
    }

    #[inline(always)]
    fn fold_each<const MAXIMUM: bool>(self, [a, b, c, d]: [Floats; 4]) -> [f32; 4] {
        // SAFETY: the CPU has the instructions.
        let pairs = |a, b| unsafe { if MAXIMUM { vpmaxnmq_f32(a, b) } else { vpaddq_f32(a, b) } };
        let [a, b, c, d] = [pairs(a[0], a[1]), pairs(b[0], b[1]), pairs(c[0], c[1]), pairs(d[0], d[1])];
        cast(pairs(pairs(a, b), pairs(c, d)))
    }

    #[inline(always)]
    unsafe fn load_f16(self, address: *const u8) -> Floats {
        // SAFETY: the caller vouches for the address.
        both!(|at| self.fcvtl(unsafe { address.cast::<uint16x4_t>().add(at).read_unaligned() }))
    }

    #[inline(always)]
    unsafe fn load_bf16(self, address: *const u8) -> Floats {
        // SAFETY: as for `load_f16`.
        self.widen_bf16(unsafe { address.cast::<[uint16x4_t; 2]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn load_i8(self, address: *const u8) -> Ints {
        // SAFETY: as for `load_f16`.
        self.widen_bytes(unsafe { address.cast::<int8x8_t>().read_unaligned() })
    }

    /// Both sides of `sdot` are signed. So weights of 8 bits need no offset, and smaller ones are positive anyway.
    #[inline(always)]
    fn dot_start<const BITS: u32>(self, correction: i32) -> Dot<Self> {
        Dot { sum: self.ints(if BITS < 8 { correction } else { 0 }), pending: self.ints(0) }
    }

    #[inline(always)]
    fn dot_step<const BITS: u32>(self, dot: Dot<Self>, _: usize, weights: Ints, inputs: Ints) -> Dot<Self> {
        Dot { sum: both!(|at| self.sdot(dot.sum[at], weights[at], inputs[0])), ..dot }
    }
}
