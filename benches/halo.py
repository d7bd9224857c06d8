"""A halo exchange in an XLA loop: six fields, with an edge of 2 KiB for each of two neighbours.

The ranks form a ring. mpi4jax makes twelve calls, and hlolink makes twelve or one.

`--own-core` gives each rank a core to itself, as real hosts have. Without it, the idle threads of
one rank's XLA spin on the other's core.
"""

import os
import sys
from collections.abc import Callable

import harness
import hlolink
import jax
import mpi4jax
import numpy as np
from harness import WORLD, Loop, show

FIELDS, EDGE = 6, 512
UP, DOWN = (WORLD.rank + 1) % WORLD.size, (WORLD.rank - 1) % WORLD.size
DESTINATIONS, SOURCES = [UP, DOWN] * FIELDS, [DOWN, UP] * FIELDS
TRIPS = 3

Edges = list[jax.Array]


def with_mpi4jax(edges: Edges) -> Edges:
    messages = zip(edges, DESTINATIONS, SOURCES, strict=True)
    return [mpi4jax.sendrecv(edge, edge, source, dest) for edge, dest, source in messages]


def as_single_calls(edges: Edges) -> Edges:
    return list(map(hlolink.sendrecv, edges, DESTINATIONS, SOURCES))


def as_one_call(edges: Edges) -> Edges:
    received: Edges = hlolink.sendrecv(edges, DESTINATIONS, SOURCES)
    return received


def edge_of(rank: int, index: int) -> harness.Floats:
    return np.arange(EDGE, dtype=np.float32) + np.float32(1000 * (rank + WORLD.size * index))


def loop_of(exchange: Callable[[Edges], Edges]) -> Loop:
    """Each trip sends on what the one before received."""
    first = [jax.device_put(edge_of(WORLD.rank, index)) for index in range(2 * FIELDS)]
    run = jax.jit(lambda trips, edges: jax.lax.fori_loop(0, trips, lambda _, x: exchange(x), edges))
    return lambda trips: jax.block_until_ready(run(trips, first))


def main() -> int:
    if "--own-core" in sys.argv:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[WORLD.rank]])
    origins = [(WORLD.rank - TRIPS) % WORLD.size, (WORLD.rank + TRIPS) % WORLD.size] * FIELDS
    expected = np.stack([edge_of(origin, index) for index, origin in enumerate(origins)])
    loops = [loop_of(exchange) for exchange in [with_mpi4jax, as_single_calls, as_one_call]]
    wrong = harness.count_wrong(loops, TRIPS, expected)
    peer_us, *ours = harness.microseconds(loops)
    show("halo as", "ranks", "mpi4jax_us", "ours_us", "vs_mpi4jax", "n_wrong")
    for name, ours_us in zip(["twelve calls", "one call"], ours, strict=True):
        show(name, WORLD.size, peer_us, ours_us, peer_us / ours_us, wrong)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
