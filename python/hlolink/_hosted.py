"""Registers mpi4py's communicators with the runtime, and frees each when mpi4py does."""

import ctypes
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

    # Its ranks in the world.
    members: tuple[int, ...]
    # What its calls carry. It may be that of a freed one, so that JAX compiles nothing anew.
    name: str
    # It is also known by this, which counts all that have had these members, freed or not.
    counted_name: str


# Both are by a communicator's members.
_counts: defaultdict[tuple[int, ...], Iterator[int]] = defaultdict(itertools.count)
_freed_names: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
# The freed names that have been set up again for a compiled function.
_restored: set[str] = set()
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
    registered = _choose_names(members_of(comm))
    name, counted_name = registered.name.encode(), registered.counted_name.encode()
    # Registering waits for the other ranks, who may be waiting in a call that is still queued.
    jax.effects_barrier()
    if registered.name in _restored:
        _restored.remove(registered.name)
        _give_back([registered.name])
    _runtime.call("hlolink_check_comm", comm.py2f(), comm.Get_rank(), comm.Get_size())
    _runtime.call("hlolink_register_comm", name, comm.py2f())
    if counted_name != name:
        _runtime.call("hlolink_alias_comm", counted_name, name)
    _threads.add_communicator([registered.name, registered.counted_name])
    return registered


def members_of(comm: "MPI.Comm") -> tuple[int, ...]:
    """Its ranks in the world."""
    from mpi4py import MPI

    own, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    ranks = own.Translate_ranks(None, world)
    own.Free()
    world.Free()
    return tuple(ranks)


def _choose_names(members: tuple[int, ...]) -> Registered:
    digest = _native.digest(repr(list(members)).encode())[:12]
    with _lock:
        counted_name = f"mpi4py-{digest}-{next(_counts[members])}"
        freed = _freed_names[members]
        return Registered(members, freed.pop() if freed else counted_name, counted_name)


def _free(_comm: "MPI.Comm", _attribute: int, registered: Registered) -> None:
    _give_back([registered.name, registered.counted_name])
    _threads.before_next_use(registered.name, functools.partial(_restore, registered))
    with _lock:
        _freed_names[registered.members].append(registered.name)


def _give_back(names: list[str]) -> None:
    _threads.remove_communicator(names)
    _runtime.call("hlolink_free_comm", names[0].encode())


def _restore(registered: Registered) -> None:
    """A compiled function may outlive the communicator that it was traced with."""
    count = len(registered.members)
    ranks = (ctypes.c_int32 * count)(*registered.members)
    jax.effects_barrier()
    _runtime.call("hlolink_register_ranks", registered.name.encode(), ranks, ctypes.c_size_t(count))
    _restored.add(registered.name)


@functools.cache
def _attribute() -> int:
    """MPI deletes a communicator's attributes when it is freed, and copies none to a duplicate."""
    from mpi4py import MPI

    return MPI.Comm.Create_keyval(delete_fn=_free)
