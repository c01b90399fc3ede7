//! Sums of products that come out the same in any order.
//!
//! Attention sums over the cells of the cache, and which cell a token gets depends on the drafts that came before
//! it, once a sliding window wraps or a part of the context is erased. Ordinary float sums would show that.
//!
//! So a sum starts at [`ORIGIN`], in `f64`. While it stays near there, all its possible values are 2⁻³¹ apart,
//! and adding a product just adds that product, rounded to this grid. Only a product exactly halfway between two
//! points would round by what came before it, and [`weight`] rules those out. This holds while the weighted
//! values add up to less than 2¹⁹ in size, eight times the largest F16. Beyond that the sum is still accurate.

use crate::isa::Isa;

pub(crate) const ORIGIN: f64 = (3 << 20) as f64;

/// Widens weights, and raises each by one or two in its last place. A product with a value then has a bit set
/// far below the grid, unless it is zero.
#[inline(always)]
pub(crate) fn weight<S: Isa>(isa: S, weights: S::Floats) -> [S::Doubles; 2] {
    let ([low, high], last_place) = (isa.to_doubles(weights), isa.doubles(f64::EPSILON));
    [isa.mul_add_doubles(low, last_place, low), isa.mul_add_doubles(high, last_place, high)]
}

/// Widens values and makes them finite, so that what a masked cell holds cannot spoil a sum.
#[inline(always)]
pub(crate) fn value<S: Isa>(isa: S, values: S::Floats) -> [S::Doubles; 2] {
    isa.to_doubles(isa.max(isa.min(values, isa.floats(f32::MAX)), isa.floats(f32::MIN)))
}

/// The total of all lanes. They are on the grid, so this rounds nothing.
#[inline(always)]
pub(crate) fn total<S: Isa>(sums: S::Doubles) -> f64 {
    bytemuck::cast_slice::<_, f64>(&[sums]).iter().map(|sum| sum - ORIGIN).sum()
}
