"""The primitive behind every kernel: its lowering, and its way to the user's rules."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from .. import _jax_internals, _lowering, _mesh, _native, _sealed
from . import _automatic, _explicit
from ._call import Implementation, Request
from ._sharding_rule import Splits


class Definition(Protocol):
    """What the primitive needs of a `Kernel`."""

    side_effect: bool
    jvp_rules: Sequence[Callable[..., Any] | None]
    transpose_rules: Sequence[Callable[..., Any] | None]
    batch_rule: Callable[..., Any] | None

    def implementation(self, platform: str) -> Implementation: ...

    def request(
        self, call: "Call", inputs: Sequence[Any], platform: str, is_amid: bool
    ) -> Request: ...


@dataclass(frozen=True)
class Call:
    """JAX keeps what it has traced and compiled by this."""

    kernel: Definition
    site: str
    outputs: tuple[Any, ...]
    is_single: bool
    splits: Splits | None
    # What the constants are, and what the kernel's functions capture.
    content: tuple[Any, ...]
    constants: dict[str, Any] = field(compare=False, repr=False)
    arrays: list[Any] = field(compare=False, repr=False)

    def as_given(self, results: Sequence[Any]) -> Any:
        return results[0] if self.is_single else tuple(results)

    def checked(self, given: Any, types: Sequence[Any], rule: str) -> list[Any]:
        results = list(given) if isinstance(given, tuple | list) else [given]
        got, wanted = (
            [(one.shape, one.dtype) for one in side] for side in (map(jax.typeof, results), types)
        )
        if [shape for shape, _ in got] != [shape for shape, _ in wanted] or any(
            a != b for (_, a), (_, b) in zip(got, wanted, strict=True) if b != jax.dtypes.float0
        ):
            raise TypeError(f"the {rule} rule of {self.kernel} gives {got}, but must give {wanted}")
        return [_mesh.placed_like(*pair) for pair in zip(results, types, strict=True)]

    def rule(
        self, rules: Sequence[Callable[..., Any] | None], index: int, kind: str
    ) -> Callable[..., Any]:
        if index >= len(rules) or (rule := rules[index]) is None:
            raise TypeError(
                f"{self.kernel} has no {kind} rule for input {index}; give one with def{kind}"
            )
        return functools.partial(rule, **self.constants)


kernel_p = Primitive("hlolink_kernel")
kernel_p.multiple_results = True


def bind(call: Call, *operands: Any) -> Any:
    return kernel_p.bind(*_jax_internals.vary_alike(operands), call=call)


def _result_types(*operands: Any, call: Call) -> tuple[list[Any], set[Any]]:
    results = [_mesh.result_type(output, operands) for output in call.outputs]
    if call.splits is not None:
        results = _explicit.result_types(results, operands, call.splits)
    return results, {_lowering.EFFECT} if call.kernel.side_effect else set()


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, platform: str) -> list[Any]:
    if call.splits is not None:
        local = functools.partial(_bind_shards, call, call.splits)
        if devices := _automatic.devices(ctx):
            identity = _identity(ctx, call, platform)
            return _automatic.lower(ctx, operands, local, call.splits, devices, identity)
        if _explicit.is_split(ctx.avals_in, call.splits):
            split = functools.partial(_explicit.call_on_shards, local, call.splits)
            return list(mlir.lower_fun(split)(ctx, *operands))
    request = call.kernel.request(call, ctx.avals_in, platform, _may_communicate(ctx))
    named, code, scratch = call.kernel.implementation(platform).lower(request)
    operands = (*operands, *map(mlir.ir_constant, call.arrays), *code)
    return _lowering.custom_call(
        ctx, _name(named), named, operands, request.aliases, request.side_effect, scratch
    )


def _name(named: dict[str, Any]) -> str:
    """A call's symbol, without the hash that ends that of a numba function."""
    symbol = ir.StringAttr(ir.DictAttr(named["backend_config"])["symbol"]).value
    return re.sub(r"\.[0-9a-f]{32}$", "", symbol)


def _bind_shards(call: Call, splits: Splits, *shards: Any) -> list[Any]:
    outputs = splits.shard_types(shards, call.outputs)
    return list(bind(replace(call, outputs=outputs, splits=None), *shards))


def _identity(ctx: mlir.LoweringRuleContext, call: Call, platform: str) -> str:
    """A hash of all that decides what the shards' calls will be.

    Lowering the whole call also reports its errors here, and not from inside XLA, and readies the
    runtime for a program that comes from JAX's persistent cache.
    """
    request = call.kernel.request(call, ctx.avals_in, platform, _may_communicate(ctx))
    named, code, _ = call.kernel.implementation(platform).lower(request)
    parts = [*map(str, named.values()), *(str(one.owner.attributes["value"]) for one in code)]
    return _native.digest(repr([parts, call.content, call.splits]).encode())


def _may_communicate(ctx: mlir.LoweringRuleContext) -> bool:
    """A program with any ordered effect takes a token. In a sharded one, XLA adds collectives."""
    if _sealed.is_in_module(ctx):
        return True
    if _mesh.device_count(ctx) > 1 and jax.process_count() > 1:
        return True
    functions = ctx.module_context.symbol_table
    types = functions["main"].type.inputs if "main" in functions else [stablehlo.TokenType.get()]
    return stablehlo.TokenType.get() in types


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    results = bind(call, *primals)
    types = [jax.typeof(result).to_tangent_aval() for result in results]
    terms = [
        call.checked(
            call.rule(call.kernel.jvp_rules, index, "jvp")(tangent, *primals), types, "jvp"
        )
        for index, tangent in enumerate(tangents)
        if type(tangent) is not ad.Zero
    ]
    return results, [
        ad.Zero(one) if one.dtype == jax.dtypes.float0 else functools.reduce(jnp.add, parts)
        for one, parts in zip(types, zip(*terms, strict=True), strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    cotangent = call.as_given([ad.instantiate_zeros(one) for one in cotangents])
    types = {index: one.aval for index, one in enumerate(operands) if ad.is_undefined_primal(one)}
    known = [
        jax.ShapeDtypeStruct(types[i].shape, types[i].dtype) if i in types else one
        for i, one in enumerate(operands)
    ]

    def pulled_back(index: int) -> Any:
        rule = call.rule(call.kernel.transpose_rules, index, "transpose")
        return call.checked(rule(cotangent, *known), [types[index]], "transpose")[0]

    return [pulled_back(index) if index in types else None for index in range(len(operands))]


def _batch(operands: Sequence[Any], dims: Sequence[int | None], *, call: Call) -> tuple[Any, Any]:
    mapped = [index for index, dim in enumerate(dims) if dim is not None]
    moved = [
        x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(operands, dims, strict=True)
    ]

    def one(slices: list[Any]) -> Any:
        given = dict(enumerate(moved)) | dict(zip(mapped, slices, strict=True))
        return bind(call, *given.values())

    inputs = [jax.typeof(operand) for operand in moved]
    members = [_mesh.member_type(x) if i in mapped else x for i, x in enumerate(inputs)]
    member_results, _ = _result_types(*members, call=call)
    types = [_mesh.batch_type(result, inputs[mapped[0]]) for result in member_results]
    if call.kernel.batch_rule is None:
        stacked = jax.lax.map(one, [_mesh.whole_batch(moved[index]) for index in mapped])
        results = [_mesh.placed_like(*pair) for pair in zip(stacked, types, strict=True)]
    else:
        is_mapped = tuple(dim is not None for dim in dims)
        results = call.checked(
            call.kernel.batch_rule(is_mapped, *moved, **call.constants), types, "batch"
        )
    return results, [0] * len(results)


kernel_p.def_effectful_abstract_eval(_result_types)
for _platform in _lowering.PLATFORMS:
    mlir.register_lowering(kernel_p, functools.partial(_lower, platform=_platform), _platform)
ad.primitive_jvps[kernel_p] = _jvp
ad.primitive_transposes[kernel_p] = _transpose
batching.primitive_batchers[kernel_p] = _batch
