"""The `mpi` ops as functions."""

import operator
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

# Importing these gives JAX the primitive's rules.
from . import _control_flow, _mpi_lowering, _peers, _rules  # noqa: F401
from ._comm import Comm, resolve
from ._lowering import array_type, check_array, site
from ._mpi import ANY_TAG, Call, bind

# The package exports these.
__all__ = [
    "NOBODY",
    "allgather",
    "allreduce",
    "alltoall",
    "barrier",
    "bcast",
    "comm_rank",
    "comm_size",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "scan",
    "scatter",
    "send",
    "sendrecv",
    "varying",
]

NOBODY = -1
"""The peer that a message to does nothing, and a message from is zeros."""

Tree = TypeVar("Tree")
Hints: TypeAlias = Mapping[str, str | int | bool] | None


def allreduce(
    x: Tree, op: str = "sum", comm: Comm = None, *, plan: str | None = None, hints: Hints = None
) -> Tree:
    """Gives every rank the reduction of all ranks' `x`. A pytree travels as one call.

    `op` is sum, prod, min, max, and, or or xor.
    """
    return _on_leaves(_call("allreduce", comm, plan, hints, reduction=op), x)


def varying(x: Tree, comm: Comm = None) -> Tree:
    """Gives `x`, which all ranks have alike, for each to use in its own way.

    It moves nothing, but its gradient is the sum of all ranks' cotangents.
    """
    return _on_leaves(_call("allreduce", comm, is_transposed=True), x)


def reduce(x: ArrayLike, op: str = "sum", root: int = 0, comm: Comm = None) -> Array:
    """Gives the root the reduction of all ranks' `x`, and the others zeros."""
    return _collective(_call("reduce", comm, reduction=op, root=root), x)


def scan(x: ArrayLike, op: str = "sum", comm: Comm = None) -> Array:
    """Gives each rank the reduction of its own `x` and those of the ranks before it."""
    return _collective(_call("scan", comm, reduction=op), x)


def bcast(
    x: ArrayLike, root: int = 0, comm: Comm = None, *, plan: str | None = None, hints: Hints = None
) -> Array:
    """Gives every rank the root's `x`."""
    return _collective(_call("bcast", comm, plan, hints, root=root), x)


def allgather(
    x: ArrayLike, axis: int = 0, comm: Comm = None, *, plan: str | None = None, hints: Hints = None
) -> Array:
    """Gives every rank all ranks' `x`, joined along an axis. A scalar counts as a list of one."""
    return _collective(_call("allgather", comm, plan, hints, concat_axis=axis), x)


def gather(x: ArrayLike, root: int = 0, axis: int = 0, comm: Comm = None) -> Array:
    """Gives the root all ranks' `x`, joined along an axis, and the others zeros."""
    return _collective(_call("gather", comm, root=root, concat_axis=axis), x)


def scatter(x: ArrayLike, root: int = 0, axis: int = 0, comm: Comm = None) -> Array:
    """Cuts the root's `x` along an axis, and gives each rank its block. All pass the same shape."""
    return _collective(_call("scatter", comm, root=root, split_axis=axis), x)


def reduce_scatter(
    x: ArrayLike,
    op: str = "sum",
    axis: int = 0,
    comm: Comm = None,
    *,
    plan: str | None = None,
    hints: Hints = None,
) -> Array:
    """Cuts the reduction of all ranks' `x` along an axis, and gives each rank its block."""
    return _collective(_call("reduce_scatter", comm, plan, hints, reduction=op, split_axis=axis), x)


def alltoall(
    x: ArrayLike,
    split_axis: int = 0,
    concat_axis: int = 0,
    comm: Comm = None,
    *,
    plan: str | None = None,
    hints: Hints = None,
) -> Array:
    """Cuts `x` into a block for each rank, and joins the blocks that this rank gets."""
    call = _call("alltoall", comm, plan, hints, split_axis=split_axis, concat_axis=concat_axis)
    return _collective(call, x)


def send(x: ArrayLike, dest: ArrayLike, tag: int = 0, comm: Comm = None) -> None:
    """Sends `x`. It may wait until `dest`, which may be traced, receives it."""
    call = _call("send", comm, send_tag=_tag(tag))
    bind(call, _array(x), _peer(call, dest))


def recv(
    like: Any,
    source: ArrayLike | None,
    tag: int | None = 0,
    comm: Comm = None,
    *,
    status: bool = False,
) -> Any:
    """Receives an array with the shape and the dtype of `like`.

    A `source` or a `tag` of None matches any. With `status` it gives a pair: the array, and the
    message's source and tag as an array of two.
    """
    call = _receiving(_call("recv", comm), like, source, tag, status)
    template = like if isinstance(like, jax.core.Tracer) else np.zeros(0, bool)
    return _one_or_pair(bind(call, template, *_source(call, source)))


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
    """Sends `x` while it receives an array like `like`, or else like `x`. See `send` and `recv`.

    A pytree travels as one call, with a message for each leaf. The peers and the tags are then one
    for all leaves, or pytrees that have one for each.
    """
    if isinstance(x, Array) or jax.tree_util.all_leaves([x]):
        call, x = _call("sendrecv", comm, send_tag=_tag(send_tag)), _array(x)
        call = _receiving(call, x if like is None else like, source, recv_tag, status)
        return _one_or_pair(bind(call, x, _peer(call, dest), *_source(call, source)))

    leaves, structure = jax.tree.flatten(x)
    sources = _for_each_leaf("source", source, x)
    if status or any(peer is None for peer in sources):
        raise TypeError("sendrecv gives a status, or receives from any source, only for one array")
    leaves = [_array(leaf) for leaf in leaves]
    call = _call(
        "exchange",
        comm,
        send_tags=tuple(map(_tag, _for_each_leaf("send_tag", send_tag, x))),
        recv_tags=tuple(map(_tag_or_any, _for_each_leaf("recv_tag", recv_tag, x))),
        received=tuple(map(_type_of, leaves if like is None else _for_each_leaf("like", like, x))),
    )
    if not leaves:
        return x
    peers = _peer_list(call, _for_each_leaf("dest", dest, x)), _peer_list(call, sources)
    return jax.tree.unflatten(structure, bind(call, *leaves, *peers))


def barrier(comm: Comm = None) -> None:
    """Holds back this rank's later calls until every rank has got here."""
    bind(_call("barrier", comm))


def comm_rank(comm: Comm = None) -> Array:
    """This rank, as a value that is read when the program runs."""
    return bind(_call("comm_rank", comm))[0]


def comm_size(comm: Comm = None) -> Array:
    """The number of ranks, as a value that is read when the program runs."""
    return bind(_call("comm_size", comm))[0]


def _call(op: str, comm: Comm, plan: str | None = None, hints: Hints = None, **more: Any) -> Call:
    if hints is not None:
        texts = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in hints.items()}
        more["hints"] = tuple(sorted(texts.items()))
    if not isinstance(more.get("reduction", ""), str):
        raise TypeError(
            "op must be a name such as 'sum'; hlolink.compat.mpi4jax takes mpi4py's ops"
        )
    return Call(op, site(), *resolve(comm), plan=plan, **more)


def _array(x: Any, reduction: str | None = None) -> Array:
    if not jax.tree_util.all_leaves([x]):
        raise TypeError(
            f"expected an array, not a {type(x).__name__}; "
            "only allreduce and sendrecv take a pytree"
        )
    array = x if isinstance(x, Array) else jnp.asarray(x)
    check_array(array, reduction)
    return array


def _on_leaves(call: Call, tree: Tree) -> Tree:
    leaves, structure = jax.tree.flatten(tree)
    leaves = [_array(leaf, None if call.is_transposed else call.reduction) for leaf in leaves]
    return jax.tree.unflatten(structure, leaves and bind(call, *leaves))  # type: ignore[no-any-return]


def _collective(call: Call, x: ArrayLike) -> Array:
    x = _array(x, call.reduction if call.facts.reduces else None)
    if not 0 <= (root := operator.index(call.root)) < call.size:
        raise ValueError(f"root is {root}, but the communicator has {call.size} ranks")
    if call.facts.splits or call.facts.joins:
        x = x if x.ndim else x[None]
        split, concat = (
            np.lib.array_utils.normalize_axis_index(axis, x.ndim)
            for axis in (call.split_axis, call.concat_axis)
        )
        call = call._replace(split_axis=split, concat_axis=concat)
    return bind(call._replace(root=root), x)[0]


def _tag(tag: int) -> int:
    if not 0 <= (tag := operator.index(tag)) < 2**31:
        raise ValueError(f"a tag must be from 0 to 2^31 - 1, not {tag}")
    return tag


def _tag_or_any(tag: int | None) -> int:
    return ANY_TAG if tag is None else _tag(tag)


def _receiving(
    call: Call, like: Any, source: ArrayLike | None, tag: int | None, status: bool
) -> Call:
    return call._replace(
        received=(_type_of(like),),
        any_source=source is None,
        recv_tag=_tag_or_any(tag),
        has_status=status,
    )


def _type_of(like: Any) -> Any:
    return array_type(like if isinstance(like, jax.ShapeDtypeStruct) else jax.typeof(like))


def _for_each_leaf(name: str, value: Any, tree: Any) -> list[Any]:
    """`value` has the structure of `tree`, or stands for whole branches of it."""
    try:
        whole = jax.tree.broadcast(value, tree, is_leaf=lambda node: node is None)
    except ValueError as error:
        raise ValueError(
            f"{name} must be one value, or a pytree with one for each leaf of x: {error}"
        ) from None
    return list(jax.tree.structure(tree).flatten_up_to(whole))


def _peer_list(call: Call, peers: list[Any]) -> Any:
    numbers = [_peer(call, peer) for peer in peers]
    if not any(isinstance(number, Array) for number in numbers):
        return np.array(numbers)
    return jnp.stack([_peers.narrowed(number, call.site) for number in numbers])


def _source(call: Call, source: ArrayLike | None) -> list[Any]:
    return [] if source is None else [_peer(call, source)]


def _peer(call: Call, peer: ArrayLike) -> Any:
    if peer is None or jnp.shape(peer) or not jnp.issubdtype(jnp.result_type(peer), jnp.integer):
        raise TypeError(f"a peer must be one integer, not {peer!r}")
    if isinstance(peer, Array):
        # A wider one is checked when the program runs.
        return peer.astype(np.int32) if np.can_cast(peer.dtype, np.int32) else peer
    if not NOBODY <= (number := operator.index(peer)) < call.size:  # type: ignore[arg-type]
        hint = "; for MPI's PROC_NULL and ANY_SOURCE use hlolink.NOBODY and None" * (number < 0)
        raise ValueError(f"a peer is {number}, but the communicator has {call.size} ranks{hint}")
    return np.int32(number)


def _one_or_pair(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
