"""Makes one call of a collective for all the leaves of a pytree."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from . import _eager, _jax_internals, _trees
from ._counts import Counts
from ._mpi import Call, bind

Tree = TypeVar("Tree")


def in_place(call: Call, tree: Tree, root: Sequence[Array] = ()) -> Tree:
    """For an op whose results have its operands' types. `root` holds a root that is traced."""
    if not root and _jax_internals.runs_at_once_on_one_device(tree):
        return _eager.run_simple(call, tree)  # type: ignore[no-any-return]
    arrays, layout = _trees.flatten(tree, call.applied_reduction)
    return cast(Tree, layout.rebuild(bind(call, *arrays, *root) if arrays else []))


def on_blocks(
    call: Call, tree: Any, root: Sequence[Array] = (), counts: Counts | None = None
) -> Any:
    """For an op that splits or joins. The call's axes are as the user gave them."""
    arrays, layout = _trees.flatten(tree, call.applied_reduction)
    if not arrays:
        return layout.rebuild([])

    def run(arrays: list[Array], axes: tuple[int, ...]) -> list[Array]:
        placed = call._replace(
            split_axis=axes[0] if call.facts.splits else 0,
            concat_axis=axes[-1] if call.facts.joins else 0,
        )
        return bind(counts.applied(placed, arrays) if counts else placed, *arrays, *root)

    axes = []
    for index, key in enumerate(layout.keys):
        key_axes = key.axes if key else 0
        if arrays[index].ndim == key_axes:
            arrays[index] = arrays[index][None]
        axes.append(_axes(call, arrays[index].ndim - key_axes))
    if len(set(axes)) == 1:
        return layout.rebuild(run(arrays, axes[0]))

    # A negative axis is another one in each leaf, and a call has the same for all.
    if len(set(map(len, axes))) > 1:
        raise ValueError(
            f"{call.name}'s split_axis and concat_axis must be one axis in every leaf, or in none"
        )
    front = tuple(range(len(axes[0])))
    moved = [jnp.moveaxis(array, own, front) for array, own in zip(arrays, axes, strict=True)]
    results = zip(run(moved, front), axes, strict=True)
    return layout.rebuild([jnp.moveaxis(result, front, own) for result, own in results])


def _axes(call: Call, ndim: int) -> tuple[int, ...]:
    """The axis that it splits and then the one that it joins, or just one if there are not two."""
    split = np.lib.array_utils.normalize_axis_index(call.split_axis, ndim)
    concat = np.lib.array_utils.normalize_axis_index(call.concat_axis, ndim)
    if not call.facts.splits:
        return (concat,)
    return (split, concat) if call.facts.joins and split != concat else (split,)
