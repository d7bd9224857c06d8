"""Small steps that the rules of several families of ops share."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from ._mpi import plain_type


def type_of(operand: Any) -> Any:
    """The plain type of a value, or of an operand that a transpose gives a cotangent for."""
    return plain_type(operand.aval if ad.is_undefined_primal(operand) else jax.typeof(operand))


def inexact(types: Sequence[Any]) -> list[int]:
    """The indices of the arrays that have tangents."""
    return [index for index, one in enumerate(types) if jnp.issubdtype(one.dtype, jnp.inexact)]


def entries(values: Sequence[Any], indices: Sequence[int]) -> tuple[Any, ...]:
    return tuple(values[index] for index in indices)


def nonzero(tangents: Sequence[Any]) -> list[Any]:
    return [tangent for tangent in tangents if type(tangent) is not ad.Zero]


def known(operands: Sequence[Any]) -> list[Any]:
    """Those whose values a transpose has."""
    return [operand for operand in operands if not ad.is_undefined_primal(operand)]


def tangents_of(
    results: Sequence[Any], indices: Sequence[int] = (), tangents: Sequence[Any] = ()
) -> list[Any]:
    """A tangent for each result: these at these indices, and zero elsewhere."""
    every: list[Any] = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    for index, tangent in zip(indices, tangents, strict=True):
        every[index] = tangent
    return every


def cotangents_of(
    operands: Sequence[Any], indices: Sequence[int] = (), cotangents: Sequence[Any] = ()
) -> list[Any]:
    """The same for a transpose's operands, of which those that are known have none."""
    every: list[Any] = [None] * len(operands)
    for index, cotangent in zip(indices, cotangents, strict=True):
        if ad.is_undefined_primal(operands[index]):
            every[index] = cotangent
    return every


def batch_size(operands: Sequence[Any], dims: Sequence[int | None]) -> int:
    pairs = zip(operands, dims, strict=True)
    return next(int(operand.shape[dim]) for operand, dim in pairs if dim is not None)


def stacks(arrays: Sequence[Any], dims: Sequence[int | None], count: int) -> list[Any]:
    """Each array with the batch as its first axis. One that is not mapped is repeated."""
    return [
        jax.lax.broadcast(array, (count,)) if dim is None else jnp.moveaxis(array, dim, 0)
        for array, dim in zip(arrays, dims, strict=True)
    ]


def batch_first(
    arrays: Sequence[Any], dims: Sequence[int | None]
) -> tuple[list[Any], list[int | None]]:
    """The same, but one that is not mapped stays so. Ranks may have the batch on different axes."""
    pairs = zip(arrays, dims, strict=True)
    moved = [array if dim is None else jnp.moveaxis(array, dim, 0) for array, dim in pairs]
    return moved, [None if dim is None else 0 for dim in dims]
