//! AVX2, with and without AVX-VNNI: 8 lanes. The two differ only in their dot products.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Dot, Isa, Kernel};
use crate::Codebook;
use crate::rows::Rows;

#[derive(Clone, Copy)]
struct Avx2<const VNNI: bool>(());

#[target_feature(enable = "avx2,fma,f16c")]
pub fn run(kernel: impl Kernel) {
    kernel.run(Avx2::<false>(()));
}

#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
pub fn run_with_vnni(kernel: impl Kernel) {
    kernel.run(Avx2::<true>(()));
}

impl<const VNNI: bool> Avx2<VNNI> {
    operations! {
        fn dot_with_vnni(sum: __m256i, weights: __m256i, inputs: __m256i) -> __m256i {
            _mm256_dpbusd_avx_epi32(sum, weights, inputs)
        }
        fn add_pairs(pending: __m256i, weights: __m256i, inputs: __m256i) -> __m256i {
            _mm256_add_epi16(pending, _mm256_maddubs_epi16(weights, inputs))
        }
        fn signed_pairs(weights: __m256i, inputs: __m256i) -> __m256i {
            _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights))
        }
        fn add_widened(sum: __m256i, pairs: __m256i) -> __m256i {
            _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        }
    }
}

impl<const VNNI: bool> Isa for Avx2<VNNI> {
    const LANES: usize = 8;
    const BYTE_TOKENS: usize = 4;
    const FLOAT_TOKENS: usize = 2;

    type Ints = __m256i;
    type Floats = __m256;
    type Doubles = __m256d;

    operations! {
        fn columns(rows: Rows, offset: usize) -> [__m256i; 4] {
            let mut r = [_mm256_setzero_si256(); 4];
            for row in 0..4 {
                r[row] = _mm256_setr_m128i(rows.read(row, offset), rows.read(row + 4, offset));
            }
            let (a, b) = (_mm256_unpacklo_epi32(r[0], r[1]), _mm256_unpacklo_epi32(r[2], r[3]));
            let (c, d) = (_mm256_unpackhi_epi32(r[0], r[1]), _mm256_unpackhi_epi32(r[2], r[3]));
            [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b), _mm256_unpacklo_epi64(c, d), _mm256_unpackhi_epi64(c, d)]
        }
        fn repacked<const ROWS: usize, const TURN: usize>(rows: Rows, offset: usize) -> [__m256i; 2] {
            let a = _mm256_setr_m128(rows.read(0, offset), rows.read(0, offset + 32));
            let b = _mm256_setr_m128(rows.read(0, offset + 16), rows.read(0, offset + 48));
            [cast(_mm256_shuffle_ps::<0x88>(a, b)), cast(_mm256_shuffle_ps::<0xdd>(a, b))]
        }
        fn pick<const ROWS: usize>(rows: Rows, offset: usize, indexes: [[i8; 4]; 8]) -> __m256i {
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(rows.read(0, offset)), cast(indexes))
        }

        fn ints(value: i32) -> __m256i { _mm256_set1_epi32(value) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn shift_left(a: __m256i, bits: usize) -> __m256i { _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32)) }
        fn shift_right(a: __m256i, bits: usize) -> __m256i { _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32)) }
        fn shift_right_signed(a: __m256i, bits: usize) -> __m256i { _mm256_srav_epi32(a, _mm256_set1_epi32(bits as i32)) }
        fn mul_ints(a: __m256i, b: __m256i) -> __m256i { _mm256_mullo_epi32(a, b) }
        fn table(entries: [i8; 16]) -> __m256i { _mm256_broadcastsi128_si256(cast(entries)) }
        fn look_up(table: __m256i, indexes: __m256i) -> __m256i { _mm256_shuffle_epi8(table, indexes) }
        fn to_floats(a: __m256i) -> __m256 { _mm256_cvtepi32_ps(a) }
        fn halves(a: __m256i) -> [__m256; 2] {
            let order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
            let [low, high]: [__m128i; 2] = cast(_mm256_permute4x64_epi64::<0xd8>(_mm256_shuffle_epi8(a, order)));
            [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]
        }
        fn signed_weights(a: __m256i) -> __m256i { if VNNI { _mm256_xor_si256(a, _mm256_set1_epi8(-128)) } else { a } }

        fn floats(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn masked(a: __m256, mask: __m256) -> __m256 {
            _mm256_blendv_ps(a, mask, _mm256_cmp_ps::<_CMP_EQ_OQ>(mask, _mm256_set1_ps(f32::NEG_INFINITY)))
        }
        fn low_bytes(a: __m256i) -> [u8; 16] {
            let [low, high]: [__m128i; 2] = cast(_mm256_shuffle_epi8(a, _mm256_setr_epi32(0x0c08_0400, -1, -1, -1, 0x0c08_0400, -1, -1, -1)));
            cast(_mm_unpacklo_epi32(low, high))
        }

        fn doubles(value: f64) -> __m256d { _mm256_set1_pd(value) }
        fn to_doubles(a: __m256) -> [__m256d; 2] {
            let [low, high]: [__m128; 2] = cast(a);
            [_mm256_cvtps_pd(low), _mm256_cvtps_pd(high)]
        }
        fn mul_add_doubles(a: __m256d, b: __m256d, c: __m256d) -> __m256d { _mm256_fmadd_pd(a, b, c) }
    }

    #[inline(always)]
    fn entries<const ENTRIES: usize>(self, codebook: &Codebook, indexes: __m256i) -> __m256i {
        let (start, mask) = (codebook.0[..=ENTRIES].as_ptr().cast(), ENTRIES as i32 - 1);
        // SAFETY: the CPU has the instruction. It reads the entry at each index and the next, and the slice has both.
        let [low, high] = unsafe {
            [
                _mm256_i32gather_epi32::<2>(start, self.bits(indexes, 0, mask)),
                _mm256_i32gather_epi32::<2>(start, self.bits(indexes, 16, mask)),
            ]
        };
        self.join_halves(low, self.shift_left(high, 16))
    }

    #[inline(always)]
    fn fold_each<const MAXIMUM: bool>(self, [a, b, c, d]: [__m256; 4]) -> [f32; 4] {
        // SAFETY: the CPU has the instructions.
        unsafe {
            let ab = self.combine::<MAXIMUM>(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let cd = self.combine::<MAXIMUM>(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let all = self.combine::<MAXIMUM>(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xee>(ab, cd));
            cast(_mm256_castps256_ps128(self.combine::<MAXIMUM>(all, _mm256_permute2f128_ps::<1>(all, all))))
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, address: *const u8) -> __m256 {
        // SAFETY: the CPU has the instructions, and the caller vouches for the address.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(address.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, address: *const u8) -> __m256 {
        // SAFETY: as for `load_f16`.
        cast(self.shift_left(unsafe { _mm256_cvtepu16_epi32(_mm_loadu_si128(address.cast())) }, 16))
    }

    #[inline(always)]
    unsafe fn load_i8(self, address: *const u8) -> __m256i {
        // SAFETY: as for `load_f16`.
        unsafe { _mm256_cvtepi8_epi32(_mm_loadl_epi64(address.cast())) }
    }

    #[inline(always)]
    fn dot_start<const BITS: u32>(self, correction: i32) -> Dot<Self> {
        Dot { sum: self.ints(if VNNI || BITS < 8 { correction } else { 0 }), pending: self.ints(0) }
    }

    /// Without VNNI, pairs of products are summed in 16 bits, for as many steps as cannot overflow. Weights of 8
    /// bits would overflow at once, so they stay signed and hand their signs to the inputs.
    #[inline(always)]
    fn dot_step<const BITS: u32>(self, dot: Dot<Self>, step: usize, weights: __m256i, inputs: __m256i) -> Dot<Self> {
        if VNNI {
            return Dot { sum: self.dot_with_vnni(dot.sum, weights, inputs), ..dot };
        }
        if BITS == 8 {
            return Dot { sum: self.add_widened(dot.sum, self.signed_pairs(weights, inputs)), ..dot };
        }
        let pending = self.add_pairs(dot.pending, weights, inputs);
        if (step + 1).is_multiple_of(128 >> BITS) {
            Dot { sum: self.add_widened(dot.sum, pending), pending: self.ints(0) }
        } else {
            Dot { pending, ..dot }
        }
    }
}
