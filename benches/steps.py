"""Calls made one by one from Python, on two ranks, beside a jitted step of mpi4jax's."""

import sys
from collections.abc import Callable

import harness
import hlolink
import hlolink.compat.mpi4jax as compat
import jax
import mpi4jax
import numpy as np
from harness import WORLD, Floats, Loop, show
from jax import Array
from mpi4py import MPI

Step = Callable[[Array], Array]
CHECKED_TRIPS = 3


def from_python(step: Step, data: Floats) -> Loop:
    """Each call takes the last one's result."""
    first: Array = jax.device_put(data)

    def loop(trips: int) -> Array:
        x = first
        for _ in range(trips):
            x = step(x)
        x.block_until_ready()
        return x

    return loop


def step_with(allreduce: Step) -> Step:
    return lambda x: allreduce(x) / WORLD.size + 1


def compare(theirs: Step, ours: dict[str, Step], data: Floats, expected: Floats) -> int:
    """Shows a row for each of ours, and gives the number of wrong elements."""
    peer, *loops = [from_python(step, data) for step in [theirs, *ours.values()]]
    wrong = [harness.count_wrong([peer, loop], CHECKED_TRIPS, expected) for loop in loops]
    peer_us, *times = harness.microseconds([peer, *loops])
    for name, time, count in zip(ours, times, wrong, strict=True):
        show(name, data.nbytes, peer_us, time, peer_us / time, count)
    return sum(wrong)


def their_sum(x: Array) -> Array:
    total: Array = mpi4jax.allreduce(x, MPI.SUM)
    return total


def main() -> int:
    data = np.full(2, 2 * WORLD.rank, np.float32)
    total = np.full(2, WORLD.size * (WORLD.size - 1), np.float32)
    show("call", "bytes", "mpi4jax_us", "ours_us", "ratio", "n_wrong")
    step = step_with(hlolink.allreduce)
    wrong = compare(
        jax.jit(step_with(their_sum)),
        {"hlolink.jit": hlolink.jit(step), "jax.jit": jax.jit(step)},
        data,
        np.full_like(data, WORLD.size - 1 + CHECKED_TRIPS),
    )
    # The sums grow to infinity in the timed runs, which takes no longer to add.
    wrong += compare(
        jax.jit(their_sum),
        {"eager": hlolink.allreduce, "eager compat": lambda x: compat.allreduce(x, MPI.SUM)},
        data,
        total * WORLD.size ** (CHECKED_TRIPS - 1),
    )
    return wrong


if __name__ == "__main__":
    sys.exit(int(main() > 0))
