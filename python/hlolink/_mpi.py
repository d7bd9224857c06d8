"""The primitive behind every `mpi` op, and its types. What an op is comes from the contract."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive

from . import _jax_internals, _local_devices, _lowering, _mesh, _native

ANY_TAG = -1
# The letters of a call's `derivative`.
PRIMAL, TANGENT, COTANGENT = "p", "t", "c"

_facts = functools.cache(_native.facts)


class MappedPeerError(TypeError):
    """All that `vmap` maps over travels as one message, so it has one peer."""

    def __init__(self) -> None:
        super().__init__("hlolink.sendrecv cannot be mapped over its peers")


class Call(NamedTuple):
    """An op with its parameters. Its operands are its arrays, and then its peers."""

    op: str
    site: str
    comm: str | None
    groups: tuple[tuple[int, ...], ...] | None
    size: int
    reduction: str = "sum"
    root: int = 0
    split_axis: int = 0
    concat_axis: int = 0
    split_counts: tuple[int, ...] = ()
    concat_counts: tuple[int, ...] = ()
    send_tag: int = 0
    recv_tag: int = 0
    # A batch has these instead, with a tag for each array that it sends, and that it receives.
    send_tags: tuple[int, ...] = ()
    recv_tags: tuple[int, ...] = ()
    any_source: bool = False
    plan: str | None = None
    hints: tuple[tuple[str, str], ...] | None = None
    # The types of what it receives, and whether it also gives the message's source and tag.
    received: tuple[Any, ...] = ()
    has_status: bool = False
    # Whether it stands for the op's transpose, which lowers to other ops.
    is_transposed: bool = False
    # How it came about by differentiation, a letter for each step. Its peers must say the same.
    derivative: str = ""
    # Whether it sums the ranks whose cotangent differs from rank 0's, and fails if there are any.
    checks_cotangents: bool = False

    @property
    def facts(self) -> _native.Facts:
        """The op's row of the contract's table."""
        return _facts(self.op)

    def marked(self, letters: str) -> "Call":
        """The call after a further step of differentiation."""
        return self._replace(derivative=self.derivative + letters)

    def receiving_stacks_of(self, count: int) -> "Call":
        """The call with a further first axis on all that it receives."""
        stacks = (jax.core.ShapedArray((count, *one.shape), one.dtype) for one in self.received)
        return self._replace(received=tuple(stacks))


mpi_p = Primitive("hlolink_mpi")
mpi_p.multiple_results = True


def bind(call: Call, *operands: Any) -> list[jax.Array]:
    if _jax_internals.dispatches_directly():
        # JAX's `bind` would only end up here, and take microseconds to do so.
        return list(mpi_p.impl(*operands, call=call))
    if call.facts.is_message:
        operands = tuple(_jax_internals.vary_alike(operands))
    return _local_devices.bind_whole(functools.partial(mpi_p.bind, call=call), operands)


def _result_types(*operands: Any, call: Call) -> tuple[list[Any], set[Any]]:
    array, effects = jax.core.ShapedArray, {_lowering.EFFECT}
    if call.facts.is_query:
        return [array((), np.dtype("int32"))], set()
    if call.facts.works_in_place:
        return [_mesh.result_type(array(one.shape, one.dtype), [one]) for one in operands], effects
    if call.facts.splits or call.facts.joins:
        [operand] = operands
        shape = _shape_of_blocks(call, operand.shape)
        return [_mesh.result_type(array(tuple(shape), operand.dtype), operands)], effects
    results = list(call.received)
    if call.has_status:
        results.append(array((2,), np.dtype("int32")))
    return [_mesh.result_type(result, operands) for result in results], effects


def _shape_of_blocks(call: Call, operand: tuple[int, ...]) -> list[int]:
    if not call.is_transposed:
        return _native.result_shape(call, operand, call.size)
    # A transpose takes the shape of the op's result back to that of its operand.
    shape = list(operand)
    if call.facts.joins:
        shape[call.concat_axis] //= call.size
    if call.facts.splits:
        shape[call.split_axis] *= call.size
    return shape


mpi_p.def_effectful_abstract_eval(_result_types)
