"""The check, under HLOLINK_CHECK=1, that a result which all ranks share has one cotangent."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ._mpi import Call, bind


def compare(call: Call, cotangents: Sequence[Any]) -> None:
    """Fails on every rank of the call, if one of them has other cotangents than the first."""
    differences = [
        _differs(cotangent, bind(call.sibling("bcast"), cotangent)[0])
        for cotangent in cotangents
        if cotangent.dtype != jax.dtypes.float0
    ]
    verdict = jnp.any(jnp.array(differences)).astype(jnp.int32)
    bind(call.sibling("allreduce", checks_cotangents=True), verdict)


def _differs(own: Any, first: Any) -> Any:
    """Ranks may round differently, so half the digits of the largest element must agree."""
    if not jnp.issubdtype(own.dtype, jnp.inexact):
        return jnp.any(own != first)
    tolerance = float(jnp.finfo(own.dtype).eps) ** 0.5
    if own.dtype.itemsize < 4:
        own, first = own.astype(jnp.float32), first.astype(jnp.float32)
    largest = jnp.max(jnp.abs(first), where=jnp.isfinite(first), initial=0)
    is_close = jnp.abs(own - first) <= tolerance * largest
    return ~jnp.all(is_close | (own == first) | (jnp.isnan(own) & jnp.isnan(first)))
