"""What is timed, beside what, and against which aim."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .case import Module, World
from .text import chain, of_body

ZEROED, UNINITIALIZED = "kernel.call @twice({})", "kernel.call @twice({}) {uninitialized}"
XLAS_OWN, COPY = "stablehlo.add {}, {}", "kernel.call @duplicate({}) {uninitialized}"
MOST_LAUNCH, LEAST_BANDWIDTH = 1.2, 0.85


@dataclass(frozen=True)
class Scale:
    # How many elements a long tensor has.
    elements: int
    # How many launches follow one another.
    launches: int
    samples: int
    # How many runs of a program are queued in a sample, so that Python's part is hidden.
    queued: int


# A long tensor is several times as large as an H100's cache.
FULL = Scale(elements=1 << 26, launches=200, samples=15, queued=10)
SMALL = Scale(elements=1 << 12, launches=6, samples=3, queued=2)


@dataclass(frozen=True)
class Contest:
    """Chains of one length, which take turns."""

    contenders: dict[str, Module]
    length: int
    samples: int
    queued: int
    # Words the seconds that one link of each chain takes.
    describe: Callable[[dict[str, float]], str]


def chained(op: str, elements: int, length: int, growth: int) -> Module:
    """Each link multiplies by `growth`. The values start small, so that 200 doublings fit."""
    start = 2.0**-120
    x, y = (np.broadcast_to(np.float32(one), elements) for one in [start, start * growth**length])
    return of_body(chain(op, length), [x], [y])


def judged(is_met: bool) -> str:
    return "met" if is_met else "missed"


def launch(op: str, scale: Scale, _: World) -> Contest:
    def describe(seconds: dict[str, float]) -> str:
        ratio = seconds["hlolink"] / seconds["xla"]
        return (
            f"{1e6 * seconds['hlolink']:.2f} us, which is {ratio:.2f} times XLA's own "
            f"{1e6 * seconds['xla']:.2f} us; aim of {MOST_LAUNCH} {judged(ratio <= MOST_LAUNCH)}"
        )

    ops = {"hlolink": op, "xla": XLAS_OWN}
    contenders = {name: chained(one, 256, scale.launches, 2) for name, one in ops.items()}
    return Contest(contenders, scale.launches, scale.samples, scale.queued, describe)


def bandwidth(op: str, scale: Scale, _: World) -> Contest:
    def describe(seconds: dict[str, float]) -> str:
        # Bytes read and written. Zeroing is not counted.
        rate = {name: 8 * scale.elements / time / 1e9 for name, time in seconds.items()}
        share = rate["hlolink"] / rate["copy"]
        return (
            f"{rate['hlolink']:.1f} GB/s on {4 * scale.elements} bytes, which is {share:.0%} of a "
            f"copy's {rate['copy']:.1f} (XLA's own: {rate['xla']:.1f}); "
            f"aim of {LEAST_BANDWIDTH:.0%} {judged(share >= LEAST_BANDWIDTH)}"
        )

    ops = {"hlolink": (op, 2), "xla": (XLAS_OWN, 2), "copy": (COPY, 1)}
    contenders = {
        name: chained(one, scale.elements, 10, growth) for name, (one, growth) in ops.items()
    }
    return Contest(contenders, 10, scale.samples, scale.queued, describe)


def allreduce(scale: Scale, world: World) -> Contest:
    """It is long, so that the line that logs its route does not count."""
    elements = scale.elements // 4

    def describe(seconds: dict[str, float]) -> str:
        return f"{1e3 * seconds['hlolink']:.2f} ms on {4 * elements} bytes"

    contenders = {"hlolink": chained("mpi.allreduce sum {}", elements, 4, world.size)}
    return Contest(contenders, 4, samples=5, queued=1, describe=describe)


Contests = dict[str, Callable[[World], Contest]]


def kernels(scale: Scale) -> Contests:
    return {
        "launch_zeroed": partial(launch, ZEROED, scale),
        "launch_uninitialized": partial(launch, UNINITIALIZED, scale),
        "bandwidth_zeroed": partial(bandwidth, ZEROED, scale),
        "bandwidth_uninitialized": partial(bandwidth, UNINITIALIZED, scale),
    }


def calls(scale: Scale) -> Contests:
    return {"allreduce_timed": partial(allreduce, scale)}
