"""examples/heat/heat_in_jax.py on a larger plate, beside the same solver written for mpi4jax."""

import sys

import harness
import jax
import jax.numpy as jnp
import mpi4jax
import numpy as np
from harness import ROOT, WORLD, Loop, show
from jax import Array
from mpi4py import MPI

sys.path.append(str(ROOT / "examples/heat"))
import heat_in_jax

SIDE, CHECKED_STEPS = 256, 200


def shifted(row: Array, dest: int, source: int) -> Array:
    """Sends a row and receives one, which is zeros if it comes from past the edge."""
    has_dest, has_source = 0 <= dest < WORLD.size, 0 <= source < WORLD.size
    received: Array = jnp.zeros_like(row)
    if has_dest and has_source:
        received = mpi4jax.sendrecv(row, received, source=source, dest=dest)
    elif has_dest:
        mpi4jax.send(row, dest)
    elif has_source:
        received = mpi4jax.recv(received, source)
    return received


@jax.jit(donate_argnums=0)
def their_step(plate: Array, heat: Array) -> tuple[Array, Array]:
    above, below = WORLD.rank - 1, WORLD.rank + 1
    top = shifted(plate[-1:], dest=below, source=above)
    bottom = shifted(plate[:1], dest=above, source=below)
    new, change = heat_in_jax.relax(plate, top, bottom, heat)
    return new, mpi4jax.allreduce(change, MPI.MAX)


def solver(step: heat_in_jax.Step, stride: int) -> Loop:
    """Every cell is heated, so that each halo matters from the first step on."""
    whole = np.random.default_rng(0).uniform(size=(SIDE, SIDE))
    heat = jnp.asarray(np.split(whole, WORLD.size)[WORLD.rank])

    def loop(trips: int) -> Array:
        plate, steps = heat_in_jax.solve(step, heat, trips, stride)
        if steps < trips:
            sys.exit(f"the plate settled after {steps} of {trips} steps")
        plate.block_until_ready()
        return plate

    return loop


def compare(stride: int) -> int:
    """Python reads the change after each `stride` steps. Gives the number of wrong cells."""
    theirs, ours = solver(their_step, stride), solver(heat_in_jax.step, stride)
    wrong = harness.count_wrong([ours], CHECKED_STEPS, np.asarray(theirs(CHECKED_STEPS)))
    peer_us, our_us = harness.microseconds([theirs, ours])
    show(f"heat {SIDE}x{SIDE}", stride, peer_us, our_us, peer_us / our_us, wrong)
    return wrong


if __name__ == "__main__":
    show("a step of", "read_every", "mpi4jax_us", "ours_us", "ratio", "n_wrong")
    sys.exit(int(compare(heat_in_jax.STRIDE) + compare(1) > 0))
