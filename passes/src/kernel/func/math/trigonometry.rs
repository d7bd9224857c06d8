//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use super::code::{Bits, Float, Mask, Operand, Width};
use super::exp::Whole;
use super::polynomials::{ASIN, ATAN, COS, HALF_PI_PARTS, SIN};

/// What [`FRAC_PI_2`] lacks.
const HALF_PI_TAIL: f64 = 6.123233995736766e-17;
/// Below this, the quarter turns in an angle times each short part of π / 2 are exact.
const LARGEST_ANGLE: f64 = (1 << 22) as f64;

pub fn sin(x: Float<'_>) -> Float<'_> {
    let Angle { quarters, sin, cos } = Angle::of(x.abs());
    let size = quarters.has(1).select(cos, sin);
    negated(size, quarters.has(2) ^ x.has_sign_bit()).or_c_library(is_large(x), "sin", x)
}

pub fn cos(x: Float<'_>) -> Float<'_> {
    let Angle { quarters, sin, cos } = Angle::of(x.abs());
    let size = quarters.has(1).select(sin, cos);
    negated(size, (quarters + 1).has(2)).or_c_library(is_large(x), "cos", x)
}

pub fn tan(x: Float<'_>) -> Float<'_> {
    let Angle { quarters, sin, cos } = Angle::of(x.abs());
    let is_odd = quarters.has(1);
    let size = is_odd.select(cos, sin) / is_odd.select(sin, cos);
    negated(size, is_odd ^ x.has_sign_bit()).or_c_library(is_large(x), "tan", x)
}

pub fn atan(x: Float<'_>) -> Float<'_> {
    let a = x.abs();
    let is_steep = a.is_above(1.0);
    let angle = atan_to_one(is_steep.select(1.0 / a, a));
    is_steep.select(quarter_turns_minus(1.0, angle), angle).with_sign_of(x)
}

pub fn atan2<'a>(y: Float<'a>, x: Float<'a>) -> Float<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.is_above(run);
    let slope = is_steep.select(run, rise) / is_steep.select(rise, run);
    // Two zeros, or two infinities, have no quotient.
    let slope = rise.equals(run).select(rise.equals(0.0).select(0.0, 1.0.beside(x)), slope);
    let angle = atan_to_one(slope);
    let is_left = x.has_sign_bit();
    let steep = quarter_turns_minus(1.0, negated(angle, is_left));
    let flat = is_left.select(quarter_turns_minus(2.0, angle), angle);
    is_steep.select(steep, flat).with_sign_of(y)
}

pub fn asin(x: Float<'_>) -> Float<'_> {
    let (is_near_one, angle) = reduced_asin(x.abs());
    is_near_one.select(quarter_turns_minus(1.0, angle * 2.0), angle).with_sign_of(x)
}

pub fn acos(x: Float<'_>) -> Float<'_> {
    let (is_near_one, angle) = reduced_asin(x.abs());
    let near_one = x.is_below(0.0).select(quarter_turns_minus(2.0, angle * 2.0), angle * 2.0);
    is_near_one.select(near_one, quarter_turns_minus(1.0, angle.with_sign_of(x)))
}

/// An angle as whole quarter turns, and the sine and cosine of the rest.
struct Angle<'a> {
    quarters: Bits<'a>,
    sin: Float<'a>,
    cos: Float<'a>,
}

impl<'a> Angle<'a> {
    fn of(a: Float<'a>) -> Self {
        let wide = a.to(Width::Double);
        let Whole { value: n, bits: quarters } = Whole::nearest(wide, FRAC_2_PI, 0);
        let [first, second, third, fourth] = HALF_PI_PARTS;
        let rest = n.mul_add(-first, wide);
        let r = match a.width {
            Width::Single => n.mul_add(-(second + third), rest).to(Width::Single),
            Width::Double => {
                let (rest, lost_first) = rest.exact_sum(n * -second);
                let (rest, lost_second) = rest.exact_sum(n * -third);
                rest + n.mul_add(-fourth, lost_first + lost_second)
            }
        };
        let square = r * r;
        Self {
            quarters,
            sin: (r * square).mul_add(square.polynomial(&SIN), r),
            cos: square.mul_add(square.polynomial(&COS), 1.0),
        }
    }
}

fn is_large(x: Float<'_>) -> Mask<'_> {
    x.abs().is_above(LARGEST_ANGLE)
}

fn negated<'a>(x: Float<'a>, mask: Mask<'a>) -> Float<'a> {
    mask.select(-x, x)
}

fn quarter_turns_minus(quarters: f64, angle: Float<'_>) -> Float<'_> {
    let (quarter, tail) = angle.width.round(FRAC_PI_2, HALF_PI_TAIL);
    quarters * quarter - (angle - quarters * tail)
}

/// Takes a slope from 0 to 1.
fn atan_to_one(slope: Float<'_>) -> Float<'_> {
    let square = slope * slope;
    (slope * square).mul_add(square.polynomial(&ATAN), slope)
}

/// Whether `a` is above 1/2. If so it gives `acos(a) / 2`, and else `asin(a)`.
fn reduced_asin(a: Float<'_>) -> (Mask<'_>, Float<'_>) {
    let is_near_one = a.is_above(0.5);
    let square = is_near_one.select((1.0 - a) * 0.5, a * a);
    let s = is_near_one.select(square.sqrt(), a);
    (is_near_one, (s * square).mul_add(square.polynomial(&ASIN), s))
}
