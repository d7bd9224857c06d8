"""Registers mpi4py's communicators with the runtime, and frees each when mpi4py does."""

import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax

from . import _native, _runtime, _threads

if TYPE_CHECKING:
    from mpi4py import MPI


class Registered(NamedTuple):
    """A communicator's names are the same in any process that makes the same ones in the same
    order, so a saved program finds it."""

    # A hash of the list of its ranks in the world.
    members: str
    # What its calls carry. It may be that of a freed one, so that JAX compiles nothing anew.
    name: str
    # It is also known by this, which counts all that have had these members, freed or not.
    counted_name: str


# Both are by a communicator's members.
_counts: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
_freed_names: defaultdict[str, list[str]] = defaultdict(list)
# Threads may set up communicators at once.
_lock = threading.RLock()


def name_of(comm: "MPI.Comm") -> str:
    """The name for a call on it. The first time, all of its ranks must ask."""
    with _lock:
        attribute = _attribute()
    registered = comm.Get_attr(attribute)
    if not isinstance(registered, Registered):
        registered = _register(comm)
        comm.Set_attr(attribute, registered)
    return registered.name


def _register(comm: "MPI.Comm") -> Registered:
    if comm.Is_inter():
        raise ValueError("comm is an intercommunicator, which hlolink does not support")
    registered = _choose_names(_members(comm))
    name, counted_name = registered.name.encode(), registered.counted_name.encode()
    # Registering waits for the other ranks, who may be waiting in a call that is still queued.
    jax.effects_barrier()
    _runtime.call("hlolink_check_comm", comm.py2f(), comm.Get_rank(), comm.Get_size())
    _runtime.call("hlolink_register_comm", name, comm.py2f())
    if counted_name != name:
        _runtime.call("hlolink_alias_comm", counted_name, name)
    _threads.add_communicator([registered.name, registered.counted_name])
    return registered


def _members(comm: "MPI.Comm") -> str:
    from mpi4py import MPI

    own, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    ranks = own.Translate_ranks(None, world)
    own.Free()
    world.Free()
    return _native.digest(repr(ranks).encode())[:12]


def _choose_names(members: str) -> Registered:
    with _lock:
        counted_name = f"mpi4py-{members}-{next(_counts[members])}"
        freed = _freed_names[members]
        return Registered(members, freed.pop() if freed else counted_name, counted_name)


def _free(_comm: "MPI.Comm", _attribute: int, registered: Registered) -> None:
    _threads.remove_communicator([registered.name, registered.counted_name])
    _runtime.call("hlolink_free_comm", registered.name.encode())
    with _lock:
        _freed_names[registered.members].append(registered.name)


@functools.cache
def _attribute() -> int:
    """MPI deletes a communicator's attributes when it is freed, and copies none to a duplicate."""
    from mpi4py import MPI

    return MPI.Comm.Create_keyval(delete_fn=_free)
