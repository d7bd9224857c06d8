"""The derivatives of the reductions `max`, `min` and `prod`, as sums of weighted tangents."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ._mpi import PRIMAL, TANGENT, Call, bind, own_rank


def weights(call: Call, values: Sequence[Any], totals: Sequence[Any] | None) -> list[Any]:
    """The derivative of the reduction over all ranks, which may be given, by this rank's values."""
    call = call.marked(PRIMAL)
    if call.reduction == "prod":
        # The total over this rank's value would be wrong where that is zero.
        is_other = jnp.arange(call.size) != own_rank(call)
        return [_product(stack, is_other) for stack in _stacked(call, values)]
    if totals is None:
        extreme = call.sibling("allreduce", reduction=call.reduction)
        totals = bind(extreme, *map(lax.stop_gradient, values))
    # Ranks that tie share the derivative equally, as elements do in `jnp.max`.
    hits = [value == total for value, total in zip(values, totals, strict=True)]
    ties = bind(call.sibling("allreduce"), *(hit.astype(jnp.int32) for hit in hits))
    return [_share(*parts) for parts in zip(hits, ties, values, strict=True)]


def scanned_tangents(call: Call, values: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """A scan's weights differ for each rank that gets a result, so each works out its own."""
    is_included = jnp.arange(call.size) <= own_rank(call)

    def of_product(stack: Any, tangent: Any) -> Any:
        return jax.jvp(lambda stack: _product(stack, is_included), [stack], [tangent])[1]

    def of_extreme(stack: Any, tangent: Any) -> Any:
        mask = _along_first_axis(is_included, stack)
        extreme = jnp.max if call.reduction == "max" else jnp.min
        hit = mask & (stack == extreme(jnp.where(mask, stack, stack[:1]), 0))
        included = jnp.where(mask, tangent, jnp.zeros_like(stack))
        return jnp.sum(_share(hit, hit.sum(0), stack) * included, 0, stack.dtype)

    if call.reduction != "prod":
        values = list(map(lax.stop_gradient, values))
    stacks = _stacked(call.marked(PRIMAL), values), _stacked(call.marked(TANGENT), tangents)
    return list(map(of_product if call.reduction == "prod" else of_extreme, *stacks))


def _stacked(call: Call, values: Sequence[Any]) -> list[Any]:
    """All ranks' values along a new first axis, for each rank to use in its own way."""
    stacks = bind(call.sibling("allgather"), *(jnp.expand_dims(value, 0) for value in values))
    return bind(call.sibling("allreduce", is_transposed=True), *stacks)


def _product(stack: Any, is_factor: Any) -> Any:
    factors = jnp.where(_along_first_axis(is_factor, stack), stack, jnp.ones_like(stack))
    return jnp.prod(factors, 0, stack.dtype)


def _share(hit: Any, ties: Any, like: Any) -> Any:
    dtype = jax.typeof(like).dtype
    return jnp.asarray(hit, dtype) / ties.astype(dtype)


def _along_first_axis(flags: Any, stack: Any) -> Any:
    return flags.reshape(-1, *[1] * (stack.ndim - 1))
