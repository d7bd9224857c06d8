"""Ranks as a Cartesian grid: their peers, their rows and columns, and their blocks of an array."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from . import _comm, _hosted
from ._balance import balanced_counts
from ._mpi import NOBODY

if TYPE_CHECKING:
    from mpi4py import MPI

Number: TypeAlias = Any
"""A Python integer, or a traced one if it depends on a traced rank."""

# No job has this rank, so the runtime refuses a message to it or from it.
_NO_SUCH_RANK = 2**31 - 1


class Shift(NamedTuple):
    """The peers in the order in which `sendrecv` takes them. mpi4py's `Shift` has the other."""

    dest: Number
    source: Number


class Block(NamedTuple):
    """A rank's part of a length."""

    start: Number
    length: Number


class Grid:
    """Ranks laid out as MPI's Cartesian communicators have them: the last axis changes fastest.

    `periodic` is one flag for all axes, or one for each. The ranks are those of `comm`, which is an
    mpi4py communicator or else the world, and the grid must hold them all. A grid has the
    attributes `shape`, `periodic`, `comm`, `rank` and `size`.

    With `rank`, which may be traced, it is the grid as that rank sees it. Its size is then not
    compared with this job's, so one process can export a program for many.
    """

    def __init__(
        self,
        shape: Sequence[int],
        periodic: bool | Sequence[bool] = False,
        comm: "MPI.Intracomm | None" = None,
        *,
        rank: Number | None = None,
    ) -> None:
        self.shape = _integers("a grid's shape", shape)
        if not self.shape or min(self.shape) < 1:
            raise ValueError(f"a grid needs an axis, and a rank or more along each, not {shape}")
        self.size = math.prod(self.shape)
        flags = np.full(len(self.shape), periodic) if np.ndim(periodic) == 0 else periodic
        self.periodic = tuple(map(bool, self._for_each_axis("periodic", flags)))
        self.comm = _checked_comm(comm)
        self.rank = self._own_rank() if rank is None else self._checked_rank(rank)

    @classmethod
    def from_comm(cls, comm: "MPI.Cartcomm") -> "Grid":
        """The grid of an mpi4py `Cartcomm`. Its peers are for calls that pass that as `comm`."""
        _checked_comm(comm)
        if not hasattr(comm, "Get_topo"):
            raise TypeError(f"comm must be a Cartcomm, as Create_cart gives, not {comm!r}")
        shape, periodic, _ = comm.Get_topo()
        return cls(shape, [bool(flag) for flag in periodic], comm)

    def __repr__(self) -> str:
        return f"hlolink.Grid({self.shape}, periodic={self.periodic}, rank={self.rank})"

    def at(self, rank: Number) -> "Grid":
        """The grid as another rank sees it, or one that is traced, such as `comm_rank()`."""
        return Grid(self.shape, self.periodic, self.comm, rank=rank)

    @property
    def coords(self) -> tuple[Number, ...]:
        """This rank's place along each axis."""
        return tuple(
            self.rank // math.prod(self.shape[axis + 1 :]) % length
            for axis, length in enumerate(self.shape)
        )

    def peer(self, offset: Sequence[int]) -> Number:
        """The rank that is so many steps away along each axis, or `NOBODY` past an edge."""
        steps = self._for_each_axis("an offset", _integers("an offset", offset))
        peer, is_inside = 0, True
        for axis, place in enumerate(self.coords):
            length, moved = self.shape[axis], place + steps[axis]
            if not self.periodic[axis]:
                is_inside &= (moved >= 0) & (moved < length)
            peer = peer * length + moved % length
        if isinstance(self.rank, int):
            return peer if is_inside else NOBODY
        is_in_grid = (self.rank >= 0) & (self.rank < self.size)
        return jnp.where(is_in_grid, jnp.where(is_inside, peer, NOBODY), _NO_SUCH_RANK)

    def shift(self, axis: int, steps: int = 1) -> Shift:
        """`(dest, source)` for a move along an axis, as in `sendrecv(x, *grid.shift(axis))`."""
        offset = [0] * len(self.shape)
        offset[self._axis(axis)] = steps
        return Shift(dest=self.peer(offset), source=self.peer([-step for step in offset]))

    def groups(self, *axes: int) -> tuple[tuple[int, ...], ...]:
        """A `comm` whose groups extend along these axes: in two dimensions, 1 gives the rows.

        A rank's number in its group follows its place along the axes, in the order given.
        """
        along = [self._axis(axis) for axis in axes]
        if not along or len(set(along)) < len(along):
            raise ValueError(f"groups needs one axis or more, each once, not {axes}")
        ranks = np.reshape(self._world_ranks(), self.shape)
        ranks = np.moveaxis(ranks, along, range(-len(along), 0))
        members = math.prod(self.shape[axis] for axis in along)
        return tuple(map(tuple, ranks.reshape(-1, members).tolist()))

    def counts(self, axis: int, length: int) -> tuple[int, ...]:
        """How much of a length each place along an axis has. See `balanced_counts`."""
        return balanced_counts(length, self.shape[self._axis(axis)])

    def block(self, axis: int, length: int) -> Block:
        """`(start, length)` of this rank's part of a length that `counts` splits along an axis."""
        counts, place = self.counts(axis, length), self.coords[self._axis(axis)]
        if isinstance(place, int):
            return Block(sum(counts[:place]), counts[place])
        starts = np.cumsum([0, *counts])
        return Block(jnp.asarray(starts)[place], jnp.asarray(counts)[place])

    def _axis(self, axis: int) -> int:
        if not -len(self.shape) <= operator.index(axis) < len(self.shape):
            raise ValueError(f"a grid of shape {self.shape} has no axis {axis}")
        return axis % len(self.shape)

    def _for_each_axis(self, what: str, values: Any) -> tuple[Any, ...]:
        if len(values) != len(self.shape):
            raise ValueError(f"{what} needs a value for each axis of {self.shape}, not {values}")
        return tuple(values)

    def _own_rank(self) -> int:
        if self.comm is None:
            rank, size = _comm.rank(), _comm.size()
        else:
            rank, size = self.comm.Get_rank(), self.comm.Get_size()
        if size != self.size:
            raise ValueError(
                f"a grid of shape {self.shape} has {self.size} ranks, but the communicator has "
                f"{size}; hlolink.balanced_shape gives a shape that fits"
            )
        return rank

    def _checked_rank(self, rank: Number) -> Number:
        if jnp.shape(rank) or not jnp.issubdtype(jnp.result_type(rank), jnp.integer):
            raise TypeError(f"a rank must be one integer, not {rank!r}")
        if isinstance(rank, jax.core.Tracer):
            # A narrow or unsigned type could not hold a step past an edge.
            return rank if rank.dtype == np.int64 else rank.astype(np.int32)
        if not 0 <= (number := operator.index(rank)) < self.size:
            raise ValueError(f"a grid of shape {self.shape} has no rank {number}")
        return number

    def _world_ranks(self) -> Sequence[int]:
        """Groups are of the world's ranks, which a communicator may have in another order."""
        if self.comm is None:
            return range(self.size)
        from mpi4py import MPI

        if self.comm.Get_size() != MPI.COMM_WORLD.Get_size():
            raise ValueError(
                "groups must hold every rank of the world, and this grid has only some; "
                "pass a communicator from mpi4py's Sub or Split as comm instead"
            )
        return _hosted.members_of(self.comm)


def _integers(what: str, values: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{what} must be a sequence of Python integers, not {values!r}") from None


def _checked_comm(comm: "MPI.Intracomm | None") -> "MPI.Intracomm | None":
    if comm is None:
        return None
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and comm == mpi.COMM_NULL:
        raise ValueError("comm has been freed, or is MPI.COMM_NULL")
    is_mpi4pys = mpi is not None and isinstance(comm, mpi.Intracomm)
    if not is_mpi4pys:
        raise TypeError(f"a grid's comm must be an mpi4py communicator, not {comm!r}")
    return comm
