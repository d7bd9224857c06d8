"""Turns mpi4py's ops into hlolink's reductions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from mpi4py import MPI
from mpi4py.util import dtlib

from ._utils import unpack_hashable

_OPS = [(MPI.SUM, "sum"), (MPI.PROD, "prod"), (MPI.MIN, "min"), (MPI.MAX, "max")]
_OPS += [(MPI.BAND, "and"), (MPI.BOR, "or"), (MPI.BXOR, "xor")]
_LOGICAL_OPS = [(MPI.LAND, "and"), (MPI.LOR, "or"), (MPI.LXOR, "xor")]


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
    return reduce(x, _OnHost(_function_of(op)))


@dataclass(frozen=True)
class _OnHost:
    """A function of two JAX arrays that calls an op's function. Equal ones compile once."""

    function: Callable[[Any, Any, MPI.Datatype], None]

    def __call__(self, earlier: Array, later: Array) -> Array:
        # The function may count on the array's length, so it never sees a batch.
        like = jax.ShapeDtypeStruct(later.shape, later.dtype)
        return jax.pure_callback(self._combine, like, earlier, later, vmap_method="sequential")  # type: ignore[no-any-return]

    def _combine(self, earlier: Array, later: Array) -> Any:
        """MPI gives the function bytes, and has it write over its second argument."""
        first, second = np.array(earlier, order="C"), np.array(later, order="C")
        buffers = [MPI.memory(one.reshape(-1).view(np.uint8)) for one in (first, second)]
        self.function(buffers[0], buffers[1], dtlib.from_numpy_dtype(second.dtype))
        return second


def _function_of(op: MPI.Op) -> Callable[[Any, Any, MPI.Datatype], None]:
    """The Python function itself, if the op has one, since a call may run after `op.Free()`."""
    try:
        _create, (function, _commutes), *_ = op.__reduce__()  # type: ignore[str-unpack]
    except (TypeError, ValueError):
        # It was made in C, or by an mpi4py before 4.0.
        return lambda first, second, datatype: op.Reduce_local(
            [first, datatype], [second, datatype]
        )
    return function  # type: ignore[no-any-return]
