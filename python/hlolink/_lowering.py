"""What the two primitives share: the effect that orders calls, and the writing of a custom call."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from . import _barriers, _jax_internals, _native

# In `jax.jit(hlolink.allreduce)(x)`, these files' frames lie between the user's and the call.
NOT_THE_USERS = (f"{Path(__file__).parent}/", f"{Path(jax.__file__).parent}/", contextlib.__file__)
# Gives the user's `file:line:0`, for messages.
site = _native.SiteFinder(NOT_THE_USERS)
PLATFORMS: tuple[str, ...] = ("cpu", "cuda")
# mpi4jax fixes its effect's hash. Equal effects need equal hashes, whichever is imported first.
MPI4JAX_HASH = 1035744083949156114


class Communication(_jax_internals.Effect):
    """Saved exports find it by its module and its name, so neither may change.

    It equals mpi4jax's effect, and JAX keeps tokens by effect, so the two libraries' calls share
    one chain of tokens. With two chains, ranks could start them in different orders and deadlock.
    """

    __module__ = "hlolink"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Communication) or type(other).__name__ == "OrderedMPIEffect"

    # Each call looks its token up by this, and an integer's own method runs no Python.
    __hash__ = MPI4JAX_HASH.__hash__

    def __repr__(self) -> str:
        return "hlolink.Communication"


def _dropped_effect() -> Exception:
    return NotImplementedError(
        "an hlolink collective, message or side-effecting kernel is inside a primitive that hides "
        "its body's effects from JAX, as lineax.linear_solve and linear_call do, so it cannot be "
        "ordered with the other calls. Call it outside that primitive, or solve with "
        "jax.scipy.sparse.linalg or jax.lax.custom_linear_solve, which keep effects"
    )


EFFECT = Communication()
_jax_internals.register_ordered_effect(Communication)
_jax_internals.keep_tokens_ahead_of_time(Communication)
_jax_internals.explain_missing_token(Communication, _dropped_effect)


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` that `jax.export.export` needs for a function that calls hlolink."""
    return [jax.export.DisabledSafetyCheck.custom_call(name) for name in _native.targets()]


def array_type(value: Any, reduction: str | None = None) -> Any:
    """The plain type of an array that a call can take."""
    check_array(value, reduction)
    return jax.core.ShapedArray(tuple(value.shape), value.dtype)


def check_array(value: Any, reduction: str | None = None) -> None:
    """Raises an error unless a call can take such an array."""
    check_element(value.dtype, reduction)
    for dim in value.shape:
        if not isinstance(dim, (int, np.integer)):
            raise TypeError(f"hlolink needs static shapes, not {value.shape}")


@functools.cache
def check_element(dtype: Any, reduction: str | None) -> None:
    """NumPy takes microseconds to name a dtype."""
    _native.check_element(str(dtype), reduction)


def attributes(encoded: _native.Encoded) -> dict[str, Any]:
    def attribute(value: int | str | list[int]) -> Any:
        if isinstance(value, str):
            return ir.StringAttr.get(value)
        if isinstance(value, int):
            return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
        return ir.DenseI64ArrayAttr.get(value)

    config = ir.DictAttr.get({name: attribute(value) for name, value in encoded.config})
    return {"call_target_name": ir.StringAttr.get(encoded.target), "backend_config": config}


def tensor(aval: Any) -> Any:
    return ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype))


def custom_call(
    ctx: mlir.LoweringRuleContext,
    name: str,
    named: dict[str, Any],
    operands: Sequence[Any],
    aliases: Sequence[tuple[int, int]],
    is_ordered: bool,
    scratch: Sequence[Any] = (),
) -> list[Any]:
    """Writes the call of `attributes`, and gives its results. Each alias is (result, operand).

    JAX's profiler shows the call as `name`.
    """
    _native.check_limits([one.type.rank for one in operands], [one.ndim for one in ctx.avals_out])
    token = [ctx.tokens_in.get(EFFECT)] if is_ordered else []
    operands = [*operands, *token]
    results = [*map(tensor, ctx.avals_out), *scratch, *(value.type for value in token)]

    def layouts(types: Sequence[Any]) -> Any:
        orders = (np.arange(getattr(one, "rank", 0))[::-1].copy() for one in types)
        index = ir.IndexType.get()
        return ir.ArrayAttr.get([ir.DenseIntElementsAttr.get(one, type=index) for one in orders])

    def alias(result: int, operand: int) -> Any:
        # XLA sees several results as a tuple, and one as itself.
        return stablehlo.OutputOperandAlias.get([result] * (len(results) > 1), operand, [])

    named = named | {
        "api_version": mlir.i32_attr(4),
        "operand_layouts": layouts([value.type for value in operands]),
        "result_layouts": layouts(results),
    }
    if aliases:
        named["output_operand_aliases"] = ir.ArrayAttr.get([alias(*pair) for pair in aliases])
    if is_ordered:
        named["has_side_effect"] = ir.BoolAttr.get(True)
    # XLA names an instruction after its location. JAX adds its scopes and traceback to this one.
    with ir.Location.name(name):
        op = ir.Operation.create("stablehlo.custom_call", results, operands, named)
    values = _barriers.isolate(op)
    if is_ordered:
        ctx.set_tokens_out(ctx.tokens_in.update_tokens(mlir.TokenSet({EFFECT: values[-1]})))
    return values[: len(ctx.avals_out)]
