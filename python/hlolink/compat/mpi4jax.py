"""mpi4jax's functions. A program moves over with `import hlolink.compat.mpi4jax as mpi4jax`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from mpi4py import MPI

import hlolink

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
_OPS = [(MPI.SUM, "sum"), (MPI.PROD, "prod"), (MPI.MIN, "min"), (MPI.MAX, "max")]
_OPS += [(MPI.BAND, "and"), (MPI.BOR, "or"), (MPI.BXOR, "xor")]
_LOGICAL_OPS = [(MPI.LAND, "and"), (MPI.LOR, "or"), (MPI.LXOR, "xor")]


def allgather(x: ArrayLike, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> Array:
    """All ranks' `x`, stacked."""
    return hlolink.allgather(_array(x)[None], comm=_comm(comm, token))


def allreduce(
    x: ArrayLike, op: MPI.Op, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """The reduction of all ranks' `x`."""
    return _reduced(functools.partial(hlolink.allreduce, comm=_comm(comm, token)), x, op)


def alltoall(x: ArrayLike, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> Array:
    """This rank's row of each rank's `x`, stacked."""
    comm = _comm(comm, token)
    return hlolink.alltoall(_rows(x, comm), comm=comm)


def barrier(*, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> None:
    """Holds back this rank's later calls until every rank has got here."""
    hlolink.barrier(_comm(comm, token))


def bcast(
    x: ArrayLike, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """The root's `x`."""
    return hlolink.bcast(x, root, _comm(comm, token))


def gather(x: ArrayLike, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN) -> Any:
    """On the root all ranks' `x`, stacked; elsewhere `x`."""
    comm = _comm(comm, token)
    stacked = hlolink.gather(_array(x)[None], root, comm=comm)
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
    peer, comm = _source(source), _comm(comm, token)
    return _received(functools.partial(hlolink.recv, x, peer, _tag(tag), comm), x, peer, status)


def reduce(
    x: ArrayLike, op: MPI.Op, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Any:
    """On the root the reduction of all ranks' `x`; elsewhere `x`."""
    comm = _comm(comm, token)
    total = _reduced(functools.partial(hlolink.reduce, root=root, comm=comm), x, op)
    return total if comm.Get_rank() == root else x


def scan(
    x: ArrayLike, op: MPI.Op, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """The reduction of this rank's `x` and those of the ranks before it."""
    return _reduced(functools.partial(hlolink.scan, comm=_comm(comm, token)), x, op)


def scatter(
    x: ArrayLike, root: int, *, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> Array:
    """This rank's row of the root's `x`. Off the root, `x` is like one row."""
    comm = _comm(comm, token)
    if comm.Get_rank() != root:
        x = jnp.broadcast_to(x, (comm.Get_size(), *jnp.shape(x)))
    return hlolink.scatter(_rows(x, comm), root, comm=comm)[0]


def send(
    x: ArrayLike, dest: int, *, tag: int = 0, comm: MPI.Comm | None = None, token: Any = _NO_TOKEN
) -> None:
    """Sends `x` to `dest`."""
    hlolink.send(x, _peer(dest), tag, _comm(comm, token))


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
    peer = _source(source)
    exchange = functools.partial(hlolink.sendrecv, sendbuf, _peer(dest), peer, _comm(comm, token))
    tagged = functools.partial(exchange, like=recvbuf, send_tag=sendtag, recv_tag=_tag(recvtag))
    return _received(tagged, recvbuf, peer, status)


def has_cuda_support() -> bool:
    """Every build has the CUDA targets."""
    return True


def has_sycl_support() -> bool:
    """No build has SYCL targets."""
    return False


def _comm(comm: MPI.Comm | None, token: Any) -> MPI.Comm:
    if token is not _NO_TOKEN:
        raise RuntimeError("calls are ordered without tokens; leave out the argument 'token'")
    hlolink.init(comm)
    return MPI.COMM_WORLD if comm is None else comm


def _array(x: ArrayLike) -> Array:
    """Even for an array, `jnp.asarray` takes nearly as long as a small eager call."""
    return x if isinstance(x, Array) else jnp.asarray(x)


def _reduced(function: Callable[[Any, str], Array], x: ArrayLike, op: MPI.Op) -> Array:
    x = _array(x)
    for known, name in _OPS:
        if op == known:
            return function(x, name)
    for known, name in _LOGICAL_OPS:
        if op == known:
            return jnp.asarray(function(x != 0, name), x.dtype)
    raise ValueError("op must be MPI's SUM, PROD, MIN, MAX, or a bitwise or logical AND, OR or XOR")


def _rows(x: ArrayLike, comm: MPI.Comm) -> ArrayLike:
    if jnp.shape(x)[:1] != (comm.Get_size(),):
        raise ValueError(f"x must have a row for each of {comm.Get_size()} ranks: {jnp.shape(x)}")
    return x


def _peer(peer: int) -> int:
    """Open MPI's ANY_SOURCE is -1, and MPICH's PROC_NULL is."""
    if peer < 0 and peer != MPI.PROC_NULL:
        raise ValueError(f"a peer must be a rank or MPI.PROC_NULL, not {peer}")
    return hlolink.NOBODY if peer < 0 else peer


def _source(source: int) -> int | None:
    return None if source == MPI.ANY_SOURCE else _peer(source)


def _tag(tag: int) -> int | None:
    return None if tag == MPI.ANY_TAG else tag


def _received(
    receive: Callable[..., Any], like: ArrayLike, source: int | None, status: MPI.Status | None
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
    return _array(like if source == hlolink.NOBODY else data)


def _fill(status: MPI.Status, nbytes: int, envelope: Any) -> None:
    source, tag = envelope.tolist()
    is_null = source == hlolink.NOBODY
    status.Set_source(MPI.PROC_NULL if is_null else source)
    status.Set_tag(MPI.ANY_TAG if is_null else tag)
    status.Set_elements(MPI.BYTE, 0 if is_null else nbytes)
