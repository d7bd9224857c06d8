"""Turns mpi4py's ops into hlolink's reductions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from mpi4py import MPI

from ._utils import unpack_hashable

Function: TypeAlias = Callable[[Any, Any, MPI.Datatype], None]

_OPS = [(MPI.SUM, "sum"), (MPI.PROD, "prod"), (MPI.MIN, "min"), (MPI.MAX, "max")]
_OPS += [(MPI.BAND, "and"), (MPI.BOR, "or"), (MPI.BXOR, "xor")]
_LOGICAL_OPS = [(MPI.LAND, "and"), (MPI.LOR, "or"), (MPI.LXOR, "xor")]
# A user's function may compare its datatype with these.
_DATATYPES = {
    "bool": MPI.BOOL,
    **{f"int{bits}": getattr(MPI, f"INT{bits}_T") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": getattr(MPI, f"UINT{bits}_T") for bits in (8, 16, 32, 64)},
    "float32": MPI.FLOAT,
    "float64": MPI.DOUBLE,
    "complex64": MPI.COMPLEX,
    "complex128": MPI.DOUBLE_COMPLEX,
}


def reduced(reduce: Callable[[Array, Any], Array], x: Array, op: MPI.Op) -> Array:
    """Calls one of hlolink's reductions with what stands for `op` there."""
    op = unpack_hashable(op)
    if not isinstance(op, MPI.Op):
        raise TypeError(f"op must be one of mpi4py's, such as MPI.SUM, not {op!r}")
    for known, name in _OPS:
        if op == known:
            return reduce(x, name)
    for known, name in _LOGICAL_OPS:
        if op == known:
            return jnp.asarray(reduce(x != 0, name), x.dtype)
    if op == MPI.OP_NULL:
        raise ValueError("op has been freed, or is MPI.OP_NULL")
    if op.is_predefined:
        raise ValueError(
            "op must be MPI's SUM, PROD, MIN, MAX, a bitwise or logical AND, OR or XOR, "
            "or one from MPI.Op.Create"
        )
    if x.dtype.name not in _DATATYPES:
        raise TypeError(f"MPI has no datatype for {x.dtype}, which a user-defined op needs")
    return reduce(x, functools.partial(_on_host, _Callback(_function_of(op))))


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def _on_host(callback: "_Callback", earlier: Array, later: Array) -> Array:
    # The function may count on the array's length, so it never sees a batch.
    like = jax.ShapeDtypeStruct(later.shape, later.dtype)
    return jax.pure_callback(callback, like, earlier, later, vmap_method="sequential")  # type: ignore[no-any-return]


@_on_host.defjvp
def _refuse_derivative(*_: Any) -> Any:
    raise TypeError(
        "an MPI.Op has no derivative; give hlolink.allreduce a JAX function in its place"
    )


@dataclass(frozen=True)
class _Callback:
    """Gives an op's function bytes, as MPI does. JAX compiles once for callbacks that are equal."""

    function: Function

    def __call__(self, earlier: Array, later: Array) -> Any:
        first, second = np.array(earlier, order="C"), np.array(later, order="C")
        buffers = [MPI.memory(one.reshape(-1).view(np.uint8)) for one in (first, second)]
        # It writes over its second argument.
        self.function(buffers[0], buffers[1], _DATATYPES[second.dtype.name])
        return second


@dataclass(frozen=True)
class _ThroughMpi:
    """The function of an op that was made in C, or by an mpi4py before 4.0."""

    reduce_local: Callable[[Any, Any], None]

    def __call__(self, first: Any, second: Any, datatype: MPI.Datatype) -> None:
        self.reduce_local([first, datatype], [second, datatype])


def _function_of(op: Any) -> Function:
    """The Python function itself, if the op has one, since a call may run after `op.Free()`."""
    try:
        _create, (function, _commutes), *_ = op.__reduce__()
    except (TypeError, ValueError):
        return _ThroughMpi(op.Reduce_local)
    return function  # type: ignore[no-any-return]
