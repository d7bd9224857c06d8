"""The primitive behind every `mpi` op, and its types. What an op is comes from the contract."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive

from . import _jax_internals, _local_devices, _lowering, _mesh, _native

NOBODY = -1
"""The peer that a message to does nothing, and a message from is zeros."""

ANY_TAG = -1
# The `root` of a call that takes its root as an operand.
ROOT_OPERAND = -1
# The letters of a call's `derivative`.
PRIMAL, TANGENT, COTANGENT = "p", "t", "c"

_facts = functools.cache(_native.facts)


class MappedPeerError(TypeError):
    """All that `vmap` maps over travels as one message, so it has one peer or root."""

    def __init__(self, call: "Call") -> None:
        what = "root" if call.facts.has_root else "peers"
        super().__init__(f"{call.name} cannot be mapped over its {what}")


class Call(NamedTuple):
    """An op with its parameters. `Operands` says what it takes."""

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
    # What its operands of peers hold, where those are constants. `bind` fills them in, and a rule
    # that changes the peers must change these too.
    known_destinations: tuple[int, ...] = ()
    known_sources: tuple[int, ...] = ()
    plan: str | None = None
    hints: tuple[tuple[str, str], ...] | None = None
    # The types of the messages that it receives, or of the results of an op with counts.
    received: tuple[Any, ...] = ()
    # Whether it also gives the message's source and tag.
    has_status: bool = False
    # How many of its operands are anchors.
    anchors: int = 0
    # For a wait: the op that started its request, and the types of what that sent.
    started: str = ""
    sent: tuple[Any, ...] = ()
    # The shape of the handle that it gives. Under `vmap`, each member has a copy.
    handle_shape: tuple[int, ...] = ()
    # Whether it stands for the op's transpose, which lowers to other ops.
    is_transposed: bool = False
    # How it came about by differentiation, a letter for each step. Its peers must say the same.
    derivative: str = ""
    # Whether it sums the ranks whose cotangent differs from rank 0's, and fails if there are any.
    checks_cotangents: bool = False
    # Whether its operands are known to outlive it, as those of an eager call do.
    keeps_operands: bool = False

    @property
    def facts(self) -> _native.Facts:
        """The op's row of the contract's table."""
        return _facts(self.op)

    @property
    def applied_reduction(self) -> str | None:
        """The reduction that its operands must allow, if any."""
        return self.reduction if self.facts.reduces and not self.is_transposed else None

    @property
    def name(self) -> str:
        """The function that a user calls for it."""
        if not self.facts.is_batch:
            return f"hlolink.{self.op}"
        return "hlolink." + ("send" if self.send_tags else "") + ("recv" if self.recv_tags else "")

    def marked(self, letters: str) -> "Call":
        """The call after a further step of differentiation."""
        return self._replace(derivative=self.derivative + letters)

    def sibling(self, op: str, **parameters: Any) -> "Call":
        """Another op on its communicator, from its line, and with its mark of differentiation."""
        scope = self.comm, self.groups, self.size
        return Call(op, self.site, *scope, derivative=self.derivative, **parameters)

    def on_stacks_of(self, count: int) -> "Call":
        """The call with a further first axis on all the types that it holds."""

        def stacks(types: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(plain_type(one, (count, *one.shape)) for one in types)

        return self._replace(received=stacks(self.received), sent=stacks(self.sent))


class Operands(NamedTuple):
    """A call's operands in order, or anything of which each operand has one.

    A wait has others, which `_request_rules` describes.
    """

    arrays: list[Any]
    # Its destinations and then its sources, or else its root.
    ranks: list[Any]
    # These are not read. JAX maps or differentiates a call only if it does so to an operand.
    anchors: list[Any]

    @classmethod
    def of(cls, call: Call, operands: Sequence[Any]) -> "Operands":
        if call.facts.is_batch:
            ranks = 2
        elif call.root == ROOT_OPERAND:
            ranks = 1
        else:
            ranks = call.facts.sends + (call.facts.receives and not call.any_source)
        end = len(operands) - call.anchors
        start = end - ranks
        return cls(list(operands[:start]), list(operands[start:end]), list(operands[end:]))


mpi_p = Primitive("hlolink_mpi")
mpi_p.multiple_results = True


def bind(call: Call, *operands: Any) -> list[jax.Array]:
    if _jax_internals.dispatches_directly():
        # JAX's `bind` would only end up here, and take microseconds to do so.
        return list(mpi_p.impl(*operands, call=call))
    if call.facts.sends or call.facts.receives:
        call = _with_known_peers(call, Operands.of(call, operands).ranks)
    if call.facts.is_message:
        operands = tuple(_jax_internals.vary_alike(operands))
    return _local_devices.bind_whole(functools.partial(mpi_p.bind, call=call), operands)


def _with_known_peers(call: Call, peers: list[Any]) -> Call:
    """The lowering cannot see constants: JAX passes them to it, and to loops, as arguments."""
    if call.facts.sends and not isinstance(peers[0], jax.Array):
        call = call._replace(known_destinations=tuple(np.ravel(peers[0]).tolist()))
    if call.facts.receives and not call.any_source and not isinstance(peers[-1], jax.Array):
        call = call._replace(known_sources=tuple(np.ravel(peers[-1]).tolist()))
    return call


def bind_anchored(call: Call, operands: Sequence[Any], anchors: Sequence[Any]) -> list[jax.Array]:
    """Like `bind`, with these anchors in place of the call's. Only a traced one has any effect."""
    anchors = [one for one in anchors if isinstance(one, jax.core.Tracer)]
    if len(anchors) != call.anchors:
        call = call._replace(anchors=len(anchors))
    return bind(call, *operands, *anchors)


def own_rank(call: Call) -> jax.Array:
    """This rank in a call's communicator, as a value that is read when the program runs."""
    return bind(call.sibling("comm_rank")._replace(derivative=""))[0]


def plain_type(like: Any, shape: Sequence[int] | None = None) -> Any:
    """A type that says nothing of a mesh, with another's element type and by default its shape."""
    shape = like.shape if shape is None else shape
    return jax.core.ShapedArray(tuple(shape), like.dtype, weak_type=like.weak_type)


def _result_types(*operands: Any, call: Call) -> tuple[list[Any], set[Any]]:
    facts, effects = call.facts, {_lowering.EFFECT}
    if facts.is_query:
        return [jax.core.ShapedArray((), np.dtype("int32"))], set()
    if facts.starts or facts.waits:
        return _types_with_request(call, operands), effects
    if facts.is_message:
        return [_mesh.result_type(one, operands) for one in _received_types(call)], effects
    arrays, root, _ = Operands.of(call, operands)
    types = call.received or [plain_type(one, _result_shape(call, one.shape)) for one in arrays]
    pairs = zip(types, arrays, strict=True)
    return [_mesh.result_type(result, [array, *root]) for result, array in pairs], effects


def _types_with_request(call: Call, operands: Sequence[Any]) -> list[Any]:
    if call.facts.starts:
        handle = jax.core.ShapedArray(call.handle_shape, np.dtype("float32"))
        if call.facts.reduces:
            return [handle, *(_mesh.result_type(plain_type(one), [one]) for one in operands)]
        return [_mesh.result_type(handle, operands), jax.core.ShapedArray((), np.dtype(bool))]
    handle, *rest = operands[: len(operands) - call.anchors]
    if call.started == "iallreduce":
        return rest
    return [_mesh.result_type(one, [handle]) for one in _received_types(call)]


def _received_types(call: Call) -> list[Any]:
    status = [jax.core.ShapedArray((2,), np.dtype("int32"))] if call.has_status else []
    return [*call.received, *status]


def _result_shape(call: Call, operand: tuple[int, ...]) -> Sequence[int]:
    """That of a collective with no counts."""
    if call.facts.works_in_place:
        return operand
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
