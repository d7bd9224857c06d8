"""`iallreduce` and its wait under `vmap`, `jvp` and `grad`.

Beside its handle, the start gives a *stand-in* for each result: zeros of its type, which the wait
takes after the handle and does not read. The results' tangents are the stand-ins', and come from a
blocking allreduce at the start. So the gradient of a sum moves nothing, as `allreduce`'s does.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import ad

from . import _collective_rules
from ._mpi import PRIMAL, Call, bind
from ._rule_parts import batch_first, cotangents_of, tangents_of

# Keeps a derivative's blocking call from pairing with that of an `allreduce`.
NONBLOCKING = "w"


def jvp(call: Call, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    if call.facts.waits:
        results = bind(call, *primals)
        return results, list(tangents[1 : 1 + len(results)])
    results = bind(call if call.reduction == "sum" else call.marked(PRIMAL), *primals)
    live, moved = _collective_rules.moved_tangents(_blocking(call), primals, tangents)
    return results, tangents_of(results, [1 + index for index in live], moved)


def transpose(call: Call, cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    if call.facts.starts:
        return _collective_rules.transpose(_blocking(call), cotangents[1:], operands)
    live = [index for index, one in enumerate(cotangents) if type(one) is not ad.Zero]
    return cotangents_of(operands, [1 + i for i in live], [cotangents[i] for i in live])


def vmap(call: Call, operands: Sequence[Any], dims: Sequence[int | None]) -> tuple[Any, Any]:
    moved, moved_dims = batch_first(operands, dims)
    results: list[jax.Array] = bind(call, *moved)
    if call.facts.starts:
        return results, [None, *moved_dims]
    return results, moved_dims[1 : 1 + len(results)]


def _blocking(start: Call) -> Call:
    return start.marked(NONBLOCKING)._replace(op="allreduce")
