"""Keeps XLA's CUDA compiler from fusing a call with the slices around it, as the passes do.

Fused, a call's result can lie on its operand, and with a token XLA aborts.
"""

from collections.abc import Callable
from typing import Any

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from . import _jax_internals, _native

CUDA_TARGETS = frozenset(_native.targets("cuda"))


def isolate(call: Any) -> list[Any]:
    """Gives each tensor of a call for CUDA a barrier. Returns what then stands for its results."""
    if ir.StringAttr(call.attributes["call_target_name"]).value not in CUDA_TARGETS:
        return list(call.results)
    with call.location:
        with ir.InsertionPoint(call):
            behind_barriers = {one: _barrier(one) for one in dict.fromkeys(call.operands)}
        for index, operand in enumerate(list(call.operands)):
            call.operands[index] = behind_barriers[operand]
        with ir.InsertionPoint.after(call):
            results = [_barrier(result) for result in call.results]
    for old, new in zip(call.results, results, strict=True):
        if new != old:
            old.replace_all_uses_except(new, new.owner.operation)
    return results


def _barrier(value: Any) -> Any:
    """It holds one tensor, since XLA can look through a barrier on several. A token needs none."""
    if not isinstance(value.type, ir.RankedTensorType):
        return value
    return stablehlo.OptimizationBarrierOp([value]).results[0]


def _lower_export(
    original: Callable[..., Any], ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any
) -> Any:
    """An export that an older hlolink made has no barriers. A second set does no harm."""
    is_for_cuda = "cuda" in ctx.module_context.platforms
    stored = params["exported"].mlir_module_serialized
    if not is_for_cuda or not any(target.encode() in stored for target in CUDA_TARGETS):
        return original(ctx, *operands, **params)
    functions = ctx.module_context.module.body.operations
    earlier = set(functions)
    results = original(ctx, *operands, **params)
    calls = []

    def collect(op: Any) -> Any:
        if op.name == "stablehlo.custom_call":
            calls.append(op)
        return ir.WalkResult.ADVANCE

    for function in functions:
        if function not in earlier:
            function.operation.walk(collect)
    for call in calls:
        isolate(call)
    return results


_jax_internals.wrap_export_lowering(_lower_export)
