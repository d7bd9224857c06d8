"""Lowers the primitive of the `mpi` ops to custom calls."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from . import _lowering, _native, _peers, _transposes
from ._mpi import Call, bind, mpi_p


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, platform: str) -> Any:
    facts = call.facts
    if call.is_transposed:
        return mlir.lower_fun(functools.partial(_transposes.expand, call))(ctx, *operands)
    peers: Sequence[Any] = ctx.avals_in[1:] if facts.is_message and not facts.is_batch else []
    if any(peer.dtype != np.int32 for peer in peers):
        return mlir.lower_fun(functools.partial(_with_narrow_peers, call))(ctx, *operands)
    if facts.is_message and not facts.sends:
        # A receive takes its template only so that JAX shows it to the rules, which refuse.
        operands = operands[1:]
    aliases = _aliases(ctx.avals_out) if facts.works_in_place else []
    named = _lowering.attributes(_native.encode_mpi(call, 1, platform))
    return _lowering.custom_call(ctx, call.op, named, operands, aliases, not facts.is_query)


def _aliases(arrays: Sequence[Any]) -> list[tuple[int, int]]:
    sizes = [array.size * array.dtype.itemsize for array in arrays]
    return [(index, index) for index in _native.aliased_arrays(sizes)]


def _with_narrow_peers(call: Call, array: Any, *peers: Any) -> list[jax.Array]:
    return bind(call, array, *(_peers.narrowed(peer, call.site) for peer in peers))


for _platform in _lowering.PLATFORMS:
    mlir.register_lowering(mpi_p, functools.partial(_lower, platform=_platform), _platform)
