"""heat_in_jax.py's solver, with its halos on their way while it computes the interior.

usage: mpirun -n RANKS python heat_overlapped.py
"""

from typing import Any

import hlolink
import jax
import jax.numpy as jnp
from heat_in_jax import STRIDE, neighbours, relax, run
from jax import Array


def start_halos(plate: Array) -> Any:
    above, below = neighbours()
    row = plate[:1]
    receives = hlolink.irecv(row, above), hlolink.irecv(row, below)
    sends = hlolink.isend(plate[:1], above), hlolink.isend(plate[-1:], below)
    return receives, sends


def finish_step(plate: Array, heat: Array, halos: Any) -> Array:
    """All rows but the first and the last need no halo, and those two are computed again."""
    receives, sends = halos
    nothing = jnp.zeros_like(plate[:1])
    new, _ = relax(plate, nothing, nothing, heat)
    # Without `after`, XLA would be free to wait first and to compute afterwards.
    top, bottom = (hlolink.wait(request, after=new) for request in receives)
    for request in sends:
        hlolink.wait(request)
    first, _ = relax(plate[:1], top, plate[1:2], heat[:1])
    last, _ = relax(plate[-1:], plate[-2:-1], bottom, heat[-1:])
    return new.at[:1].set(first).at[-1:].set(last)


@hlolink.jit(donate_argnums=0)
def steps(plate: Array, heat: Array) -> tuple[Array, Array]:
    """`STRIDE` steps, and the last one's largest change. A rank needs at least two rows."""

    def step(_: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
        plate, halos = state
        new = finish_step(plate, heat, halos)
        return new, start_halos(new)

    plate, halos = jax.lax.fori_loop(1, STRIDE, step, (plate, start_halos(plate)))
    new = finish_step(plate, heat, halos)
    return new, hlolink.allreduce(jnp.abs(new - plate).max(), "max")


if __name__ == "__main__":
    run(steps, steps_a_call=STRIDE)
