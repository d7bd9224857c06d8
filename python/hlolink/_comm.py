"""Turns what a user passes as `comm` into what a call carries."""

import functools
import itertools
import operator
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import jax

from . import _native, _runtime

if TYPE_CHECKING:
    from mpi4py import MPI

Comm: TypeAlias = "MPI.Comm | Sequence[Sequence[int]] | None"
"""The world, an mpi4py communicator, or groups of the world's ranks that hold each once."""


class Scope(NamedTuple):
    """The world has neither a name nor groups."""

    name: str | None
    groups: tuple[tuple[int, ...], ...] | None
    size: int


# Numbers the communicators that have each list of members.
_numbers: dict[str, Iterator[int]] = {}
# Threads may set up their first communicators at once.
_attribute_lock = threading.Lock()


def init(comm: Comm = None) -> None:
    """Starts MPI if need be, and sets up a communicator. All of its ranks must call it.

    Otherwise that happens when an op on it is first traced, which all of its ranks must then do.
    """
    resolve(comm)


def rank() -> int:
    """This process's rank in the world. `comm_rank` keeps a program the same on every rank."""
    return _runtime.ask("hlolink_rank")


def size() -> int:
    """The number of ranks in the world."""
    return _runtime.ask("hlolink_size")


def resolve(comm: Comm) -> Scope:
    if comm is None:
        return _world()
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and isinstance(comm, mpi.Comm):
        return _hosted(comm)
    try:
        groups = tuple(tuple(map(operator.index, group)) for group in comm)  # type: ignore[union-attr]
    except TypeError:
        raise TypeError(
            f"comm must be an mpi4py communicator or lists of ranks: {comm!r}"
        ) from None
    members = sorted(member for group in groups for member in group)
    if not members or not all(groups) or members != list(range(len(members))):
        raise ValueError(f"comm's groups must hold each rank from 0 up once: {comm!r}")
    _world()
    # A process that only exports a program is rank 0.
    own = next((group for group in groups if rank() in group), groups[0])
    return Scope(None, groups, len(own))


@functools.cache
def _world() -> Scope:
    _runtime.call("hlolink_init")
    return Scope(None, None, size())


def _hosted(comm: "MPI.Comm") -> Scope:
    from mpi4py import MPI

    if comm == MPI.COMM_NULL:
        raise ValueError("comm has been freed, or is MPI.COMM_NULL")
    if comm == MPI.COMM_WORLD:
        _check_world(comm.Get_rank(), comm.Get_size())
        return _world()
    with _attribute_lock:
        attribute = _attribute()
    scope = comm.Get_attr(attribute)
    if not isinstance(scope, Scope):
        if comm.Is_inter():
            raise ValueError("comm is an intercommunicator, which hlolink does not support")
        # The name is the same in any process that makes the same communicators in the same order,
        # so a saved program finds it.
        own, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
        members = _native.digest(repr(own.Translate_ranks(None, world)).encode())[:12]
        own.Free()
        world.Free()
        name = f"mpi4py-{members}-{next(_numbers.setdefault(members, itertools.count()))}"
        # Registering waits for the other ranks, who may be waiting in a call that is still queued.
        jax.effects_barrier()
        _runtime.call("hlolink_check_comm", comm.py2f(), comm.Get_rank(), comm.Get_size())
        _runtime.call("hlolink_register_comm", name.encode(), comm.py2f())
        scope = Scope(name, None, comm.Get_size())
        comm.Set_attr(attribute, scope)
    return scope


@functools.cache
def _check_world(their_rank: int, their_size: int) -> None:
    if (their_rank, their_size) != (rank(), size()):
        raise _runtime.Error(
            f"mpi4py says that this is rank {their_rank} of {their_size}, but hlolink says "
            f"{rank()} of {size()}, so they do not share an MPI; import mpi4py first"
        )


@functools.cache
def _attribute() -> int:
    """MPI drops an attribute with its communicator, whose handle it may then give to another."""
    from mpi4py import MPI

    return MPI.Comm.Create_keyval()
