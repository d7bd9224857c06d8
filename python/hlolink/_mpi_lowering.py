"""Lowers the primitive of the `mpi` ops to custom calls."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from . import _lowering, _native, _peers, _transposes
from ._mpi import Call, Operands, bind, mpi_p

REQUEST = jax.core.ShapedArray((), np.dtype("int32"))
# The runtime refuses it.
NO_SUCH_REQUEST = -1


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, platform: str) -> Any:
    facts = call.facts
    if call.is_transposed:
        return mlir.lower_fun(functools.partial(_transposes.expand, call))(ctx, *operands)
    if facts.waits:
        return _lower_wait(ctx, operands, call, platform)
    if any(peer.dtype != np.int32 for peer in Operands.of(call, ctx.avals_in).ranks):
        return mlir.lower_fun(functools.partial(_with_narrow_peers, call))(ctx, *operands)
    arrays, ranks, _ = Operands.of(call, operands)
    if facts.is_batch and not call.received:
        # It has a list of sources only if it has results.
        ranks = ranks[:1]
    count = len(call.received) if call.op == "irecv" else len(arrays)
    named = _lowering.attributes(_native.encode_mpi(call, count, platform))
    if facts.starts:
        return _lower_start(ctx, [*arrays, *ranks], call, named)
    aliases = _aliases(call, ctx.avals_out, platform)
    is_ordered = not facts.is_query
    return _lowering.custom_call(ctx, call.op, named, [*arrays, *ranks], aliases, is_ordered)


def _lower_start(
    ctx: mlir.LoweringRuleContext, operands: list[Any], call: Call, named: dict[str, Any]
) -> Any:
    """JAX holds the request as a handle, and the other results are zeros that only it reads."""
    inner = ctx.replace(avals_out=[REQUEST])
    [request] = _lowering.custom_call(inner, call.op, named, operands, [], True)
    ctx.set_tokens_out(inner.tokens_out)

    def results(request: Any) -> list[Any]:
        handle, *others = ctx.avals_out
        zeros = [jnp.zeros(one.shape, one.dtype) for one in others]
        return [jnp.full(handle.shape, request, handle.dtype), *zeros]

    return _inline(ctx, results, request, REQUEST, ctx.avals_out)


def _lower_wait(
    ctx: mlir.LoweringRuleContext, operands: Sequence[Any], call: Call, platform: str
) -> Any:
    [request] = _inline(ctx, _request_of, operands[0], ctx.avals_in[0], [REQUEST])
    after = operands[len(operands) - call.anchors :]
    named = _lowering.attributes(_native.encode_mpi(call, 1, platform))
    return _lowering.custom_call(ctx, call.op, named, [request, *after], [], True)


def _request_of(handle: Any) -> list[Any]:
    """The members of a batch have one request, unless mapped control flow has parted them."""
    copies = handle.astype(np.int32)
    if not copies.shape:
        return [copies]
    first = copies.ravel()[0]
    return [jnp.where(jnp.all(copies == first), first, np.int32(NO_SUCH_REQUEST))]


def _inline(
    ctx: mlir.LoweringRuleContext,
    function: Callable[[Any], list[Any]],
    operand: Any,
    operand_type: Any,
    result_types: Sequence[Any],
) -> Any:
    """Lowers plain JAX beside a call."""
    inner = ctx.replace(
        avals_in=[operand_type], avals_out=result_types, tokens_in=mlir.TokenSet(), tokens_out=None
    )
    return mlir.lower_fun(function)(inner, operand)


def _aliases(call: Call, arrays: Sequence[Any], platform: str) -> list[tuple[int, int]]:
    # XLA copies an aliased operand that is still needed. On a CPU the runtime needs no such copy.
    if not call.facts.works_in_place or (call.keeps_operands and platform == "cpu"):
        return []
    sizes = [array.size * array.dtype.itemsize for array in arrays]
    return [(index, index) for index in _native.aliased_arrays(sizes)]


def _with_narrow_peers(call: Call, *operands: Any) -> list[jax.Array]:
    arrays, peers, anchors = Operands.of(call, operands)
    return bind(call, *arrays, *(_peers.narrowed(peer, call.site) for peer in peers), *anchors)


for _platform in _lowering.PLATFORMS:
    mlir.register_lowering(mpi_p, functools.partial(_lower, platform=_platform), _platform)
