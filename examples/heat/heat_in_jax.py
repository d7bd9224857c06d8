"""heat.py's solver as a JAX program, whose steps are called from Python.

usage: mpirun -n RANKS python heat_in_jax.py
"""

from collections.abc import Callable

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from heat import TOLERANCE, heaters, solve_with_numpy
from jax import Array

jax.config.update("jax_enable_x64", True)

# Python waits for a step when it reads the change, so it reads only that of every so many.
STRIDE = 10

# From this rank's rows and their heat: the new rows, and the largest change on any rank.
Step = Callable[[Array, Array], tuple[Array, Array]]


def relax(plate: Array, top: Array, bottom: Array, heat: Array) -> tuple[Array, Array]:
    """One Jacobi step of the rows between `top` and `bottom`, and their largest change."""
    padded = jnp.pad(jnp.concatenate([top, plate, bottom]), [(0, 0), (1, 1)])
    around = (padded[:-2, 1:-1] + padded[2:, 1:-1]) + (padded[1:-1, :-2] + padded[1:-1, 2:])
    new = 0.25 * around + heat
    return new, jnp.abs(new - plate).max()


def neighbours() -> tuple[int, int]:
    """The ranks above and below. Past the first and the last there is nobody, which gives zeros."""
    rank = hlolink.rank()
    above = rank - 1 if rank > 0 else hlolink.NOBODY
    below = rank + 1 if rank + 1 < hlolink.size() else hlolink.NOBODY
    return above, below


@hlolink.jit(donate_argnums=0)
def step(plate: Array, heat: Array) -> tuple[Array, Array]:
    above, below = neighbours()
    top = hlolink.sendrecv(plate[-1:], dest=below, source=above)
    bottom = hlolink.sendrecv(plate[:1], dest=above, source=below)
    new, change = relax(plate, top, bottom, heat)
    return new, hlolink.allreduce(change, "max")


def solve(step: Step, heat: Array, most_steps: int, stride: int = STRIDE) -> tuple[Array, int]:
    """This rank's rows once the plate has settled, and the number of steps."""
    plate = jnp.zeros_like(heat)
    for steps in range(1, most_steps + 1):
        plate, change = step(plate, heat)
        if steps % stride == 0 and float(change) <= TOLERANCE:
            return plate, steps
    return plate, most_steps


def run(step: Step, steps_a_call: int = 1) -> None:
    share = np.split(heaters(), hlolink.size())[hlolink.rank()]
    rows, calls = solve(step, jnp.asarray(share), 100_000, STRIDE // steps_a_call)
    steps = calls * steps_a_call
    plate = np.asarray(hlolink.gather(rows))
    if hlolink.rank() == 0:
        error = np.abs(plate - solve_with_numpy(heaters())[0]).max()
        print(f"{steps} steps; hottest cell {plate.max():.3f}; most difference {error:.1e}")


if __name__ == "__main__":
    run(step)
