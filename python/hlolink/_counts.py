"""Gives a collective its counts, which say how long each rank's block is."""

import operator
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

import jax
from jax import Array

from . import _native
from ._comm import Comm, rank_in
from ._mpi import Call, plain_type

Lengths: TypeAlias = Sequence[int] | None


class Counts(NamedTuple):
    """The lists that the user gave, and what else decides the results' shapes."""

    split: tuple[int, ...] | None
    concat: tuple[int, ...] | None
    is_padded: bool
    rank: int

    def applied(self, call: Call, arrays: Sequence[Array]) -> Call:
        """The call with its counts, and with its results' types. Its axes must be final."""
        split, concat = self.split, self.concat
        if call.facts.splits and call.facts.joins:
            inferred = {self._both(call, array.shape) for array in arrays}
            if len(inferred) > 1:
                raise ValueError(
                    "alltoall takes the counts that it is not given from the shapes, and the "
                    f"leaves' differ: {[array.shape for array in arrays]}; make a call for each"
                )
            [(split, concat)] = inferred
        call = call._replace(split_counts=split or (), concat_counts=concat or ())
        place = self.rank, call.size, self.is_padded
        types = [
            plain_type(jax.typeof(array), _native.uneven_result_shape(call, array.shape, *place))
            for array in arrays
        ]
        return call._replace(received=tuple(types))

    def _both(self, call: Call, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """An alltoall's two lists, of which the user may have left one out."""
        if call.split_axis == call.concat_axis:
            if self.is_padded:
                raise ValueError("alltoall can pad its result only if its two axes differ")
            # If all ranks have the given list, each has this rank's entry for this rank.
            given = self.split or self.concat or ()
            other = (given[self.rank],) * call.size
            return self.split or other, self.concat or other
        length = shape[call.split_axis]
        if self.split is None and length % call.size:
            raise ValueError(
                f"alltoall cannot cut axis {call.split_axis} of shape {list(shape)} into "
                f"{call.size} equal blocks; give it split_counts"
            )
        split = self.split or (length // call.size,) * call.size
        return split, self.concat or (shape[call.concat_axis],) * call.size


def given(
    call: Call, comm: Comm, split: Lengths = None, concat: Lengths = None, padded: bool = False
) -> Counts | None:
    """None stands for equal blocks, which need no padding."""
    if split is None and concat is None:
        return None
    has_both = call.facts.splits and call.facts.joins
    return Counts(
        _checked(call, "split_counts" if has_both else "counts", split),
        _checked(call, "concat_counts" if has_both else "counts", concat),
        bool(padded),
        rank_in(comm),
    )


def _checked(call: Call, name: str, lengths: Lengths) -> tuple[int, ...] | None:
    if lengths is None:
        return None
    if isinstance(lengths, (Mapping, Set)):
        raise TypeError(f"{name} must be a list, with an entry for each rank in order: {lengths!r}")
    try:
        counts = tuple(map(operator.index, lengths))
    except TypeError:
        raise TypeError(
            f"{name} decide shapes, so they must be a list of integers that are not traced: "
            f"{lengths!r}"
        ) from None
    # The contract cannot say these: no counts mean equal blocks to it, and it has 64 bits for each.
    if len(counts) != call.size:
        fault = f"the communicator has {call.size} ranks"
    elif max(map(abs, counts)) >= 2**63:
        fault = "no axis is that long"
    else:
        return counts
    raise ValueError(f"{call.op} has the {name} {list(counts)}, but {fault}")
