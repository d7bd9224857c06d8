//! Powers and the cube root.

use super::code::{Float, Mask, Width};
use super::exp::{exp, exp_with_tail};
use super::log::{log, log_with_tail};

pub fn pow<'a>(x: Float<'a>, y: Float<'a>) -> Float<'a> {
    let a = x.abs();
    // The exponential magnifies the logarithm's error by as much as the range of exponents.
    let size = match x.width {
        Width::Single => exp(log(a.to(Width::Double)) * y.to(Width::Double)).to(Width::Single),
        Width::Double => {
            let (log, log_tail) = log_with_tail(a);
            let (product, tail) = y.exact_product(log);
            let is_in_range = product.abs().is_below(1000.0);
            exp_with_tail(product, (!is_in_range).select(0.0, y.mul_add(log_tail, tail)))
        }
    };
    let size = (a.equals(1.0) & y.equals(y)).select(1.0, size);
    let is_odd = is_whole(y) & !is_whole(y * 0.5);
    let signed = (is_odd & x.has_sign_bit()).select(-size, size);
    let has_no_value = x.is_below(0.0) & a.is_below(f64::INFINITY) & !is_whole(y);
    (x.equals(1.0) | y.equals(0.0)).select(1.0, has_no_value.select(f64::NAN, signed))
}

pub fn cbrt(x: Float<'_>) -> Float<'_> {
    let a = x.abs();
    let guess = exp(log(a) * (1.0 / 3.0));
    // One of Newton's steps doubles the bits that are right.
    let root = (a / (guess * guess) - guess).mul_add(1.0 / 3.0, guess);
    (a.is_above(0.0) & a.is_below(f64::INFINITY)).select(root.with_sign_of(x), x)
}

/// An infinity counts as whole.
fn is_whole(x: Float<'_>) -> Mask<'_> {
    let (a, whole) = (x.abs(), x.width.least_whole());
    a.is_above(whole) | (a + whole - whole).equals(a)
}
