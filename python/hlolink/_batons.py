"""Keeps a thread's baton where JAX keeps the token of hlolink's effect.

JAX waits for whatever is there before it runs a plain `jit` with the effect, in
`jax.effects_barrier`, and at exit. So one order holds for sealed computations and all others.
"""

from typing import Any

import jax
import numpy as np

from . import _jax_internals
from ._lowering import EFFECT


def at_hand() -> jax.Array | None:
    """The baton for this thread's next computation, or None if that has to `wait` for one."""
    token = _jax_internals.last_token(EFFECT)
    return _first() if token is None else getattr(token, "baton", None)


def wait() -> jax.Array:
    """Like `at_hand`. The token of a plain `jit` is no array, so its computation must end first."""
    baton = at_hand()
    if baton is not None:
        return baton
    try:
        _jax_internals.last_token(EFFECT).block_until_ready()
    except Exception:
        # That computation is over, and its error is raised once.
        _jax_internals.drop_token(EFFECT)
        raise
    return _first()


def pass_on(baton: jax.Array) -> Any:
    """Makes a computation's baton this thread's last token, and gives that token."""
    # A committed one would bind the next computation, and its results, to this one's device.
    baton = _jax_internals.uncommitted(baton)
    token = _jax_internals.set_token(EFFECT, baton)
    token.baton = baton
    return token


@_jax_internals.cache
def _first() -> jax.Array:
    return _jax_internals.uncommitted(jax.device_put(np.uint8(0), jax.local_devices()[0]))
