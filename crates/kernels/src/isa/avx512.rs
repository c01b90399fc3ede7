//! AVX-512 with VNNI: 16 lanes, and one instruction for a step of a dot product.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Dot, Isa, Kernel};
use crate::Codebook;
use crate::rows::Rows;

#[derive(Clone, Copy)]
struct Avx512(());

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni")]
pub fn run(kernel: impl Kernel) {
    kernel.run(Avx512(()));
}

/// Transposes the four by four words in each quarter of the vectors.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose_quarters(r: [__m512i; 4]) -> [__m512i; 4] {
    let (a, b) = (_mm512_unpacklo_epi32(r[0], r[1]), _mm512_unpacklo_epi32(r[2], r[3]));
    let (c, d) = (_mm512_unpackhi_epi32(r[0], r[1]), _mm512_unpackhi_epi32(r[2], r[3]));
    [_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b), _mm512_unpacklo_epi64(c, d), _mm512_unpackhi_epi64(c, d)]
}

impl Isa for Avx512 {
    const LANES: usize = 16;
    const BYTE_TOKENS: usize = 4;
    const FLOAT_TOKENS: usize = 4;

    type Ints = __m512i;
    type Floats = __m512;
    type Doubles = __m512d;

    operations! {
        fn columns(rows: Rows, offset: usize) -> [__m512i; 4] {
            let mut r = [_mm512_setzero_si512(); 4];
            for row in 0..4 {
                r[row] = _mm512_castsi128_si512(rows.read(row, offset));
                r[row] = _mm512_inserti32x4::<1>(r[row], rows.read(row + 4, offset));
                r[row] = _mm512_inserti32x4::<2>(r[row], rows.read(row + 8, offset));
                r[row] = _mm512_inserti32x4::<3>(r[row], rows.read(row + 12, offset));
            }
            transpose_quarters(r)
        }
        fn wide_columns(rows: Rows, offset: usize) -> [__m512i; 8] {
            let (mut low, mut high) = ([_mm512_setzero_si512(); 4], [_mm512_setzero_si512(); 4]);
            for row in 0..4 {
                let a = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(rows.read(row, offset)), rows.read(row + 4, offset));
                let b = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(rows.read(row + 8, offset)), rows.read(row + 12, offset));
                (low[row], high[row]) = (_mm512_shuffle_i32x4::<0x88>(a, b), _mm512_shuffle_i32x4::<0xdd>(a, b));
            }
            cast([transpose_quarters(low), transpose_quarters(high)])
        }
        fn repacked<const ROWS: usize, const TURN: usize>(rows: Rows, offset: usize) -> [__m512i; 2] {
            let (a, b) = (rows.read(0, offset), rows.read(1, offset));
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            [_mm512_permutex2var_epi32(a, even, b), _mm512_permutex2var_epi32(a, odd, b)]
        }
        fn pick<const ROWS: usize>(rows: Rows, offset: usize, indexes: [[i8; 4]; 8]) -> __m512i {
            let bytes = _mm512_mask_broadcast_i32x4(_mm512_broadcast_i32x4(rows.read(0, offset)), 0xff00, rows.read(1, offset));
            _mm512_shuffle_epi8(bytes, cast([indexes; 2]))
        }

        fn ints(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift_left(a: __m512i, bits: usize) -> __m512i { _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn shift_right(a: __m512i, bits: usize) -> __m512i { _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn shift_right_signed(a: __m512i, bits: usize) -> __m512i { _mm512_srav_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn mul_ints(a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi32(a, b) }
        fn table(entries: [i8; 16]) -> __m512i { _mm512_broadcast_i32x4(cast(entries)) }
        fn look_up(table: __m512i, indexes: __m512i) -> __m512i { _mm512_shuffle_epi8(table, indexes) }
        fn to_floats(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn halves(a: __m512i) -> [__m512; 2] {
            let high = _mm512_srli_epi32::<16>(a);
            [_mm512_cvtph_ps(_mm512_cvtepi32_epi16(a)), _mm512_cvtph_ps(_mm512_cvtepi32_epi16(high))]
        }
        fn signed_weights(a: __m512i) -> __m512i { _mm512_xor_si512(a, _mm512_set1_epi8(-128)) }

        fn floats(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn masked(a: __m512, mask: __m512) -> __m512 {
            _mm512_mask_mov_ps(a, _mm512_cmpeq_ps_mask(mask, _mm512_set1_ps(f32::NEG_INFINITY)), mask)
        }
        fn low_bytes(a: __m512i) -> [u8; 16] { cast(_mm512_cvtepi32_epi8(a)) }

        fn doubles(value: f64) -> __m512d { _mm512_set1_pd(value) }
        fn to_doubles(a: __m512) -> [__m512d; 2] {
            let [low, high]: [__m256; 2] = cast(a);
            [_mm512_cvtps_pd(low), _mm512_cvtps_pd(high)]
        }
        fn mul_add_doubles(a: __m512d, b: __m512d, c: __m512d) -> __m512d { _mm512_fmadd_pd(a, b, c) }
    }

    /// A permutation picks from 64 entries, and each higher bit of an index then halves the candidates. On Zen 5, that is
    /// faster than a gather for up to 1,024 entries.
    #[inline(always)]
    fn entries<const ENTRIES: usize>(self, codebook: &Codebook, indexes: __m512i) -> __m512i {
        if ENTRIES > 1024 {
            let (start, mask) = (codebook.0[..=ENTRIES].as_ptr().cast(), ENTRIES as i32 - 1);
            let [low, high] = [self.bits(indexes, 0, mask), self.bits(indexes, 16, mask)];
            // SAFETY: the CPU has the instruction. It reads the entry at each index and the next, and the slice has both.
            let [low, high] =
                unsafe { [_mm512_i32gather_epi32::<2>(low, start), _mm512_i32gather_epi32::<2>(high, start)] };
            return self.join_halves(low, self.shift_left(high, 16));
        }
        let (parts, mut found) = (codebook.0[..ENTRIES].as_chunks::<64>().0, [indexes; 16]);
        // SAFETY: the CPU has the instructions.
        unsafe {
            for part in 0..ENTRIES / 64 {
                let [low, high]: [__m512i; 2] = cast(parts[part]);
                found[part] = _mm512_permutex2var_epi16(low, indexes, high);
            }
            for bit in 0..(ENTRIES / 64).ilog2() {
                let is_set = _mm512_test_epi16_mask(indexes, _mm512_set1_epi16(64 << bit));
                for pair in 0..(ENTRIES / 128) >> bit {
                    found[pair] = _mm512_mask_blend_epi16(is_set, found[2 * pair], found[2 * pair + 1]);
                }
            }
        }
        found[0]
    }

    #[inline(always)]
    fn fold_each<const MAXIMUM: bool>(self, [a, b, c, d]: [__m512; 4]) -> [f32; 4] {
        // SAFETY: the CPU has the instructions.
        unsafe {
            let ab = self.combine::<MAXIMUM>(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let cd = self.combine::<MAXIMUM>(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            let all = self.combine::<MAXIMUM>(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xee>(ab, cd));
            let all = self.combine::<MAXIMUM>(all, _mm512_shuffle_f32x4::<0x4e>(all, all));
            cast(_mm512_castps512_ps128(self.combine::<MAXIMUM>(all, _mm512_shuffle_f32x4::<0xb1>(all, all))))
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, address: *const u8) -> __m512 {
        // SAFETY: the CPU has the instructions, and the caller vouches for the address.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(address.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, address: *const u8) -> __m512 {
        // SAFETY: as for `load_f16`.
        cast(self.shift_left(unsafe { _mm512_cvtepu16_epi32(_mm256_loadu_si256(address.cast())) }, 16))
    }

    #[inline(always)]
    unsafe fn load_i8(self, address: *const u8) -> __m512i {
        // SAFETY: as for `load_f16`.
        unsafe { _mm512_cvtepi8_epi32(_mm_loadu_si128(address.cast())) }
    }

    #[inline(always)]
    fn dot_start<const BITS: u32>(self, correction: i32) -> Dot<Self> {
        Dot { sum: self.ints(correction), pending: self.ints(0) }
    }

    #[inline(always)]
    fn dot_step<const BITS: u32>(self, dot: Dot<Self>, _: usize, weights: __m512i, inputs: __m512i) -> Dot<Self> {
        // SAFETY: the CPU has the instruction.
        Dot { sum: unsafe { _mm512_dpbusd_epi32(dot.sum, weights, inputs) }, ..dot }
    }
}
