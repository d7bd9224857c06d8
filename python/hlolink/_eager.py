"""Runs a call outside `jit` as a computation of its own, on `hlolink.jit`'s fast path."""

import functools
from typing import Any

from jax.extend.core import Primitive

from . import _jax_internals, _local_devices
from ._jit import Jitted
from ._lowering import EFFECT
from ._mpi import mpi_p
from .kernels._primitive import kernel_p


def install() -> None:
    for primitive in [mpi_p, kernel_p]:
        primitive.def_impl(functools.partial(_run, primitive))
    _jax_internals.explain_several_devices(EFFECT, _local_devices.refusal)


def _run(primitive: Primitive, *operands: Any, call: Any) -> Any:
    if primitive is mpi_p and (call.known_destinations or call.known_sources):
        # One computation serves all peers.
        call = call._replace(known_destinations=(), known_sources=())
    # A kernel with no side effect runs on all the devices.
    is_ordered = primitive is mpi_p or call.kernel.side_effect
    if is_ordered and _local_devices.are_involved(operands):
        return _local_devices.run_on_one(functools.partial(_dispatch, primitive, call), operands)
    return _dispatch(primitive, call, *operands)


def _dispatch(primitive: Primitive, call: Any, *operands: Any) -> Any:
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
