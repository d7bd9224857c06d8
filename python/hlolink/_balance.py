"""Divides ranks among axes, and a length among ranks, as evenly as can be."""

import math
import operator


def balanced_shape(ranks: int, axes: int) -> tuple[int, ...]:
    """The most even shape for a grid of so many ranks, with the longest axis first."""
    ranks, axes = operator.index(ranks), operator.index(axes)
    if ranks < 1 or axes < 1:
        raise ValueError(f"a grid needs a rank and an axis or more, not {ranks} and {axes}")
    low = [number for number in range(1, math.isqrt(ranks) + 1) if ranks % number == 0]
    divisors = sorted({*low, *(ranks // number for number in low)})
    shape = _smallest_factors(ranks, axes, divisors)
    assert shape is not None
    return shape


def balanced_counts(length: int, parts: int) -> tuple[int, ...]:
    """The lengths of parts that differ by one at most. The longer ones come first."""
    length, parts = operator.index(length), operator.index(parts)
    if length < 0 or parts < 1:
        raise ValueError(f"a length of {length} cannot be split into {parts} parts")
    each, left_over = divmod(length, parts)
    return (each + 1,) * left_over + (each,) * (parts - left_over)


def _smallest_factors(product: int, count: int, allowed: list[int]) -> tuple[int, ...] | None:
    """The first falling sequence of `count` allowed factors, in a dictionary's order, if any."""
    if product == 1:
        return (1,) * count
    for index, first in enumerate(allowed):
        if product % first == 0 and first**count >= product:
            rest = _smallest_factors(product // first, count - 1, allowed[: index + 1])
            if rest is not None:
                return (first, *rest)
    return None
