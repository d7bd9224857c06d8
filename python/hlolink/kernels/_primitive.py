"""The primitive behind every kernel: its lowering, and its way to the user's rules."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxlib.mlir.dialects import stablehlo

from .. import _jax_internals, _lowering, _mesh
from ._call import Implementation, Request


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
        return [_mesh.varying_like(*pair) for pair in zip(results, types, strict=True)]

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
kernel_p.def_impl(_jax_internals.eager(kernel_p))


def bind(call: Call, *operands: Any) -> Any:
    return kernel_p.bind(*_jax_internals.vary_alike(operands), call=call)


def _result_types(*operands: Any, call: Call) -> tuple[list[Any], set[Any]]:
    results = [_mesh.result_type(output, operands) for output in call.outputs]
    return results, {_lowering.EFFECT} if call.kernel.side_effect else set()


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, platform: str) -> list[Any]:
    request = call.kernel.request(call, ctx.avals_in, platform, _may_communicate(ctx))
    named, code, scratch = call.kernel.implementation(platform).lower(request)
    operands = (*operands, *map(mlir.ir_constant, call.arrays), *code)
    return _lowering.custom_call(
        ctx, named, operands, request.aliases, request.side_effect, scratch
    )


def _may_communicate(ctx: mlir.LoweringRuleContext) -> bool:
    """A program with any ordered effect takes a token."""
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

    if call.kernel.batch_rule is None:
        results = jax.lax.map(one, [moved[index] for index in mapped])
    else:
        size = len(moved[mapped[0]])
        inputs = [jax.typeof(operand) for operand in operands]
        types = [
            _mesh.result_type(jax.core.ShapedArray((size, *one.shape), one.dtype), inputs)
            for one in call.outputs
        ]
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
