//! The exponential function and tanh, in vectors.

use std::f32::consts::LOG2_E;

use bytemuck::cast;

use crate::isa::Isa;

/// Adding this rounds a float to an integer, and leaves that in the low bits as the exponent field of its power of two.
const TO_EXPONENT: f32 = ((3 << 22) + 127) as f32;
/// ln 2 in two parts, the first of which is short enough to be multiplied by an exponent without rounding.
const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
/// The Taylor series, from the sixth power down.
const SERIES: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

/// e^x, which is exactly zero from -88 down, and stops rising at 88.
#[inline(always)]
pub fn exp<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    let x = isa.min(isa.floats(88.0), isa.max(isa.floats(-88.0), x));
    let shifted = isa.mul_add(x, isa.floats(LOG2_E), isa.floats(TO_EXPONENT));
    let exponent = isa.add(shifted, isa.floats(-TO_EXPONENT));
    let rest = isa.mul_add(exponent, isa.floats(-LN_2[1]), isa.mul_add(exponent, isa.floats(-LN_2[0]), x));
    let mut series = isa.floats(SERIES[0]);
    for power in 1..SERIES.len() {
        series = isa.mul_add(series, rest, isa.floats(SERIES[power]));
    }
    isa.mul(series, cast(isa.shift_left(cast(shifted), 23)))
}

#[inline(always)]
pub fn tanh<S: Isa>(isa: S, x: S::Floats) -> S::Floats {
    let one = isa.floats(1.0);
    isa.add(one, isa.div(isa.floats(-2.0), isa.add(exp(isa, isa.add(x, x)), one)))
}
