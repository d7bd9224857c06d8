//! The error function and its complement.

use super::code::{Float, Width};
use super::exp::{exp, exp_with_tail};
use super::polynomials::{ERF, ERFC, LOG_ERFC};

pub fn erf(x: Float<'_>) -> Float<'_> {
    // From here on the result rounds to 1.
    let end = match x.width {
        Width::Single => 4.0,
        Width::Double => 6.0,
    };
    let a = x.abs().at_most(end);
    // Scaled up, or a CPU that flushes subnormals would lose the product for the least arguments.
    let scaled = a * 16.0;
    let near_zero = scaled.mul_add((a * a).polynomial(&ERF), scaled) * (1.0 / 16.0);
    let near_one = 1.0 - exp((a - 1.0).polynomial(&LOG_ERFC));
    a.is_below(1.0).select(near_zero, near_one).with_sign_of(x)
}

pub fn erfc(x: Float<'_>) -> Float<'_> {
    // From here on the result rounds to 0.
    let end = match x.width {
        Width::Single => 10.25,
        Width::Double => 27.5,
    };
    let a = x.abs().at_most(end);
    let (square, square_tail) = a.exact_product(a);
    let scaled = ((a - 4.0) / (a + 4.0)).polynomial(&ERFC) / a.mul_add(2.0, 1.0);
    let tail = a.equals(0.0).select(1.0, exp_with_tail(-square, -square_tail) * scaled);
    x.is_below(0.0).select(2.0 - tail, tail)
}
