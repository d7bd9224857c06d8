"""Runs a call outside `jit` as a computation of its own, on `hlolink.jit`'s fast path."""

import functools
from typing import Any

from jax.extend.core import Primitive

from . import _jax_internals
from ._jit import Jitted
from ._mpi import mpi_p
from .kernels._primitive import kernel_p


def install() -> None:
    for primitive in [mpi_p, kernel_p]:
        primitive.def_impl(functools.partial(_run, primitive))


def _run(primitive: Primitive, *operands: Any, call: Any) -> Any:
    if _jax_internals.dispatches_directly():
        return _jitted(primitive, call)(*operands)
    return _jax_internals.run_alone(primitive, *operands, call=call)


@_jax_internals.cache
def _jitted(primitive: Primitive, call: Any) -> Jitted:
    def alone(*operands: Any) -> Any:
        with _jax_internals.without_constant_folding():
            return primitive.bind(*operands, call=call)

    alone.__name__ = alone.__qualname__ = primitive.name
    return Jitted(alone, {})
