"""The blocking messages under `vmap`, `jvp` and `grad`.

A leaf that is sent here may be any leaf of the peer's. So if one leaf is mapped or differentiated,
all are.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from . import _trees
from ._mpi import (
    ANY_TAG,
    COTANGENT,
    PRIMAL,
    TANGENT,
    Call,
    MappedPeerError,
    Operands,
    bind,
    bind_anchored,
)
from ._rule_parts import (
    batch_size,
    cotangents_of,
    entries,
    inexact,
    known,
    nonzero,
    stacks,
    tangents_of,
    type_of,
)

REVERSED = {"send": "recv", "recv": "send", "sendrecv": "sendrecv", "exchange": "exchange"}


def jvp(call: Call, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    arrays, peers, anchors = Operands.of(call, primals)
    types = list(map(type_of, arrays))
    sent, received = inexact(types), inexact(call.received)
    if not sent and not received:
        # Only an anchor has a tangent, so the peer's call is not differentiated.
        results = bind(call, *primals)
        return results, tangents_of(results)
    check_peers_are_known(call, received)
    if call.op == "sendrecv" and call.received[0].dtype != types[0].dtype:
        raise TypeError("hlolink.sendrecv has a derivative only if it receives the dtype it sends")
    results = bind(call.marked(PRIMAL), *primals)

    moving, peers = _only(call.marked(TANGENT), peers, sent, received)
    operands = [*map(ad.instantiate_zeros, entries(tangents, sent)), *peers]
    tied = nonzero(Operands.of(call, tangents).anchors)
    if not sent:
        tied += reminders(entries(results, received))
    elif not received:
        tied += reminders([*arrays, *anchors])
    return results, tangents_of(results, received, bind_anchored(moving, operands, tied))


def transpose(call: Call, cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """The messages go back from the last to the first, as those of single calls would."""
    arrays, peers, anchors = Operands.of(call, operands)
    types = list(map(type_of, arrays))
    sent, received = inexact(types)[::-1], inexact(call.received)[::-1]
    if not sent and not received:
        return cotangents_of(operands)
    check_peers_are_known(call, received)
    call, peers = _only(call.marked(COTANGENT), peers, sent, received)
    back = call._replace(
        op=REVERSED[call.op],
        send_tags=call.recv_tags,
        recv_tags=call.send_tags,
        known_destinations=call.known_sources,
        known_sources=call.known_destinations,
        received=entries(types, sent),
    )
    if call.recv_tag != ANY_TAG:
        back = back._replace(send_tag=call.recv_tag, recv_tag=call.send_tag)
    # A rank whose cotangent is zero must still take part.
    returning = map(ad.instantiate_zeros, entries(cotangents, received))
    returned = bind_anchored(back, [*returning, *peers[::-1]], known(anchors))
    return cotangents_of(operands, sent, returned)


def vmap(call: Call, operands: Sequence[Any], dims: Sequence[int | None]) -> tuple[Any, Any]:
    results = bind_on_stacks(call, operands, dims)
    status = [None] if call.has_status else []
    return results, [0] * len(call.received) + status


def bind_on_stacks(call: Call, operands: Sequence[Any], dims: Sequence[int | None]) -> list[Any]:
    """Makes the call for a whole batch, which is the first axis of each message."""
    arrays, peers, anchors = Operands.of(call, operands)
    array_dims, peer_dims, _ = Operands.of(call, dims)
    if any(dim is not None for dim in peer_dims):
        raise MappedPeerError(call)
    count = batch_size(operands, dims)
    return bind(call.on_stacks_of(count), *stacks(arrays, array_dims, count), *peers, *anchors)


def reminders(values: Sequence[Any]) -> list[Any]:
    """Empty anchors for a derivative's message, from the values of the message that it belongs to.

    One side of a lone message has no operand. With these on both sides, an outer `vmap` or
    derivative reaches both if it reaches the values' message.
    """
    return [jnp.ravel(value)[:0] for value in _trees.traced(values)]


def check_peers_are_known(call: Call, received: list[int]) -> None:
    """A cotangent must go back to where the value came from, with its tag."""
    if call.any_source:
        what = "from any source"
    elif call.facts.is_batch and ANY_TAG in entries(call.recv_tags, received):
        what = "a pytree whose leaf takes any tag"
    elif call.recv_tag == ANY_TAG and call.op != "sendrecv":
        what = "with any tag"
    else:
        return
    raise TypeError(f"{call.name} has no derivative when it receives {what}")


def _only(
    call: Call, peers: list[Any], sent: list[int], received: list[int]
) -> tuple[Call, list[Any]]:
    """The call for just these of its messages and with no status, and its peers."""
    call = call._replace(received=entries(call.received, received), has_status=False)
    if not call.facts.is_batch:
        return call, peers
    call = call._replace(
        send_tags=entries(call.send_tags, sent), recv_tags=entries(call.recv_tags, received)
    )
    if call.known_destinations:
        call = call._replace(known_destinations=entries(call.known_destinations, sent))
    if call.known_sources:
        call = call._replace(known_sources=entries(call.known_sources, received))
    destinations, sources = peers
    return call, [_peers_at(destinations, sent), _peers_at(sources, received)]


def _peers_at(peers: Any, indices: list[int]) -> Any:
    if indices == list(range(len(peers))):
        return peers
    return jnp.asarray(peers)[np.array(indices, np.int32)]
