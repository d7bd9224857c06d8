"""Each collective's transpose, written in other ops. A collective without one has no derivative.

A result that every rank has alike counts as one value, whose cotangent every rank has alike too.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from . import _cotangents, _runtime
from ._mpi import COTANGENT, Call, Operands, bind, own_rank

# It takes the call, its results' cotangents, and its root if that is an operand. It gives its
# operands' cotangents.
Transpose: TypeAlias = Callable[[Call, list[Any], list[Any]], list[Any]]

_rules: dict[str, Transpose] = {}


def transpose_of(op: str) -> Callable[[Transpose], Transpose]:
    """Declares that a collective is linear, with the decorated function as its transpose."""

    def register(rule: Transpose) -> Transpose:
        _rules[op] = rule
        return rule

    return register


def has_rule(call: Call) -> bool:
    return call.op in _rules


def expand(call: Call, *operands: Any) -> list[Any]:
    """Makes the calls that a transposed call stands for."""
    cotangents, root, _ = Operands.of(call, operands)
    # A plan is for one op.
    call = call._replace(is_transposed=False, plan=None)
    if _is_compared(call):
        _cotangents.compare(call, cotangents)
    return _rules[call.op](call, cotangents, root)


def is_local(call: Call) -> bool:
    """Whether a call moves nothing between ranks, as `varying` does."""
    return call.is_transposed and call.facts.replicates and not _is_compared(call)


def _is_compared(call: Call) -> bool:
    return call.facts.replicates and COTANGENT in call.derivative and _runtime.is_checking()


@transpose_of("allreduce")
def _identity(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    return cotangents


@transpose_of("reduce")
def _from_the_root(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    return bind(call._replace(op="bcast"), *cotangents, *root)


@transpose_of("scan")
def _sum_from_this_rank_on(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    # The total less a prefix would lose the small terms.
    stacks = bind(call._replace(op="allgather"), *(cotangent[None] for cotangent in cotangents))
    is_later = jnp.arange(call.size) >= own_rank(call)
    return [jnp.sum(one, 0, one.dtype, where=_along(is_later, 0, one)) for one in stacks]


@transpose_of("bcast")
def _only_on_the_root(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    is_root = own_rank(call) == (root[0] if root else call.root)
    return [jnp.where(is_root, cotangent, jnp.zeros_like(cotangent)) for cotangent in cotangents]


@transpose_of("allgather")
def _own_block(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    rank, axis = own_rank(call), call.concat_axis

    def even(cotangent: Any) -> Any:
        length = cotangent.shape[axis] // call.size
        return jax.lax.dynamic_slice_in_dim(cotangent, rank * length, length, axis)

    def uneven(cotangent: Any, block: Any) -> Any:
        counts = np.array(call.concat_counts)
        start, count = jnp.asarray(counts.cumsum() - counts)[rank], jnp.asarray(counts)[rank]
        # A block that is padded may reach past the end.
        length = block.shape[axis]
        room = [(0, length if one == axis else 0) for one in range(cotangent.ndim)]
        own = jax.lax.dynamic_slice_in_dim(jnp.pad(cotangent, room), start, length, axis)
        return jnp.where(_along(jnp.arange(length) < count, axis, own), own, jnp.zeros_like(own))

    if call.concat_counts:
        return list(map(uneven, cotangents, call.received))
    return list(map(even, cotangents))


@transpose_of("gather")
def _scattered(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    return bind(_with_axes_swapped(call, "scatter"), *cotangents, *root)


@transpose_of("scatter")
def _gathered(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    return bind(_with_axes_swapped(call, "gather"), *cotangents, *root)


@transpose_of("reduce_scatter")
def _gathered_on_all(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    return bind(_with_axes_swapped(call, "allgather"), *cotangents)


@transpose_of("alltoall")
def _sent_back(call: Call, cotangents: list[Any], root: list[Any]) -> list[Any]:
    return bind(_with_axes_swapped(call, "alltoall"), *cotangents)


def _with_axes_swapped(call: Call, op: str) -> Call:
    return call._replace(
        op=op,
        split_axis=call.concat_axis,
        concat_axis=call.split_axis,
        split_counts=call.concat_counts,
        concat_counts=call.split_counts,
    )


def _along(flags: Any, axis: int, array: Any) -> Any:
    """A list, shaped to broadcast along one axis of an array."""
    return jnp.expand_dims(flags, [one for one in range(array.ndim) if one != axis])
