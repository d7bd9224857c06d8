"""A `sendrecv` of a pytree under `vmap`, `jvp` and `grad`.

A leaf that is sent here may be any leaf of the peer's. So if one leaf is mapped or differentiated,
all are. The operands are the leaves, then the destinations, and then the sources.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from ._mpi import ANY_TAG, COTANGENT, PRIMAL, TANGENT, Call, MappedPeerError, bind


def jvp(call: Call, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    *leaves, destinations, sources = primals
    sent, received = _inexact(list(map(jax.typeof, leaves))), _inexact(call.received)
    _check_linear(call, sent, received)
    results = bind(call.marked(PRIMAL), *primals)
    moving = call.marked(TANGENT)._replace(
        send_tags=_entries(call.send_tags, sent),
        recv_tags=_entries(call.recv_tags, received),
        received=_entries(call.received, received),
    )
    operands = map(ad.instantiate_zeros, _entries(tangents, sent))
    arrived = bind(moving, *operands, _peers_at(destinations, sent), _peers_at(sources, received))
    moved: list[Any] = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    for index, tangent in zip(received, arrived, strict=True):
        moved[index] = tangent
    return results, moved


def transpose(call: Call, cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """The messages go back from the last to the first, as those of single calls would."""
    *leaves, destinations, sources = operands
    types = [leaf.aval if ad.is_undefined_primal(leaf) else jax.typeof(leaf) for leaf in leaves]
    sent, received = _inexact(types)[::-1], _inexact(call.received)[::-1]
    _check_linear(call, sent, received)
    back = call.marked(COTANGENT)._replace(
        send_tags=_entries(call.recv_tags, received),
        recv_tags=_entries(call.send_tags, sent),
        received=tuple(jax.core.ShapedArray(types[i].shape, types[i].dtype) for i in sent),
    )
    # A rank whose cotangent is zero must still take part.
    returning = map(ad.instantiate_zeros, _entries(cotangents, received))
    returned = bind(back, *returning, _peers_at(sources, received), _peers_at(destinations, sent))
    results: list[Any] = [None] * len(operands)
    for index, cotangent in zip(sent, returned, strict=True):
        if ad.is_undefined_primal(leaves[index]):
            results[index] = cotangent
    return results


def vmap(call: Call, operands: Sequence[Any], dims: Sequence[int | None]) -> tuple[Any, Any]:
    *leaves, destinations, sources = operands
    if any(dim is not None for dim in dims[-2:]):
        raise MappedPeerError
    mapped = list(zip(leaves, dims[:-2], strict=True))
    count = next(leaf.shape[dim] for leaf, dim in mapped if dim is not None)
    stacks = [
        jax.lax.broadcast(leaf, (count,)) if dim is None else jnp.moveaxis(leaf, dim, 0)
        for leaf, dim in mapped
    ]
    results = bind(call.receiving_stacks_of(count), *stacks, destinations, sources)
    return results, [0] * len(results)


def _check_linear(call: Call, sent: list[int], received: list[int]) -> None:
    if not (sent and received):
        raise TypeError(
            "hlolink.sendrecv has a derivative only if it both sends and receives real or "
            "complex numbers"
        )
    if ANY_TAG in _entries(call.recv_tags, received):
        raise TypeError("hlolink.sendrecv has no derivative when a pytree's leaf takes any tag")


def _inexact(types: Sequence[Any]) -> list[int]:
    """The indices of the arrays that have tangents."""
    return [index for index, one in enumerate(types) if jnp.issubdtype(one.dtype, jnp.inexact)]


def _entries(values: Sequence[Any], indices: list[int]) -> tuple[Any, ...]:
    return tuple(values[index] for index in indices)


def _peers_at(peers: Any, indices: list[int]) -> Any:
    return peers if indices == list(range(len(peers))) else jnp.asarray(peers)[np.array(indices)]
