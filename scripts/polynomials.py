"""Fits the polynomials of the kernels' math functions, and prints them as Rust.

usage: python polynomials.py > ../passes/src/kernel/func/math/polynomials.rs
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import mpmath as mp

Real: TypeAlias = Any
mp.mp.dps = 80


class Fit(NamedTuple):
    name: str
    meaning: str
    function: Callable[[Real], Real]
    # How much an error in the polynomial counts in the result, relative to that result.
    weight: Callable[[Real], Real]
    start: float
    # For f32, and for f64.
    ends: tuple[float, float]


def odd_part(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """P, where function(x) = x + x z P(z) and z is the square of x."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(t: Real) -> Real:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


# The largest reduced arguments, with room for their rounding.
HALF_LN_2, LOG_SQUARE, QUARTER_PI_SQUARE = 0.348, 0.0295, 0.62

FITS = [
    Fit(
        "EXP",
        "`exp(r) = 1 + r + r² P(r)`",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        -HALF_LN_2,
        (HALF_LN_2, HALF_LN_2),
    ),
    Fit("SINH", "`sinh(x) = x + x³ P(x²)`", odd_part(mp.sinh), lambda z: z, 0, (1, 1)),
    Fit(
        "LOG",
        "`2 atanh(s) = 2 s + s³ P(s²)`",
        lambda z: 2 * odd_part(mp.atanh)(z),
        lambda z: z / 2,
        0,
        (LOG_SQUARE, LOG_SQUARE),
    ),
    Fit(
        "FINE_LOG",
        "`2 atanh(s) = 2 s + 2 s³ / 3 + s⁵ P(s²)`, with 11 more bits",
        lambda z: (2 * odd_part(mp.atanh)(z) - mp.mpf(2) / 3) / z,
        lambda z: 2**10 * z**2,
        0,
        (LOG_SQUARE, LOG_SQUARE),
    ),
    Fit(
        "SIN",
        "`sin(r) = r + r³ P(r²)`",
        odd_part(mp.sin),
        lambda z: z,
        0,
        (QUARTER_PI_SQUARE, QUARTER_PI_SQUARE),
    ),
    Fit(
        "COS",
        "`cos(r) = 1 + r² P(r²)`",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: 2 * z,
        0,
        (QUARTER_PI_SQUARE, QUARTER_PI_SQUARE),
    ),
    Fit("ATAN", "`atan(t) = t + t³ P(t²)`", odd_part(mp.atan), lambda z: z, 0, (1, 1)),
    Fit("ASIN", "`asin(s) = s + s³ P(s²)`", odd_part(mp.asin), lambda z: 2 * z, 0, (0.25, 0.25)),
    Fit(
        "ERF",
        "`erf(x) = x + x P(x²)`",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: 1,
        0,
        (1, 1),
    ),
    Fit(
        "LOG_ERFC",
        "`erf(x) = 1 - exp(P(x - 1))`",
        lambda u: mp.log(mp.erfc(1 + u)),
        # Where the error hardly counts, it must still be small.
        lambda u: max(mp.erfc(1 + u), mp.erfc(3) if u < 3 else 1e-12),
        0,
        (3, 5),
    ),
    Fit(
        "ERFC",
        "`erfc(x) = exp(-x²) P((x - 4) / (x + 4)) / (1 + 2 x)`",
        scaled_erfc,
        lambda t: 1,
        -1,
        (0.44, 0.75),
    ),
]


def coefficients(fit: Fit, end: float, bits: int) -> list[float]:
    """Those of the lowest degree whose error is under half an ulp, by least squares."""
    middle, radius, count = (fit.start + end) / 2, (end - fit.start) / 2, 64
    points = [middle + radius * mp.cospi((index + mp.mpf(0.5)) / count) for index in range(count)]
    wanted = mp.matrix([fit.weight(x) * fit.function(x) for x in points])
    for terms in itertools.count(2):
        powers = mp.matrix([[fit.weight(x) * x**k for k in range(terms)] for x in points])
        found = mp.lu_solve(powers, wanted)
        if mp.norm(powers * found - wanted, mp.inf) < 2.0 ** -(bits + 1):
            break
    return [float(one) for one in found]


def half_pi_in_parts() -> list[float]:
    parts, rest = [], mp.pi / 2
    for bits in [30, 30, 30, 53]:
        with mp.workprec(bits):
            parts.append(+rest)
        rest -= parts[-1]
    return [float(part) for part in parts]


def listed(numbers: list[float], indent: str) -> str:
    return "[\n" + "".join(f"{indent}    {number!r},\n" for number in numbers) + f"{indent}]"


def main() -> None:
    print("//! The math functions' polynomials. scripts/polynomials.py writes this file.\n")
    print("#![allow(clippy::approx_constant)]\n")
    print("use super::code::Polynomial;\n")
    print("/// Their sum is π / 2. All but the last have 30 bits.\n#[rustfmt::skip]")
    print(f"pub const HALF_PI_PARTS: [f64; 4] = {listed(half_pi_in_parts(), '')};")
    for fit in FITS:
        print(f"\n/// {fit.meaning}\n#[rustfmt::skip]")
        print(f"pub const {fit.name}: Polynomial = Polynomial {{")
        for field, end, bits in zip(["single", "double"], fit.ends, [24, 53], strict=True):
            print(f"    {field}: &{listed(coefficients(fit, end, bits), '    ')},")
        print("};")


if __name__ == "__main__":
    main()
