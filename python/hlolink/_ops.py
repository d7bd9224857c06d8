"""The collectives and the queries as functions. Each takes a pytree, which travels as one call."""

from collections.abc import Callable
from typing import Any, TypeAlias

from jax import Array
from jax.typing import ArrayLike

# Importing `_control_flow`, `_mpi_lowering` and `_rules` gives JAX the primitive's rules.
from . import _arguments, _control_flow, _counts, _folds, _mpi_lowering, _rules  # noqa: F401
from ._arguments import Hints
from ._collectives import Tree, in_place, on_blocks
from ._comm import Comm
from ._counts import Lengths
from ._mpi import Call, bind

# The package exports these.
__all__ = [
    "allgather",
    "allreduce",
    "alltoall",
    "barrier",
    "bcast",
    "comm_rank",
    "comm_size",
    "gather",
    "reduce",
    "reduce_scatter",
    "scan",
    "scatter",
    "varying",
]

Reduction: TypeAlias = str | Callable[[Any, Any], Any]


def allreduce(
    x: Tree,
    op: Reduction = "sum",
    comm: Comm = None,
    *,
    plan: str | None = None,
    hints: Hints = None,
) -> Tree:
    """Gives every rank the reduction of all ranks' `x`.

    `op` is sum, prod, min, max, and, or or xor. It may also be an associative JAX function of two
    values like `x`, which is applied in rank order.
    """
    call = _reducing("allreduce", op, comm, plan, hints)
    return _folds.allreduce(call, op, x) if callable(op) else in_place(call, x)


def varying(x: Tree, comm: Comm = None) -> Tree:
    """Gives `x`, which all ranks have alike, for each to use in its own way.

    It moves nothing, but its gradient is the sum of all ranks' cotangents.
    """
    return in_place(_arguments.call("allreduce", comm, is_transposed=True), x)


def reduce(x: Any, op: Reduction = "sum", root: ArrayLike = 0, comm: Comm = None) -> Any:
    """Gives the root the reduction of all ranks' `x`, and the others zeros. See `allreduce`."""
    call, traced = _arguments.rooted(_reducing("reduce", op, comm), root)
    return _folds.reduce(call, op, x, traced) if callable(op) else in_place(call, x, traced)


def scan(x: Any, op: Reduction = "sum", comm: Comm = None) -> Any:
    """Gives each rank the reduction of its own `x` and those of the ranks before it."""
    call = _reducing("scan", op, comm)
    return _folds.scan(call, op, x) if callable(op) else in_place(call, x)


def bcast(
    x: Any, root: ArrayLike = 0, comm: Comm = None, *, plan: str | None = None, hints: Hints = None
) -> Any:
    """Gives every rank the root's `x`. A root may be traced, but all ranks must have the same."""
    call, traced = _arguments.rooted(_arguments.call("bcast", comm, plan, hints), root)
    return in_place(call, x, traced)


def allgather(
    x: Any,
    axis: int = 0,
    comm: Comm = None,
    *,
    counts: Lengths = None,
    plan: str | None = None,
    hints: Hints = None,
) -> Any:
    """Gives every rank all ranks' `x`, joined along an axis. A scalar counts as a list of one.

    `counts` has every rank's length along the axis. `x` has this rank's, or is padded to the
    largest.
    """
    call = _arguments.call("allgather", comm, plan, hints, concat_axis=axis)
    return on_blocks(call, x, counts=_counts.given(call, comm, concat=counts))


def gather(
    x: Any, root: ArrayLike = 0, axis: int = 0, comm: Comm = None, *, counts: Lengths = None
) -> Any:
    """Gives the root what `allgather` does, and the others zeros."""
    call, traced = _arguments.rooted(_arguments.call("gather", comm, concat_axis=axis), root)
    return on_blocks(call, x, traced, _counts.given(call, comm, concat=counts))


def scatter(
    x: Any,
    root: ArrayLike = 0,
    axis: int = 0,
    comm: Comm = None,
    *,
    counts: Lengths = None,
    padded: bool = False,
) -> Any:
    """Cuts the root's `x` along an axis, and gives each rank its block. All pass the same shape.

    `counts` has the length of every rank's block. With `padded`, zeros make each as long as the
    largest.
    """
    call, traced = _arguments.rooted(_arguments.call("scatter", comm, split_axis=axis), root)
    return on_blocks(call, x, traced, _counts.given(call, comm, split=counts, padded=padded))


def reduce_scatter(
    x: Any,
    op: Reduction = "sum",
    axis: int = 0,
    comm: Comm = None,
    *,
    counts: Lengths = None,
    padded: bool = False,
    plan: str | None = None,
    hints: Hints = None,
) -> Any:
    """Cuts the reduction of all ranks' `x` along an axis, and gives each rank its block.

    See `allreduce` and `scatter`.
    """
    call = _reducing("reduce_scatter", op, comm, plan, hints, split_axis=axis)
    blocks = _counts.given(call, comm, split=counts, padded=padded)
    if callable(op):
        # The function need not work element by element, so it must see whole values.
        x = _folds.reduce(call, op, x)
        call = call.sibling("scatter", split_axis=axis)
    return on_blocks(call, x, counts=blocks)


def alltoall(
    x: Any,
    split_axis: int = 0,
    concat_axis: int = 0,
    comm: Comm = None,
    *,
    split_counts: Lengths = None,
    concat_counts: Lengths = None,
    padded: bool = False,
    plan: str | None = None,
    hints: Hints = None,
) -> Any:
    """Cuts `x` into a block for each rank, and joins the blocks that this rank gets.

    `split_counts[r]` is what goes to rank r along the split axis, and `concat_counts[r]` what comes
    from it along the other. A list that is left out has equal entries. All ranks have the same
    lists, unless both are given and the two axes are the same. See `scatter` for `padded`.
    """
    axes = {"split_axis": split_axis, "concat_axis": concat_axis}
    call = _arguments.call("alltoall", comm, plan, hints, **axes)
    return on_blocks(call, x, counts=_counts.given(call, comm, split_counts, concat_counts, padded))


def barrier(comm: Comm = None) -> None:
    """Holds back this rank's later calls until every rank has got here."""
    bind(_arguments.call("barrier", comm))


def comm_rank(comm: Comm = None) -> Array:
    """This rank, as a value that is read when the program runs."""
    return bind(_arguments.call("comm_rank", comm))[0]


def comm_size(comm: Comm = None) -> Array:
    """The number of ranks, as a value that is read when the program runs."""
    return bind(_arguments.call("comm_size", comm))[0]


def _reducing(
    name: str, op: Reduction, comm: Comm, plan: str | None = None, hints: Hints = None, **more: Any
) -> Call:
    if not _arguments.is_function(op):
        return _arguments.call(name, comm, plan, hints, reduction=op, **more)
    if plan is not None:
        raise TypeError("a plan reduces only with an op that has a name, and not with a function")
    return _arguments.call(name, comm, hints=hints, **more)
