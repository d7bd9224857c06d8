//! The exponential, and the hyperbolic functions that follow from it.
//!
//! Each writes its argument as `n ln 2 + r` with a whole `n`, takes `exp(r)` from a polynomial, and scales that.

use std::f64::consts::{LN_2, LOG2_E};

use super::code::{Bits, Float, Width};
use super::polynomials::{EXP, SINH};

/// What [`LN_2`] lacks.
pub const LN_2_TAIL: f64 = 2.3190468138462996e-17;

pub fn exp(x: Float<'_>) -> Float<'_> {
    let (n, r) = reduce(within_range(x, LN_2), 2);
    scale(exp_of_reduced(r), n.bits)
}

pub fn exp2(x: Float<'_>) -> Float<'_> {
    let x = within_range(x, 1.0);
    let n = Whole::nearest(x, 1.0, 2);
    scale(exp_of_reduced((x - n.value) * LN_2), n.bits)
}

/// `exp(x + tail)`, where the tail is too small to change `x`.
pub fn exp_with_tail<'a>(x: Float<'a>, tail: Float<'a>) -> Float<'a> {
    let x = within_range(x, LN_2);
    let (n, (ln_2, ln_2_tail)) = (Whole::nearest(x, LOG2_E, 2), x.width.shorten(LN_2, LN_2_TAIL));
    let (high, low) = (n.value.mul_add(-ln_2, x), n.value.mul_add(-ln_2_tail, tail));
    let r = high + low;
    scale((r * r).mul_add(r.polynomial(&EXP), low) + high + 1.0, n.bits)
}

pub fn expm1(x: Float<'_>) -> Float<'_> {
    let highest = (x.width.bias() as f64 + 1.25) * LN_2;
    let (n, r) = reduce(x.at_least(-negligible(x.width)).at_most(highest), 1);
    // The whole power may overflow where the result does not.
    let half_power = power_of_two(n.bits - 1);
    let result = half_power.mul_add(expm1_of_reduced(r), half_power - 0.5) * 2.0;
    x.abs().is_below(0.25 / x.width.least_whole()).select(x, result)
}

pub fn tanh(x: Float<'_>) -> Float<'_> {
    let (n, r) = reduce((x.abs() * -2.0).at_least(-negligible(x.width)), 1);
    let power = power_of_two(n.bits);
    let expm1 = power.mul_add(expm1_of_reduced(r), power - 1.0);
    (expm1 / (expm1 + 2.0)).with_sign_of(x)
}

pub fn sinh(x: Float<'_>) -> Float<'_> {
    let (a, square) = (x.abs(), x * x);
    let half = half_exp(a);
    let near_zero = (a * square).mul_add(square.polynomial(&SINH), a);
    a.is_below(1.0).select(near_zero, half - 0.25 / half).with_sign_of(x)
}

pub fn cosh(x: Float<'_>) -> Float<'_> {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

/// A whole number.
pub struct Whole<'a> {
    pub value: Float<'a>,
    /// Their low half holds the number, plus some multiple of the exponent's bias.
    pub bits: Bits<'a>,
}

impl<'a> Whole<'a> {
    /// Rounds `x * factor`, by adding a number so large that no bits are left for the fraction.
    pub fn nearest(x: Float<'a>, factor: f64, biases: u64) -> Self {
        let shift = 1.5 * x.width.least_whole() + (biases * x.width.bias()) as f64;
        let shifted = x.mul_add(factor, shift);
        Self { value: shifted - shift, bits: shifted.bits() }
    }
}

/// Brings an argument to where the result has only just overflowed or underflowed. `unit` doubles the result.
fn within_range(x: Float<'_>, unit: f64) -> Float<'_> {
    let lowest = (x.width.bias() + x.width.fraction_bits() + 2) as f64;
    x.at_least(-lowest * unit).at_most((x.width.bias() + 3) as f64 * unit)
}

/// Below minus this, the exponential adds nothing to 1.
fn negligible(width: Width) -> f64 {
    (width.fraction_bits() + 4) as f64 * LN_2
}

fn reduce(x: Float<'_>, biases: u64) -> (Whole<'_>, Float<'_>) {
    let (n, (ln_2, tail)) = (Whole::nearest(x, LOG2_E, biases), x.width.shorten(LN_2, LN_2_TAIL));
    let r = n.value.mul_add(-tail, n.value.mul_add(-ln_2, x));
    (n, r)
}

fn exp_of_reduced(r: Float<'_>) -> Float<'_> {
    r.polynomial(&EXP).mul_add(r, 1.0).mul_add(r, 1.0)
}

fn expm1_of_reduced(r: Float<'_>) -> Float<'_> {
    (r * r).mul_add(r.polynomial(&EXP), r)
}

/// `exp(a) / 2`, which is finite for a little longer than `exp(a)`.
fn half_exp(a: Float<'_>) -> Float<'_> {
    let (n, r) = reduce(within_range(a, LN_2), 2);
    scale(exp_of_reduced(r), n.bits - 1)
}

/// Takes an exponent with one bias.
fn power_of_two(exponent: Bits<'_>) -> Float<'_> {
    (exponent << exponent.width.fraction_bits()).float()
}

/// Takes an exponent with two biases, and scales in two steps. So it can overflow, or end in a subnormal.
fn scale<'a>(x: Float<'a>, exponent: Bits<'a>) -> Float<'a> {
    let half = exponent >> 1;
    x * power_of_two(half) * power_of_two(exponent - half)
}
