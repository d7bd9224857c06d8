"""Runs a call outside `jit` as a computation of its own, on `hlolink.jit`'s fast path."""

import functools
from typing import Any

from jax.extend.core import Primitive

from . import _jax_internals, _local_devices
from ._jit import Jitted
from ._lowering import EFFECT, check_element
from ._mpi import Call, mpi_p
from .kernels._primitive import kernel_p


def install() -> None:
    for primitive in [mpi_p, kernel_p]:
        primitive.def_impl(functools.partial(_run, primitive))
    _jax_internals.explain_several_devices(EFFECT, _local_devices.refusal)


def run_simple(call: Call, array: Any) -> Any:
    """The shortest way for a collective on one array that it may run on at once."""
    return _checked(call, array.dtype)(array)[0]


@_jax_internals.cache
def _checked(call: Call, dtype: Any) -> Jitted:
    check_element(dtype, call.applied_reduction)
    return _jitted(mpi_p, call)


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
    return _jax_internals.run_alone(primitive, *operands, call=_as_eager(call))


def _as_eager(call: Any) -> Any:
    return call._replace(keeps_operands=True) if isinstance(call, Call) else call


@_jax_internals.cache
def _jitted(primitive: Primitive, call: Any) -> Jitted:
    def alone(*operands: Any) -> Any:
        with _jax_internals.without_constant_folding():
            return primitive.bind(*operands, call=_as_eager(call))

    alone.__name__ = alone.__qualname__ = primitive.name
    return Jitted(alone, {})
