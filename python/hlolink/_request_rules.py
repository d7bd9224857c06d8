"""`isend`, `irecv` and their waits under `vmap`, `jvp` and `grad`.

JAX holds a request as a *handle*: its number as an `f32`, so that it has a tangent. That tangent is
the handle of the tangents' request, and a zero is the null request. So the transpose of a wait
starts the opposite op, and the transpose of a start waits for it.

A start gives the handle, and whether it is differentiated. A wait takes the handle, the peer and
that flag. Its anchors are the arrays that must be computed before it.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.interpreters import ad

from ._message_rules import bind_on_stacks, check_peers_are_known
from ._mpi import COTANGENT, NOBODY, PRIMAL, TANGENT, Call, Operands, bind, bind_anchored
from ._rule_parts import (
    batch_size,
    cotangents_of,
    entries,
    inexact,
    known,
    nonzero,
    tangents_of,
    type_of,
)


def jvp(call: Call, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    return (_jvp_of_wait if call.facts.waits else _jvp_of_start)(call, primals, tangents)


def transpose(call: Call, cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    rule = _transpose_of_wait if call.facts.waits else _transpose_of_start
    return rule(call.marked(COTANGENT), cotangents, operands)


def vmap(call: Call, operands: Sequence[Any], dims: Sequence[int | None]) -> tuple[Any, Any]:
    if call.facts.starts:
        shape = (batch_size(operands, dims), *call.handle_shape)
        return bind_on_stacks(call._replace(handle_shape=shape), operands, dims), [0, None]
    handle, peer, is_differentiated, *anchors = operands
    if dims[0] is not None:
        handle = jnp.moveaxis(handle, dims[0], 0)
        call = call.on_stacks_of(len(handle))
    # All members have one request, which the lowering checks, and so one peer.
    peer, is_differentiated = _first(peer, dims[1]), _first(is_differentiated, dims[2])
    results = bind(call, handle, peer, is_differentiated, *anchors)
    status = [None] if call.has_status else []
    return results, [None if dims[0] is None else 0] * len(call.received) + status


def _jvp_of_start(call: Call, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    arrays, peers, _ = Operands.of(call, primals)
    sent, received = inexact(list(map(type_of, arrays))), inexact(call.received)
    if not sent and not received:
        results = bind(call, *primals)
        return results, tangents_of(results)
    check_peers_are_known(call, received)
    handle, _ = bind(call.marked(PRIMAL), *primals)
    moving = call.marked(TANGENT)._replace(received=entries(call.received, received))
    operands = [*map(ad.instantiate_zeros, entries(tangents, sent)), *peers]
    # With the handle, an outer transformation reaches this start if it reaches the values'.
    anchors = [*nonzero(Operands.of(call, tangents).anchors), handle]
    tangent, _ = bind_anchored(moving, operands, anchors)
    results = [handle, jnp.array(True)]
    return results, tangents_of(results, [0], [tangent])


def _jvp_of_wait(call: Call, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    sent, received = inexact(call.sent), inexact(call.received)
    if type(tangents[0]) is ad.Zero or not (sent or received):
        results = bind(call, *primals)
        return results, tangents_of(results)
    results = bind(call.marked(PRIMAL), *primals)
    handle, peer, is_differentiated, *_ = primals
    moving = call.marked(TANGENT)._replace(
        sent=entries(call.sent, sent), received=entries(call.received, received), has_status=False
    )
    # A loop's wait is differentiated if any trip's start is. The others must get no cotangent.
    peer = jnp.where(is_differentiated, peer, np.int32(NOBODY))
    arrived = bind_anchored(moving, [tangents[0], peer, np.True_], [handle])
    return results, tangents_of(results, received, arrived)


def _transpose_of_wait(call: Call, cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    handle, peer, _, *anchors = operands
    # The messages go back from the last to the first, as those of blocking calls do.
    sent, received = inexact(call.sent)[::-1], inexact(call.received)[::-1]
    if not ad.is_undefined_primal(handle) or not (sent or received):
        return cotangents_of(operands)
    shape = type_of(handle).shape
    if call.started == "isend":
        back = call.sibling("irecv", recv_tag=call.send_tag, received=entries(call.sent, sent))
    else:
        back = call.sibling("isend", send_tag=call.recv_tag)
    returning = list(map(ad.instantiate_zeros, entries(cotangents, received)))

    def start() -> Any:
        call = back._replace(handle_shape=shape)
        handle, _ = bind_anchored(call, [*returning, peer], known(anchors))
        return handle

    def null() -> Any:
        return jnp.zeros(shape, np.float32)

    # Nothing waits for the request if its start was not differentiated, so it must be null.
    if isinstance(peer, Tracer):
        started = lax.cond(peer != NOBODY, start, null)
    else:
        # Under a mesh, a `cond` would be compiled for all of its devices.
        started = start() if peer != NOBODY else null()
    return cotangents_of(operands, [0], [started])


def _transpose_of_start(
    call: Call, cotangents: Sequence[Any], operands: Sequence[Any]
) -> list[Any]:
    arrays, peers, _ = Operands.of(call, operands)
    types = list(map(type_of, arrays))
    sent, received = inexact(types)[::-1], inexact(call.received)[::-1]
    if type(cotangents[0]) is ad.Zero or not (sent or received):
        return cotangents_of(operands)
    check_peers_are_known(call, received)
    if call.op == "isend":
        expected = {"recv_tag": call.send_tag, "received": entries(types, sent)}
        wait = call.sibling("wait", started="irecv", **expected)
    else:
        given = {"send_tag": call.recv_tag, "sent": entries(call.received, received)}
        wait = call.sibling("wait", started="isend", **given)
    return cotangents_of(operands, sent, bind(wait, cotangents[0], *peers, np.True_))


def _first(value: Any, dim: int | None) -> Any:
    return value if dim is None else lax.index_in_dim(value, 0, dim, keepdims=False)
