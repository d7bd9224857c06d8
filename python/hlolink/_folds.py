"""Reductions by a function of the user's: the ranks' values are gathered, and folded in order.

They are made of other ops and plain JAX, so they need no rules of their own.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from . import _collectives, _jax_internals, _trees
from ._mpi import Call, own_rank

Function: TypeAlias = Callable[[Any, Any], Any]
# So many steps of a fold make one trip of its loop.
UNROLLED = 4


def allreduce(call: Call, op: Function, x: Any) -> Any:
    stacks = _stacked(call.sibling("allgather", hints=call.hints), op, x)
    return _fold(op, stacks, call.size)


def reduce(call: Call, op: Function, x: Any, root: Sequence[Array] = ()) -> Any:
    stacks = _stacked(call.sibling("gather", root=call.root), op, x, root)
    is_root = own_rank(call) == (root[0] if root else call.root)
    # The other ranks have gathered zeros, which the function may not take.
    total = _fold(op, stacks, call.size, last=jnp.where(is_root, call.size - 1, 0))
    arrays, layout = _trees.flatten(total)
    return layout.rebuild([jnp.where(is_root, one, jnp.zeros_like(one)) for one in arrays])


def scan(call: Call, op: Function, x: Any) -> Any:
    stacks = _stacked(call.sibling("allgather"), op, x)
    varying = _collectives.in_place(call.sibling("allreduce", is_transposed=True), stacks)
    return _fold(op, varying, call.size, last=own_rank(call))


def _stacked(gather: Call, op: Function, x: Any, root: Sequence[Array] = ()) -> Any:
    """All ranks' `x`, along a new first axis."""
    x = jax.tree.map(_trees.as_array, x)
    _check(op, x)
    return _collectives.on_blocks(gather, jax.tree.map(lambda leaf: leaf[None], x), root)


def _check(op: Function, x: Any) -> None:
    """Every rank refuses a bad function before data moves, even one that would not call it."""

    def described(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)

    try:
        taken, given = described(x), described(jax.eval_shape(lambda a, b: op(a, b), x, x))
    except Exception as error:
        error.add_note(
            "hlolink calls op(a, b) on two whole values like x, so it must be a JAX function such "
            "as jnp.maximum. For a pytree, use jax.tree.map in it. A name such as 'max' also works."
        )
        raise
    if jax.tree.flatten(taken) != jax.tree.flatten(given):
        raise TypeError(f"op must give what it takes, but it makes {given} of two {taken}")


def _fold(op: Function, stacks: Any, size: int, last: Array | None = None) -> Any:
    """Combines the values of the ranks from 0 to `last`, or of all, from the left."""

    def part(index: int | slice) -> Any:
        return jax.tree.map(lambda stack: stack[index], stacks)

    if size == 1 or _jax_internals.dispatches_directly():
        # A `lax.scan` would be compiled for each eager call.
        total = part(0)
        for rank in range(1, size):
            if last is None or rank <= last:
                total = op(total, part(rank))
        return jax.tree.map(_trees.as_array, total)

    def step(total: Any, entry: tuple[Array, Any]) -> tuple[Any, None]:
        rank, value = entry
        if last is None:
            return op(total, value), None
        # With a `where`, a later rank's infinity would make this rank's gradient NaN.
        return lax.cond(rank <= last, lambda: op(total, value), lambda: total), None

    return lax.scan(step, part(0), (jnp.arange(1, size), part(slice(1, None))), unroll=UNROLLED)[0]
