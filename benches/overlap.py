"""examples/heat/heat_overlapped.py beside the same solver with one blocking exchange a step.

usage: overlap.py [--alone]    With --alone, it prints only the seconds that a step computes for.
"""

import os
import sys

import harness
import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from harness import ROOT, WORLD, Loop, show
from jax import Array

sys.path.append(str(ROOT / "examples/heat"))
import heat_overlapped
from heat_in_jax import STRIDE, Step, neighbours, relax

ROWS, COLUMNS = 1024, 1024


def blocking(above: int, below: int) -> Step:
    def step(plate: Array, heat: Array) -> tuple[Array, Array]:
        top, bottom = hlolink.sendrecv([plate[-1:], plate[:1]], [below, above], [above, below])
        return relax(plate, top, bottom, heat)

    def steps(plate: Array, heat: Array) -> tuple[Array, Array]:
        plate = jax.lax.fori_loop(1, STRIDE, lambda _, plate: step(plate, heat)[0], plate, unroll=2)
        plate, change = step(plate, heat)
        return plate, hlolink.allreduce(change, "max")

    return hlolink.jit(steps, donate_argnums=0)


def solver(steps: Step) -> Loop:
    """A trip is `STRIDE` steps and an allreduce."""
    heat = jnp.asarray(np.random.default_rng(WORLD.rank).uniform(size=(ROWS, COLUMNS)))

    def loop(trips: int) -> Array:
        plate = jnp.zeros_like(heat)
        for _ in range(trips):
            plate, _ = steps(plate, heat)
        plate.block_until_ready()
        return plate

    return loop


def main() -> int:
    # Each rank gets a core, and gives way to the thread that stands in for the cable.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[WORLD.rank % len(cores)]])
    os.nice(19)
    harness.FEWEST_TRIPS, harness.PATIENCE_SECONDS = 4, 20
    if sys.argv[1:] == ["--alone"]:
        [trip_us] = harness.microseconds([solver(blocking(hlolink.NOBODY, hlolink.NOBODY))])
        show(f"{1e-6 * trip_us / STRIDE:.6f}")
        return 0
    plain, overlapped = solver(blocking(*neighbours())), solver(heat_overlapped.steps)
    wrong = harness.count_wrong([overlapped], 2, np.asarray(plain(2)))
    plain_us, ours_us = (trip / STRIDE for trip in harness.microseconds([plain, overlapped]))
    show("a step of", "blocking_us", "overlapped_us", "ratio", "n_wrong")
    show(f"heat {ROWS}x{COLUMNS}", plain_us, ours_us, plain_us / ours_us, wrong)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
