"""Delays an operand, so that the call that takes it would be overtaken if nothing kept the order."""

import jax
import jax.numpy as jnp


@jax.jit
def late(x, trips):
    """Gives `x` some time after it has returned, which grows with `trips`."""
    start = jnp.full((100, 100), x.sum(), jnp.float32)
    busy = jax.lax.fori_loop(0, trips, lambda _, m: jnp.tanh(m @ m), start)
    return jnp.where(jnp.sin(busy[0, 0]) > 2, 0, x)
