//! Logarithms, and the inverse hyperbolic functions that follow from them.
//!
//! Each writes its argument as `2^k (1 + f)` with a small `f`. Then `log(1 + f)` is `2 atanh(f / (2 + f))`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_2, LOG10_E};

use super::code::{Float, Operand};
use super::exp::LN_2_TAIL;
use super::polynomials::{FINE_LOG, LOG};

/// From here on, 1 adds nothing to a number's square, nor changes its logarithm.
const HUGE: f64 = (1u64 << 56) as f64;

pub fn log(x: Float<'_>) -> Float<'_> {
    let (k, f) = take_apart(x);
    at_the_edges(x, put_together(k, f, excess(f)))
}

pub fn log1p(x: Float<'_>) -> Float<'_> {
    let sum = x + 1.0;
    let (k, f) = take_apart(sum);
    let lost = (x - (sum - 1.0)) / sum;
    x.equals(0.0).select(x, at_the_edges(sum, put_together(k, f, excess(f) + lost)))
}

pub fn log2(x: Float<'_>) -> Float<'_> {
    in_base(x, (1.0, 0.0), (LOG2_E, 2.0355273740931033e-17))
}

pub fn log10(x: Float<'_>) -> Float<'_> {
    in_base(x, (LOG10_2, -2.8037281277851704e-18), (LOG10_E, 1.098319650216765e-17))
}

/// The logarithm, and 11 more of its bits. Those mean nothing unless it is finite.
pub fn log_with_tail(x: Float<'_>) -> (Float<'_>, Float<'_>) {
    let (k, f) = take_apart(x);
    let (divisor, divisor_tail) = 2.0.beside(f).exact_sum(f);
    let s = f / divisor;
    let (back, back_tail) = s.exact_product(divisor);
    let s_tail = (f - back - back_tail - s * divisor_tail) / divisor;

    let (square, square_tail) = s.exact_product(s);
    let (cube, cube_tail) = square.exact_product(s);
    let cube_tail = cube_tail + square_tail * s + square * s_tail * 3.0;
    let (two_thirds, two_thirds_tail) = x.width.round(2.0 / 3.0, 3.700743415417188e-17);
    let (second, second_tail) = cube.exact_product(two_thirds);
    let second_tail = second_tail + cube_tail * two_thirds + cube * two_thirds_tail;

    let (ln_2, ln_2_tail) = x.width.shorten(LN_2, LN_2_TAIL);
    let (series, lost_first) = (s * 2.0).exact_sum(second);
    let (series, lost_second) = series.exact_sum(cube * square * square.polynomial(&FINE_LOG));
    let (sum, lost_third) = (k * ln_2).exact_sum(series);
    let tail = second_tail + s_tail * 2.0 + lost_first + lost_second + lost_third + k * ln_2_tail;
    let (sum, tail) = sum.exact_sum(tail);
    (at_the_edges(x, sum), tail)
}

pub fn asinh(x: Float<'_>) -> Float<'_> {
    let (a, square) = (x.abs(), x * x);
    log1p_or_of_twice(a, a + square / ((square + 1.0).sqrt() + 1.0)).with_sign_of(x)
}

pub fn acosh(x: Float<'_>) -> Float<'_> {
    let above = x - 1.0;
    let result = log1p_or_of_twice(x, above + (above * (x + 1.0)).sqrt());
    x.is_below(1.0).select(f64::NAN, result)
}

pub fn atanh(x: Float<'_>) -> Float<'_> {
    let a = x.abs();
    (log1p((a + a) / (1.0 - a)) * 0.5).with_sign_of(x)
}

/// `log1p(usual)`, or for a huge `a`, whose square may overflow, `log(2 a)`.
fn log1p_or_of_twice<'a>(a: Float<'a>, usual: Float<'a>) -> Float<'a> {
    let is_huge = a.is_above(HUGE);
    let result = log1p(is_huge.select(a, usual));
    is_huge.select(result + LN_2, result)
}

/// Takes the logarithms of 2 and of e in that base, each with what it lacks. It rounds so seldom that the
/// base's powers give whole numbers.
fn in_base(x: Float<'_>, of_two: (f64, f64), of_e: (f64, f64)) -> Float<'_> {
    let (k, f) = take_apart(x);
    let ((of_two, of_two_tail), (of_e, of_e_tail)) =
        (x.width.shorten(of_two.0, of_two.1), x.width.round(of_e.0, of_e.1));
    let (product, product_tail) = f.exact_product(of_e);
    let (sum, sum_tail) = (k * of_two).exact_sum(product);
    let tail = k.mul_add(of_two_tail, f.mul_add(of_e_tail, product_tail + sum_tail));
    at_the_edges(x, excess(f).mul_add(of_e, tail) + sum)
}

/// `k` and `f`, with `1 + f` between the roots of 1/2 and of 2.
fn take_apart(x: Float<'_>) -> (Float<'_>, Float<'_>) {
    let (width, whole) = (x.width, x.width.least_whole());
    let is_subnormal = x.is_below(2f64.powi(1 - width.bias() as i32));
    let lowest = width.bits_of(FRAC_1_SQRT_2);
    let moved = is_subnormal.select(x * whole, x).bits() + (width.bits_of(1.0) - lowest);
    let fraction = moved & ((1 << width.fraction_bits()) - 1);
    // As the fraction of a large power of two, the exponent's bits become a float.
    let exponent = ((moved >> width.fraction_bits()) | width.bits_of(whole)).float();
    let excess = whole + width.bias() as f64;
    let excess = is_subnormal.select(excess + width.fraction_bits() as f64, excess.beside(x));
    (exponent - excess, (fraction + lowest).float() - 1.0)
}

/// `log(1 + f) - f`
fn excess(f: Float<'_>) -> Float<'_> {
    let s = f / (f + 2.0);
    let square = s * s;
    s * square.mul_add(square.polynomial(&LOG), -f)
}

fn put_together<'a>(k: Float<'a>, f: Float<'a>, excess: Float<'a>) -> Float<'a> {
    let (ln_2, tail) = k.width.shorten(LN_2, LN_2_TAIL);
    k.mul_add(ln_2, k.mul_add(tail, excess) + f)
}

/// Gives `usual` for a positive and finite `x`, and else its logarithm.
fn at_the_edges<'a>(x: Float<'a>, usual: Float<'a>) -> Float<'a> {
    let edge = x.equals(0.0).select(f64::NEG_INFINITY, x.is_below(0.0).select(f64::NAN, x));
    (x.is_above(0.0) & x.is_below(f64::INFINITY)).select(usual, edge)
}
