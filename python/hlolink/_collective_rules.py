"""The collectives under `vmap`, `jvp` and `grad`."""

from collections.abc import Sequence
from typing import Any

from jax.interpreters import ad

from . import _native, _nonlinear, _transposes
from ._mpi import COTANGENT, PRIMAL, TANGENT, Call, MappedPeerError, Operands, bind, plain_type
from ._rule_parts import batch_first, cotangents_of, entries, inexact, tangents_of, type_of

# Spells a digest without the letters that a mark has for its steps.
HEX_TO_LETTERS = str.maketrans("0123456789abcdef", "defghijklmnoqrsu")


def jvp(call: Call, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    _check_rule(call)
    # This gradient moves nothing, so one rank may take it while others do not.
    is_local = call.facts.replicates and call.reduction == "sum"
    results = bind(call if is_local else call.marked(PRIMAL), *primals)
    known = results if call.op == "allreduce" else None
    return results, tangents_of(results, *moved_tangents(call, primals, tangents, known))


def moved_tangents(
    call: Call, primals: Sequence[Any], tangents: Sequence[Any], totals: Sequence[Any] | None = None
) -> tuple[list[int], list[Any]]:
    """The indices of the results that have tangents, and those. `totals` are an allreduce's."""
    arrays, root, _ = Operands.of(call, primals)
    live = [index for index in range(len(arrays)) if type(tangents[index]) is not ad.Zero]
    if len(live) < len(arrays):
        # Only these leaves travel, so the ranks must agree on which they are.
        call = call.marked(_native.digest(repr(live).encode())[:8].translate(HEX_TO_LETTERS))
    if call.received:
        call = call._replace(received=entries(call.received, live))
    values, moving = entries(arrays, live), entries(tangents, live)
    if call.reduction == "sum":
        return live, bind(call.marked(TANGENT), *moving, *root)
    if call.op == "scan":
        return live, _nonlinear.scanned_tangents(call, values, moving)
    weights = _nonlinear.weights(call, values, entries(totals, live) if totals else None)
    weighted = [weight * tangent for weight, tangent in zip(weights, moving, strict=True)]
    return live, bind(call.marked(TANGENT)._replace(reduction="sum"), *weighted, *root)


def transpose(call: Call, cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    _check_rule(call)
    if call.reduction != "sum":
        raise TypeError(f"{call.name} is not linear with op='{call.reduction}'")
    arrays, root, _ = Operands.of(call, operands)
    types = list(map(type_of, arrays))
    live = inexact(types)
    back = call.marked(COTANGENT)._replace(is_transposed=not call.is_transposed)
    if call.received:
        back = back._replace(received=entries(types, live))
    # A rank whose cotangent is zero must still take part.
    returning = map(ad.instantiate_zeros, entries(cotangents, live))
    return cotangents_of(operands, live, bind(back, *returning, *root) if live else [])


def vmap(call: Call, operands: Sequence[Any], dims: Sequence[int | None]) -> tuple[Any, Any]:
    arrays, root, _ = Operands.of(call, operands)
    array_dims, root_dims, _ = Operands.of(call, dims)
    if any(dim is not None for dim in root_dims):
        raise MappedPeerError(call)
    arrays, array_dims = batch_first(arrays, array_dims)
    if call.facts.works_in_place:
        return bind(call, *arrays, *root), array_dims

    # All leaves have the call's axes, so one that is not mapped goes as a batch of one.
    arrays = [x[None] if dim is None else x for x, dim in zip(arrays, array_dims, strict=True)]
    if call.facts.splits:
        call = call._replace(split_axis=call.split_axis + 1)
    if call.facts.joins:
        call = call._replace(concat_axis=call.concat_axis + 1)
    if call.received:
        pairs = zip(call.received, arrays, strict=True)
        types = [plain_type(one, (len(array), *one.shape)) for one, array in pairs]
        call = call._replace(received=tuple(types))
    results = zip(bind(call, *arrays, *root), array_dims, strict=True)
    return [result[0] if dim is None else result for result, dim in results], array_dims


def _check_rule(call: Call) -> None:
    if not _transposes.has_rule(call):
        raise TypeError(
            f"{call.name} has no derivative; put jax.lax.stop_gradient on its operand, "
            "or give it one with jax.custom_vjp"
        )
