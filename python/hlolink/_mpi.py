"""The primitive behind every `mpi` op: its types and its lowering."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from . import _jax_internals, _lowering, _mesh, _native, _peers

ANY_TAG = -1
IN_PLACE = ("allreduce", "reduce", "scan", "bcast")
MESSAGES = ("send", "recv", "sendrecv")
# Every rank gets the same result.
REPLICATING = ("allreduce", "allgather", "bcast")
QUERIES = ("comm_rank", "comm_size")
SPLITS = ("scatter", "reduce_scatter", "alltoall")
JOINS = ("allgather", "gather", "alltoall")


class Call(NamedTuple):
    """An op with its parameters. Its operands are its arrays, and then its peers."""

    op: str
    site: str
    comm: str | None
    groups: tuple[tuple[int, ...], ...] | None
    size: int
    reduction: str = "sum"
    root: int = 0
    split_axis: int = 0
    concat_axis: int = 0
    send_tag: int = 0
    recv_tag: int = 0
    any_source: bool = False
    plan: str | None = None
    hints: tuple[tuple[str, str], ...] | None = None
    # The type of what it receives, and whether it also gives the message's source and tag.
    received: Any = None
    has_status: bool = False
    # Whether it stands for the op's transpose, which lowers to other ops.
    is_transposed: bool = False
    # How it came about by differentiation, a letter for each step. Its peers must say the same.
    derivative: str = ""
    # Whether it sums the ranks whose cotangent differs from rank 0's, and fails if there are any.
    checks_cotangents: bool = False


mpi_p = Primitive("hlolink_mpi")
mpi_p.multiple_results = True
mpi_p.def_impl(_jax_internals.eager(mpi_p))


def bind(call: Call, *operands: Any) -> list[jax.Array]:
    if call.op in MESSAGES:
        operands = tuple(_jax_internals.vary_alike(operands))
    return list(mpi_p.bind(*operands, call=call))


def reversed_blocks(call: Call) -> Call:
    """The op that takes the result's shape of one that splits or joins back to its operand's."""
    op = "alltoall" if call.op == "alltoall" else "gather" if call.op in SPLITS else "scatter"
    axes = {"split_axis": call.concat_axis, "concat_axis": call.split_axis}
    return call._replace(op=op, is_transposed=False, **axes)  # type: ignore[arg-type]


def _result_types(*operands: Any, call: Call) -> tuple[list[Any], set[Any]]:
    array, effects = jax.core.ShapedArray, {_lowering.EFFECT}
    if call.op in QUERIES:
        return [array((), np.dtype("int32"))], set()
    if call.op in IN_PLACE:
        return [_mesh.result_type(array(one.shape, one.dtype), [one]) for one in operands], effects
    if call.op in SPLITS + JOINS:
        like = reversed_blocks(call) if call.is_transposed else call
        shape = _native.result_shape(like, operands[0].shape, call.size)
        return [_mesh.result_type(array(tuple(shape), operands[0].dtype), operands)], effects
    results = [] if call.received is None else [call.received]
    if call.has_status:
        results.append(array((2,), np.dtype("int32")))
    return [_mesh.result_type(result, operands) for result in results], effects


def _with_narrow_peers(call: Call, array: Any, *peers: Any) -> list[jax.Array]:
    return bind(call, array, *(_peers.narrowed(peer, call.site) for peer in peers))


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, platform: str) -> Any:
    if call.is_transposed:
        from ._rules import expand_transposed

        expanded = functools.partial(expand_transposed, call._replace(is_transposed=False))
        return mlir.lower_fun(expanded)(ctx, *operands)
    peers: Sequence[Any] = ctx.avals_in[1:] if call.op in MESSAGES else []
    if any(peer.dtype != np.int32 for peer in peers):
        return mlir.lower_fun(functools.partial(_with_narrow_peers, call))(ctx, *operands)
    if call.op == "recv":
        # It takes its template only so that JAX shows it to the rules, which refuse.
        operands = operands[1:]
    aliases = [(index, index) for index in range(len(operands))] * (call.op in IN_PLACE)
    named = _lowering.attributes(_native.encode_mpi(call, platform))
    return _lowering.custom_call(ctx, named, operands, aliases, call.op not in QUERIES)


mpi_p.def_effectful_abstract_eval(_result_types)
for _platform in _lowering.PLATFORMS:
    mlir.register_lowering(mpi_p, functools.partial(_lower, platform=_platform), _platform)
