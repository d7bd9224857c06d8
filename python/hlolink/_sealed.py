"""Hides hlolink's effect from JAX, which takes any function with an effect off its fast path.

A sealed function is ordered by a *baton* in place of JAX's token: a small array that each
computation takes from the one before it, and gives to the next.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from . import _jax_internals, _local_devices, _mesh
from ._lowering import EFFECT

# The attribute of a module that holds a sealed function.
_MARK = "hlolink.sealed"

# It has no rules for transformations, since it is only ever the whole of a top-level `jit`.
_sealed_p = Primitive("hlolink_sealed")
_sealed_p.multiple_results = True


def call(function: Callable[[], Any], baton: jax.Array) -> tuple[Any, jax.Array]:
    """The result of a traced function whose only effect is hlolink's, and the next baton."""
    body, shapes = jax.make_jaxpr(function, return_shape=True)()
    body, operands = _jax_internals.without_constants_or_dead_code(body)
    baton, *results = _sealed_p.bind(baton, *operands, body=body)
    return jax.tree.unflatten(jax.tree.structure(shapes), results), baton


def is_in_module(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether the program that is being lowered is a sealed one."""
    return _MARK in ctx.module_context.module.operation.attributes


def _result_types(baton: Any, *_: Any, body: Any) -> list[Any]:
    return [baton, *body.out_avals]


def _lower(ctx: mlir.LoweringRuleContext, baton: Any, *operands: Any, body: Any) -> list[Any]:
    if _mesh.device_count(ctx) > 1:
        raise _local_devices.refusal()
    ctx.module_context.module.operation.attributes[_MARK] = ir.UnitAttr.get()
    baton, token = _tied(baton, stablehlo.create_token())
    inner = ctx.replace(
        avals_in=ctx.avals_in[1:],
        avals_out=ctx.avals_out[1:],
        tokens_in=mlir.TokenSet({EFFECT: token}),
        tokens_out=None,
    )
    results = mlir.lower_fun(jaxpr_as_fun(body))(inner, *operands)
    baton, _ = _tied(baton, inner.tokens_out.get(EFFECT))
    return [baton, *results]


def _tied(baton: Any, token: Any) -> Any:
    """The same two values, neither of which is ready before both are."""
    return stablehlo.OptimizationBarrierOp([baton, token]).results


_sealed_p.def_abstract_eval(_result_types)
mlir.register_lowering(_sealed_p, _lower, cacheable=False)
