"""Takes a pytree apart into arrays that a call can move, and puts the results together again.

A typed PRNG key travels as its data.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import _jax_internals
from ._lowering import check_array, check_element
from ._mpi import plain_type


class Key(NamedTuple):
    """How to make keys of their data, whose last `axes` axes hold one key."""

    implementation: Any
    axes: int


class Layout(NamedTuple):
    """All of a pytree but its arrays. `keys` has an entry for each leaf."""

    structure: Any
    keys: tuple[Key | None, ...]

    def rebuild(self, arrays: Sequence[Array]) -> Any:
        if self is _ONE_ARRAY:
            return arrays[0]
        if any(self.keys):
            arrays = [
                jax.random.wrap_key_data(array, impl=key.implementation) if key else array
                for array, key in zip(arrays, self.keys, strict=True)
            ]
        return self.structure.unflatten(arrays)

    @property
    def is_one_leaf(self) -> bool:
        return bool(self.structure == _LEAF)


_LEAF = jax.tree.structure(0)
_ONE_ARRAY = Layout(_LEAF, (None,))


def flatten(tree: Any, reduction: str | None = None) -> tuple[list[Array], Layout]:
    """Raises an error unless a call can move each leaf, or with a `reduction` reduce it."""
    if _jax_internals.is_plain_array(tree):
        check_element(tree.dtype, reduction)
        return [tree], _ONE_ARRAY
    leaves, structure = jax.tree_util.tree_flatten(tree)
    arrays, keys = [], []
    for leaf in leaves:
        array = as_array(leaf)
        key = _key_of(array.dtype)
        if key and reduction:
            raise TypeError(f"hlolink cannot reduce PRNG keys with '{reduction}'")
        if key:
            array = jax.random.key_data(array)
        check_array(array, reduction)
        arrays.append(array)
        keys.append(key)
    return arrays, Layout(structure, tuple(keys))


def types(like: Any) -> tuple[tuple[Any, ...], Layout]:
    """The types of what `flatten` would give. A leaf may also be a `jax.ShapeDtypeStruct`."""
    leaves, structure = jax.tree_util.tree_flatten(like)
    found, keys = [], []
    for leaf in leaves:
        one = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
        key = _key_of(one.dtype)
        if key:
            one = jax.eval_shape(jax.random.key_data, one)
        check_array(one)
        found.append(plain_type(one))
        keys.append(key)
    return tuple(found), Layout(structure, tuple(keys))


def traced(*trees: Any) -> list[Any]:
    """The leaves that are traced."""
    return [leaf for leaf in jax.tree_util.tree_leaves(trees) if isinstance(leaf, jax.core.Tracer)]


def as_array(leaf: Any) -> Array:
    """Even for an array, `jnp.asarray` takes nearly as long as a small eager call."""
    if _jax_internals.is_plain_array(leaf) or isinstance(leaf, Array):
        return leaf  # type: ignore[no-any-return]
    # JAX may read a NumPy array in place, and after the call has returned.
    return jnp.asarray(leaf.copy() if isinstance(leaf, np.ndarray) else leaf)


@functools.cache
def _key_of(dtype: Any) -> Key | None:
    if not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return None
    found = []

    def describe(key: Array) -> None:
        found.append(Key(jax.random.key_impl(key), jax.random.key_data(key).ndim))

    jax.eval_shape(describe, jax.ShapeDtypeStruct((), dtype))
    return found[0]
