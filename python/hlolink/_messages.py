"""The blocking messages as functions. A pytree is one call, with a message for each leaf."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import _arguments, _peers, _requests, _trees
from ._comm import Comm
from ._mpi import Call, bind, bind_anchored, plain_type
from ._trees import Layout


def send(x: Any, dest: Any, tag: Any = 0, comm: Comm = None) -> None:
    """Sends `x`. It may wait until `dest`, which may be traced, receives it.

    For a pytree, a peer or a tag is one for all leaves, or a pytree that has one for each.
    """
    arrays, layout = _trees.flatten(x)
    if layout.is_one_leaf:
        call = _arguments.call("send", comm, send_tag=_arguments.tag(tag))
        bind(call, *arrays, _arguments.peer(call, dest))
    elif arrays:
        tags = tuple(map(_arguments.tag, _for_each_leaf("tag", tag, x)))
        call = _arguments.call("exchange", comm, send_tags=tags)
        bind(call, *arrays, _peer_list(call, _for_each_leaf("dest", dest, x)), _peer_list(call, []))


def recv(
    like: Any,
    source: Any,
    tag: Any = 0,
    comm: Comm = None,
    *,
    status: bool = False,
    depends_on: Any = None,
) -> Any:
    """Receives an array or a pytree with the shapes and the dtypes of `like`. See `send`.

    A `source` or a `tag` of None matches any. With `status` it gives a pair: the data, and the
    message's source and tag as an array of two.

    JAX cannot see that a message depends on another rank's input. It is differentiated, or mapped
    by `vmap`, if `like` is or anything in `depends_on` is. Do the same with its send.
    """
    types, layout = _trees.types(like)
    anchors = _trees.traced(like, depends_on)
    if layout.is_one_leaf:
        call = _receiving(_arguments.call("recv", comm), types, source, tag, status)
        return _with_status(layout, bind_anchored(call, _source(call, source), anchors))
    if status or source is None:
        # Only a request takes all of its messages from whoever sent the first.
        request = _requests.irecv(like, source, tag, comm, depends_on=depends_on)
        return _requests.wait(request, status=status)
    if not types:
        return like
    tags = tuple(map(_arguments.tag_or_any, _for_each_leaf("tag", tag, like)))
    call = _arguments.call("exchange", comm, recv_tags=tags, received=types)
    peers = _peer_list(call, []), _peer_list(call, _for_each_leaf("source", source, like))
    return layout.rebuild(bind_anchored(call, peers, anchors))


def sendrecv(
    x: Any,
    dest: Any,
    source: Any,
    comm: Comm = None,
    *,
    like: Any = None,
    send_tag: Any = 0,
    recv_tag: Any = 0,
    status: bool = False,
) -> Any:
    """Sends `x` while it receives a value like `like`, or else like `x`. See `send` and `recv`."""
    arrays, layout = _trees.flatten(x)
    if like is None:
        types = tuple(plain_type(jax.typeof(array)) for array in arrays)
    else:
        likes = layout.structure.unflatten(_for_each_leaf("like", like, x))
        types, layout = _trees.types(likes)
    if layout.is_one_leaf:
        call = _arguments.call("sendrecv", comm, send_tag=_arguments.tag(send_tag))
        call = _receiving(call, types, source, recv_tag, status)
        peers = [_arguments.peer(call, dest), *_source(call, source)]
        return _with_status(layout, bind(call, *arrays, *peers))

    sources = _for_each_leaf("source", source, x)
    if status or any(peer is None for peer in sources):
        raise TypeError("sendrecv gives a status, or receives from any source, only for one array")
    call = _arguments.call(
        "exchange",
        comm,
        send_tags=tuple(map(_arguments.tag, _for_each_leaf("send_tag", send_tag, x))),
        recv_tags=tuple(map(_arguments.tag_or_any, _for_each_leaf("recv_tag", recv_tag, x))),
        received=types,
    )
    if not arrays:
        return x
    peers = [_peer_list(call, _for_each_leaf("dest", dest, x)), _peer_list(call, sources)]
    return layout.rebuild(bind(call, *arrays, *peers))


def _receiving(
    call: Call, types: tuple[Any, ...], source: Any, tag: int | None, status: bool
) -> Call:
    return call._replace(
        received=types,
        any_source=source is None,
        recv_tag=_arguments.tag_or_any(tag),
        has_status=status,
    )


def _for_each_leaf(name: str, value: Any, tree: Any) -> list[Any]:
    """`value` has the structure of `tree`, or stands for whole branches of it."""
    structure: Any = jax.tree.structure(tree)
    if jax.tree_util.all_leaves([value]):
        return [value] * int(structure.num_leaves)
    try:
        whole = jax.tree.broadcast(value, tree, is_leaf=lambda node: node is None)
    except ValueError as error:
        raise ValueError(
            f"{name} must be one value, or a pytree with one for each leaf: {error}"
        ) from None
    return list(structure.flatten_up_to(whole))


def _peer_list(call: Call, peers: list[Any]) -> Any:
    numbers = [_arguments.peer(call, peer) for peer in peers]
    if not any(isinstance(number, Array) for number in numbers):
        return np.array(numbers, np.int32)
    return jnp.stack([_peers.narrowed(number, call.site) for number in numbers])


def _source(call: Call, source: Any) -> list[Any]:
    return [] if source is None else [_arguments.peer(call, source)]


def _with_status(layout: Layout, results: Sequence[Array]) -> Any:
    """One message, or a pair of that and its status."""
    data = layout.rebuild(results[:1])
    return data if len(results) == 1 else (data, results[1])
