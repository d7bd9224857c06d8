"""heat_in_jax.py's solver, with its halos on their way while it computes the interior.

usage: mpirun -n RANKS python heat_overlapped.py
"""

import hlolink
import jax
import jax.numpy as jnp
from heat_in_jax import STRIDE, neighbours, relax, run
from jax import Array


def step(plate: Array, heat: Array) -> Array:
    """A rank needs at least two rows."""
    above, below = neighbours()
    first, last = plate[:1], plate[-1:]
    receives = hlolink.irecv(first, above), hlolink.irecv(last, below)
    sends = hlolink.isend(first, above), hlolink.isend(last, below)
    # `once_started` and `after` keep XLA from computing the interior earlier or later than here.
    # Its first and last rows lack their halos, and are computed again below.
    nothing = jnp.zeros_like(first)
    interior, _ = relax(hlolink.once_started(sends, plate), nothing, nothing, heat)
    top = hlolink.wait(receives[0], after=interior)
    bottom = hlolink.wait(receives[1])
    for request in sends:
        hlolink.wait(request)
    new_first, _ = relax(first, top, plate[1:2], heat[:1])
    new_last, _ = relax(last, plate[-2:-1], bottom, heat[-1:])
    # XLA makes one update in place, but may copy the plate for two.
    return interior.at[jnp.array([0, -1])].set(jnp.concatenate([new_first, new_last]))


@hlolink.jit(donate_argnums=0)
def steps(plate: Array, heat: Array) -> tuple[Array, Array]:
    """`STRIDE` steps, and the last one's largest change."""
    # With two steps a trip, XLA goes back and forth between two buffers and copies neither.
    plate = jax.lax.fori_loop(1, STRIDE, lambda _, plate: step(plate, heat), plate, unroll=2)
    new = step(plate, heat)
    return new, hlolink.allreduce(jnp.abs(new - plate).max(), "max")


if __name__ == "__main__":
    run(steps, steps_a_call=STRIDE)
