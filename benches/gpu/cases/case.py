"""What a case is, the data that it starts from, and how its results are judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Several chunks of staging. Up to 8 ranks divide each axis.
SHAPE = (8, 160_008)


class NotRun(Exception):
    """This machine cannot run the case. The message says why."""


class Wrong(Exception):
    """A result is not the expected one."""


@dataclass(frozen=True)
class World:
    """One rank's view of one run. Each run has its own data, so stale memory is never right."""

    rank: int
    size: int
    seed: int

    def later(self, runs: int) -> "World":
        return World(self.rank, self.size, self.seed + runs)

    @cached_property
    def xs(self) -> list[Array]:
        """Every rank's tensor. Small whole numbers make a sum exact in any order."""
        random = np.random.default_rng(self.seed)
        return [random.integers(1, 16, SHAPE, "i1").astype("f4") for _ in range(self.size)]

    @cached_property
    def awkward(self) -> list[Array]:
        """The same with NaNs, infinities and both zeros, each of which meets each other."""
        values = np.array([np.nan, -0.0, 0.0, np.inf, -np.inf, *range(-5, 6)], "f4")
        return [values[x.astype("i1") - 1] for x in self.xs]

    @property
    def x(self) -> Array:
        return self.xs[self.rank]

    @property
    def total(self) -> Array:
        return np.asarray(sum(self.xs))

    @property
    def root(self) -> int:
        return self.size - 1

    @property
    def after(self) -> Array:
        return np.array((self.rank + 1) % self.size, "i4")

    @property
    def before(self) -> Array:
        return np.array((self.rank - 1) % self.size, "i4")

    @property
    def received(self) -> Array:
        """The tensor of the rank before this one."""
        return self.xs[self.rank - 1]

    def share(self, whole: Array, axis: int = 0) -> Array:
        return np.split(whole, self.size, axis)[self.rank]

    def on_root(self, value: Array) -> Array:
        return value if self.rank == self.root else np.zeros_like(value)


@dataclass(frozen=True)
class Module:
    """A program in MLIR, which is the same on all ranks, with one rank's operands and results."""

    source: str
    inputs: Sequence[Array]
    expected: Sequence[Array]
    tolerance: float = 0
    # Later runs replay a command buffer, and use memory again.
    runs: int = 3


@dataclass(frozen=True)
class Traced:
    """A function that calls the Python package, with one rank's operands and results."""

    function: Callable[..., Any]
    inputs: Sequence[Array]
    expected: Sequence[Array]
    donated: tuple[int, ...] = ()


Modules = dict[str, Callable[[World], Module]]
Functions = dict[str, Callable[[World], Traced]]


def extreme(reduction: str, arrays: Sequence[Array]) -> Array:
    """hlolink's `min` or `max`: NaN propagates, and -0 is below +0."""
    stacked = np.stack(arrays).astype("f8")
    sign = 1.0 if reduction == "max" else -1.0
    most = np.max(sign * stacked, 0)
    has_upper_zero = np.any((stacked == 0) & ~np.signbit(sign * stacked), 0)
    most = np.where(most == 0, np.where(has_upper_zero, 0.0, -0.0), most)
    return np.asarray(sign * most, arrays[0].dtype)


def compare(results: Sequence[Any], expected: Sequence[Array], tolerance: float = 0) -> None:
    """Raises `Wrong` unless they are equal. Any NaN equals any other."""
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        got = np.asarray(result)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            types = f"{got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
            raise Wrong(f"result {index} is {types}")
        if got.tobytes() == wanted.tobytes():
            continue
        places = np.flatnonzero(~_is_right(got, wanted, tolerance))
        if len(places):
            first = places[0]
            raise Wrong(
                f"result {index} differs in {len(places)} of {got.size} elements; "
                f"element {first} is {got.flat[first]}, not {wanted.flat[first]}"
            )


def _is_right(got: Array, wanted: Array, tolerance: float) -> Array:
    if tolerance:
        return np.isclose(got, wanted, 0, tolerance)
    if got.dtype.kind in "biuc":
        return np.asarray(got == wanted)
    got, wanted = got.astype("f8"), wanted.astype("f8")
    is_same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    return np.asarray(is_same | (np.isnan(got) & np.isnan(wanted)))
