"""Turns what a user passes as `comm` into what a call carries."""

import functools
import operator
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from . import _hosted, _runtime

if TYPE_CHECKING:
    from mpi4py import MPI

Comm: TypeAlias = "MPI.Comm | Sequence[Sequence[int]] | None"
"""The world, an mpi4py communicator, or groups of the world's ranks that hold each once."""


class Scope(NamedTuple):
    """The world has neither a name nor groups."""

    name: str | None
    groups: tuple[tuple[int, ...], ...] | None
    size: int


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
        return _of_mpi4py(mpi, comm)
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


def rank_in(comm: Comm) -> int:
    """This process's rank in a communicator."""
    scope = resolve(comm)
    if scope.name is not None:
        return comm.Get_rank()  # type: ignore[union-attr]
    if scope.groups is None:
        return rank()
    return next((group.index(rank()) for group in scope.groups if rank() in group), 0)


@functools.cache
def _world() -> Scope:
    _runtime.call("hlolink_init")
    return Scope(None, None, size())


def _of_mpi4py(mpi: ModuleType, comm: "MPI.Comm") -> Scope:
    if comm == mpi.COMM_NULL:
        raise ValueError("comm has been freed, or is MPI.COMM_NULL")
    if comm == mpi.COMM_WORLD:
        _check_world(comm.Get_rank(), comm.Get_size())
        return _world()
    return Scope(_hosted.name_of(comm), None, comm.Get_size())


@functools.cache
def _check_world(their_rank: int, their_size: int) -> None:
    if (their_rank, their_size) != (rank(), size()):
        raise _runtime.Error(
            f"mpi4py says that this is rank {their_rank} of {their_size}, but hlolink says "
            f"{rank()} of {size()}, so they do not share an MPI; import mpi4py first"
        )
