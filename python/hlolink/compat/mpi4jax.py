"""mpi4jax's functions, on hlolink. After `hlolink.compat.install()` they are `mpi4jax`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from mpi4py import MPI

import hlolink

from .._trees import as_array
from . import _peers
from ._reductions import reduced
from ._utils import has_cuda_support, has_sycl_support, unpack_hashable

__all__ = [
    "allgather",
    "allreduce",
    "alltoall",
    "barrier",
    "bcast",
    "gather",
    "has_cuda_support",
    "has_sycl_support",
    "recv",
    "reduce",
    "scan",
    "scatter",
    "send",
    "sendrecv",
]

_NO_TOKEN: Any = object()


def allgather(x: ArrayLike, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> Array:
    """All ranks' `x`, stacked."""
    return as_array(hlolink.allgather(as_array(x)[None], comm=_comm(comm, token)))


def allreduce(
    x: ArrayLike, op: MPI.Op, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """The reduction of all ranks' `x`."""
    return reduced(functools.partial(hlolink.allreduce, comm=_comm(comm, token)), as_array(x), op)


def alltoall(x: ArrayLike, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> Array:
    """This rank's row of each rank's `x`, stacked."""
    comm = _comm(comm, token)
    return as_array(hlolink.alltoall(_rows(x, comm), comm=comm))


def barrier(*, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> None:
    """Holds back this rank's later calls until every rank has got here."""
    hlolink.barrier(_comm(comm, token))


def bcast(
    x: ArrayLike, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """The root's `x`."""
    return as_array(hlolink.bcast(as_array(x), root, _comm(comm, token)))


def gather(x: ArrayLike, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> Any:
    """On the root all ranks' `x`, stacked; elsewhere `x`."""
    root, comm = _fixed("gather's root", root), _comm(comm, token)
    stacked = hlolink.gather(as_array(x)[None], root, comm=comm)
    return stacked if comm.Get_rank() == root else x


def recv(
    x: ArrayLike,
    source: int = MPI.ANY_SOURCE,
    *,
    tag: int = MPI.ANY_TAG,
    comm: MPI.Comm | None = None,
    status: MPI.Status | None = None,
    token: Any = _NO_TOKEN,
) -> Array:
    """An array like `x`, from `source`."""
    peer, comm = _peers.source(source), _comm(comm, token)
    return _received(functools.partial(hlolink.recv, x, peer, _tag(tag), comm), x, peer, status)


def reduce(
    x: ArrayLike, op: MPI.Op, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Any:
    """On the root the reduction of all ranks' `x`; elsewhere `x`."""
    root, comm = _fixed("reduce's root", root), _comm(comm, token)
    total = reduced(functools.partial(hlolink.reduce, root=root, comm=comm), as_array(x), op)
    return total if comm.Get_rank() == root else x


def scan(
    x: ArrayLike, op: MPI.Op, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """The reduction of this rank's `x` and those of the ranks before it."""
    return reduced(functools.partial(hlolink.scan, comm=_comm(comm, token)), as_array(x), op)


def scatter(
    x: ArrayLike, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """This rank's row of the root's `x`. Off the root, `x` is like one row."""
    root, comm = _fixed("scatter's root", root), _comm(comm, token)
    if comm.Get_rank() != root:
        x = jnp.broadcast_to(x, (comm.Get_size(), *jnp.shape(x)))
    return as_array(hlolink.scatter(_rows(x, comm), root, comm=comm))[0]


def send(
    x: ArrayLike, dest: int, *, tag: int = 0, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> None:
    """Sends `x` to `dest`."""
    hlolink.send(x, _peers.peer(dest), _fixed("a tag", tag), _comm(comm, token))


def sendrecv(
    sendbuf: ArrayLike,
    recvbuf: ArrayLike,
    source: int,
    dest: int,
    *,
    sendtag: int = 0,
    recvtag: int = MPI.ANY_TAG,
    comm: MPI.Comm | None = None,
    status: MPI.Status | None = None,
    token: Any = _NO_TOKEN,
) -> Array:
    """Sends `sendbuf` to `dest`, while it receives an array like `recvbuf` from `source`."""
    peer, comm, sendtag = _peers.source(source), _comm(comm, token), _fixed("a tag", sendtag)
    exchange = functools.partial(hlolink.sendrecv, sendbuf, _peers.peer(dest), peer, comm)
    tagged = functools.partial(exchange, like=recvbuf, send_tag=sendtag, recv_tag=_tag(recvtag))
    return _received(tagged, recvbuf, peer, status)


def _comm(comm: MPI.Comm | None, token: Any) -> MPI.Comm:
    if token is not _NO_TOKEN:
        raise RuntimeError("calls are ordered without tokens; leave out the argument 'token'")
    comm = unpack_hashable(comm)
    hlolink.init(comm)
    return MPI.COMM_WORLD if comm is None else comm


def _rows(x: ArrayLike, comm: MPI.Comm) -> ArrayLike:
    if jnp.shape(x)[:1] != (comm.Get_size(),):
        raise ValueError(f"x must have a row for each of {comm.Get_size()} ranks: {jnp.shape(x)}")
    return x


def _fixed(what: str, number: int) -> int:
    if isinstance(number, jax.core.Tracer):
        raise TypeError(
            f"{what} is fixed when a function is compiled, so it cannot be traced; "
            "pass a Python integer, as with jit's static_argnums"
        )
    return operator.index(number)


def _tag(tag: int) -> int | None:
    tag = _fixed("a tag", tag)
    return None if tag == MPI.ANY_TAG else tag


def _received(
    receive: Callable[..., Any], like: ArrayLike, source: Any, status: MPI.Status | None
) -> Array:
    if status is None:
        data = receive()
    else:
        data, envelope = receive(status=True)
        fill = functools.partial(_fill, status, data.size * data.dtype.itemsize)
        if isinstance(envelope, jax.core.Tracer):
            jax.debug.callback(fill, envelope, ordered=True)
        else:
            fill(envelope)
    # MPI leaves the buffer as it is.
    if isinstance(source, jax.core.Tracer):
        return jnp.where(source.astype(int) == hlolink.NOBODY, like, data)
    return as_array(like if source == hlolink.NOBODY else data)


def _fill(status: MPI.Status, nbytes: int, envelope: Any) -> None:
    source, tag = envelope.tolist()
    is_null = source == hlolink.NOBODY
    status.Set_source(MPI.PROC_NULL if is_null else source)
    status.Set_tag(MPI.ANY_TAG if is_null else tag)
    status.Set_elements(MPI.BYTE, 0 if is_null else nbytes)
