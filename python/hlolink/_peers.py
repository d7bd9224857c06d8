"""Narrows a traced peer to the runtime's `int32`, and refuses one that does not fit."""

import ctypes
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import _runtime
from .kernels import Kernel
from .kernels._call import Implementation, Lowered, Native, Request
from .kernels._numba import Entry, fail

SYMBOL = "hlolink.check_peer"


def narrowed(peer: Any, site: str) -> Any:
    """The peer as an `int32`. The program fails here if that would change its value."""
    if peer.dtype == np.int32:
        return peer
    narrow = peer.astype(np.int32)
    fits = narrow.astype(peer.dtype) == peer
    if jnp.issubdtype(peer.dtype, jnp.unsignedinteger):
        fits &= narrow >= 0
    refuse = Kernel(_Refusal(site), out=(), side_effect=True)
    if isinstance(fits, jax.core.Tracer):
        jax.lax.cond(fits, lambda: (), refuse)
    elif not fits:
        # A `cond` would be compiled for all the devices that the peer is on.
        refuse()
    return narrow


class _Refusal(Implementation):
    """A kernel that always fails, in the name of the call that has the peer."""

    serves_both = True

    def __init__(self, site: str) -> None:
        self.site = site

    def lower(self, request: Request) -> Lowered:
        return Native(SYMBOL).lower(request._replace(site=self.site))


def _refuse(call: int) -> int:
    return fail(
        call,
        "a peer does not fit in int32, so it is neither a rank nor hlolink.NOBODY; "
        "an unsigned peer cannot be -1",
    )


# At import, since a saved export may call it.
_entry = Entry(_refuse)
_runtime.call("hlolink_register_kernel", SYMBOL.encode(), ctypes.cast(_entry, ctypes.c_void_p))
