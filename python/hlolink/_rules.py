"""The `mpi` ops under `vmap`, `jvp` and `grad`.

Each rule adds a letter to the call's `derivative`, and the runtime pairs only calls whose words
are equal. So a tangent or a cotangent never meets a value.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching

from . import _exchange_rules, _native, _transposes
from ._mpi import ANY_TAG, COTANGENT, PRIMAL, TANGENT, Call, MappedPeerError, bind, mpi_p

# Spells a digest without those three letters.
HEX_TO_LETTERS = str.maketrans("0123456789abcdef", "defghijklmnoqrsu")


def _is_one_way(call: Call) -> bool:
    """Whether it only sends a message, or only receives one."""
    return call.facts.sends != call.facts.receives


def _check_linear(call: Call) -> None:
    if _is_one_way(call):
        raise TypeError(f"hlolink.{call.op} has no derivative on its own; use sendrecv")
    if not call.facts.is_message and not _transposes.has_rule(call):
        raise TypeError(
            f"hlolink.{call.op} has no derivative; put jax.lax.stop_gradient on its operand, "
            "or give it one with jax.custom_vjp"
        )
    if call.reduction != "sum":
        raise TypeError(
            f"hlolink.{call.op} has a derivative only for op='sum', not for '{call.reduction}'"
        )
    if call.any_source:
        raise TypeError("hlolink.sendrecv has no derivative when it receives from any source")


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    if call.facts.is_batch:
        return _exchange_rules.jvp(call, primals, tangents)
    _check_linear(call)
    # A replicating op's gradient moves nothing, so one rank may take it while others do not.
    results = bind(call if call.facts.replicates else call.marked(PRIMAL), *primals)
    moved: list[Any] = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if call.facts.is_message:
        if call.received[0].dtype != jax.typeof(primals[0]).dtype:
            raise TypeError(
                "hlolink.sendrecv has a derivative only if it receives the dtype it sends"
            )
        call = call.marked(TANGENT)._replace(has_status=False)
        [moved[0]] = bind(call, tangents[0], *primals[1:])
        return results, moved
    live = [index for index, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    if len(live) < len(tangents):
        # Only these leaves travel, so the ranks must agree on which they are.
        call = call.marked(_native.digest(repr(live).encode())[:8].translate(HEX_TO_LETTERS))
    call = call.marked(TANGENT)
    for index, tangent in zip(live, bind(call, *(tangents[i] for i in live)), strict=True):
        moved[index] = tangent
    return results, moved


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    if call.facts.is_batch:
        return _exchange_rules.transpose(call, cotangents, operands)
    _check_linear(call)
    call = call.marked(COTANGENT)
    # A rank whose cotangent is zero must still take part.
    cotangents = [ad.instantiate_zeros(cotangent) for cotangent in cotangents]
    if not call.facts.is_message:
        return bind(call._replace(is_transposed=not call.is_transposed), *cotangents)
    sent, dest, source = operands
    received = jax.core.ShapedArray(sent.aval.shape, sent.aval.dtype)
    back = call._replace(received=(received,), has_status=False)
    if call.recv_tag != ANY_TAG:
        back = back._replace(send_tag=call.recv_tag, recv_tag=call.send_tag)
    return [*bind(back, cotangents[0], source, dest), None, None]


def _batch(operands: Sequence[Any], dims: Sequence[int | None], *, call: Call) -> tuple[Any, Any]:
    if call.facts.is_batch:
        return _exchange_rules.vmap(call, operands, dims)
    if _is_one_way(call):
        raise TypeError(f"hlolink.{call.op} cannot be mapped on its own; use sendrecv")
    # Ranks may have the batch on different axes.
    moved = [
        x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(operands, dims, strict=True)
    ]
    dims = [None if dim is None else 0 for dim in dims]
    if call.facts.is_message:
        if 0 in dims[1:]:
            raise MappedPeerError
        call = call.receiving_stacks_of(len(moved[0]))
        dims = [0, None] if call.has_status else [0]
    if call.facts.splits:
        call = call._replace(split_axis=call.split_axis + 1)
    if call.facts.joins:
        call = call._replace(concat_axis=call.concat_axis + 1)
    return bind(call, *moved), dims


ad.primitive_jvps[mpi_p] = _jvp
ad.primitive_transposes[mpi_p] = _transpose
batching.primitive_batchers[mpi_p] = _batch
