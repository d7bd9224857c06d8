"""Turns MPI's peers into hlolink's. -1 is ANY_SOURCE in Open MPI, and PROC_NULL in MPICH."""

import ctypes
import operator
from typing import Any

import jax
import jax.numpy as jnp
from mpi4py import MPI

from .. import _runtime
from .._lowering import site
from .._mpi import NOBODY
from ..kernels import Kernel
from ..kernels._call import Implementation, Lowered, Native, Request
from ..kernels._numba import Entry, fail

SYMBOL = "hlolink.check_mpi_peer"


def peer(number: Any) -> Any:
    """A rank or `NOBODY`. It is traced if the number is."""
    if isinstance(number, jax.core.Tracer):
        return _traced(number)
    number = operator.index(number)
    if number == MPI.PROC_NULL:
        return NOBODY
    if number < 0:
        raise ValueError(f"a peer must be a rank or MPI.PROC_NULL, not {number}")
    return number


def source(number: Any) -> Any:
    """Like `peer`, or None for any source."""
    if not isinstance(number, jax.core.Tracer) and operator.index(number) == MPI.ANY_SOURCE:
        return None
    return peer(number)


def _traced(number: Any) -> Any:
    if number.shape or not jnp.issubdtype(number.dtype, jnp.integer):
        raise TypeError(f"a peer must be one integer, not {jax.typeof(number)}")
    if jnp.issubdtype(number.dtype, jnp.unsignedinteger):
        return number
    is_null = number == MPI.PROC_NULL
    refuse = Kernel(_Refusal(site()), out=(), side_effect=True)
    jax.lax.cond(is_null | (number >= 0), lambda: (), refuse)
    return jnp.where(is_null, NOBODY, number)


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
        "a traced peer must be a rank or MPI.PROC_NULL; "
        "to receive from any source, pass MPI.ANY_SOURCE as a Python integer",
    )


_entry = Entry(_refuse)
_runtime.call("hlolink_register_kernel", SYMBOL.encode(), ctypes.cast(_entry, ctypes.c_void_p))
