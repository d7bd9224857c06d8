"""Each collective's transpose, written in other ops. A collective without one has no derivative.

A result that every rank has alike counts as one value, whose cotangent every rank has alike too.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from . import _cotangents, _runtime
from ._mpi import COTANGENT, Call, bind

# It takes the call and its results' cotangents, and gives its operands' cotangents.
Transpose: TypeAlias = Callable[..., list[Any]]

_rules: dict[str, Transpose] = {}


def transpose_of(op: str) -> Callable[[Transpose], Transpose]:
    """Declares that a collective is linear, with the decorated function as its transpose."""

    def register(rule: Transpose) -> Transpose:
        _rules[op] = rule
        return rule

    return register


def has_rule(call: Call) -> bool:
    return call.op in _rules


def expand(call: Call, *cotangents: Any) -> list[Any]:
    """Makes the calls that a transposed call stands for."""
    # A plan is for one op.
    call = call._replace(is_transposed=False, plan=None)
    if _is_compared(call):
        _cotangents.compare(call, cotangents)
    return _rules[call.op](call, *cotangents)


def is_local(call: Call) -> bool:
    """Whether a call moves nothing between ranks, as `varying` does."""
    return call.is_transposed and call.facts.replicates and not _is_compared(call)


def _is_compared(call: Call) -> bool:
    return call.facts.replicates and COTANGENT in call.derivative and _runtime.is_checking()


@transpose_of("allreduce")
def _identity(call: Call, *cotangents: Any) -> list[Any]:
    return list(cotangents)


@transpose_of("reduce")
def _from_the_root(call: Call, cotangent: Any) -> list[Any]:
    return bind(call._replace(op="bcast"), cotangent)


@transpose_of("scan")
def _sum_from_this_rank_on(call: Call, cotangent: Any) -> list[Any]:
    # The total less a prefix would lose the small terms.
    [every] = bind(call._replace(op="allgather"), cotangent[None])
    is_later = (jnp.arange(call.size) >= _rank(call)).reshape(-1, *[1] * cotangent.ndim)
    return [jnp.sum(every, 0, cotangent.dtype, where=is_later)]


@transpose_of("bcast")
def _only_on_the_root(call: Call, cotangent: Any) -> list[Any]:
    return [jnp.where(_rank(call) == call.root, cotangent, jnp.zeros_like(cotangent))]


@transpose_of("allgather")
def _own_block(call: Call, cotangent: Any) -> list[Any]:
    length = cotangent.shape[call.concat_axis] // call.size
    start = _rank(call) * length
    return [jax.lax.dynamic_slice_in_dim(cotangent, start, length, call.concat_axis)]


@transpose_of("gather")
def _scattered(call: Call, cotangent: Any) -> list[Any]:
    return bind(_with_axes_swapped(call, "scatter"), cotangent)


@transpose_of("scatter")
def _gathered(call: Call, cotangent: Any) -> list[Any]:
    return bind(_with_axes_swapped(call, "gather"), cotangent)


@transpose_of("reduce_scatter")
def _gathered_on_all(call: Call, cotangent: Any) -> list[Any]:
    return bind(_with_axes_swapped(call, "allgather"), cotangent)


@transpose_of("alltoall")
def _sent_back(call: Call, cotangent: Any) -> list[Any]:
    return bind(_with_axes_swapped(call, "alltoall"), cotangent)


def _with_axes_swapped(call: Call, op: str) -> Call:
    return call._replace(op=op, split_axis=call.concat_axis, concat_axis=call.split_axis)


def _rank(call: Call) -> jax.Array:
    return bind(call._replace(op="comm_rank", hints=None, derivative=""))[0]
