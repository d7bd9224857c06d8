"""The non-blocking ops as functions, and the request that leads from a start to its wait."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from . import _arguments, _jax_internals, _peers, _trees
from ._comm import Comm
from ._lowering import site
from ._mpi import NOBODY, PRIMAL, Call, bind, bind_anchored, mpi_p
from ._trees import Layout


class _Pending(NamedTuple):
    """The static part of a request. It has no source line, so it is equal in a loop's trips."""

    wait: Call
    # That of what the wait gives.
    layout: Layout | None

    def __repr__(self) -> str:
        """JAX shows it when the requests of a loop's trips differ."""
        wait = self.wait
        types = ", ".join(one.str_short() for one in wait.sent + wait.received)
        tag = wait.send_tag if wait.started == "isend" else wait.recv_tag
        return f"{wait.started}([{types}], tag={tag}, comm={wait.comm or wait.groups})"


@jax.tree_util.register_pytree_node_class
class Request:
    """Communication that has started. Give it to `wait`, exactly once.

    It is a pytree, so it can be an argument, a result or the carry of a loop.
    """

    def __init__(self, pending: _Pending, operands: tuple[Any, ...]) -> None:
        self._pending = pending
        # The wait's, which `_request_rules` describes. An irecv's end in a tuple of `_weakness`es.
        self._operands = operands
        # Each trace in which it has been waited for, with the line.
        self._waits: list[tuple[Any, str]] = []

    def __repr__(self) -> str:
        return f"<hlolink.Request of an {self._pending.wait.started}>"

    def tree_flatten(self) -> tuple[tuple[Any, ...], _Pending]:
        return self._operands, self._pending

    @classmethod
    def tree_unflatten(cls, pending: _Pending, operands: Any) -> "Request":
        return cls(pending, tuple(operands))

    def _note_wait(self, line: str) -> None:
        """Two branches of a `cond` may both wait for it, but those are two traces."""
        trace = _jax_internals.trace_state()
        for earlier, earlier_line in self._waits:
            if earlier == trace:
                raise ValueError(f"this request has already been waited for, at {earlier_line}")
        self._waits.append((trace, line))


def isend(x: Any, dest: ArrayLike, tag: int = 0, comm: Comm = None) -> Request:
    """Starts to send `x`, with a message for each leaf. Any kind of receive can take them."""
    arrays, _ = _trees.flatten(x)
    call = _arguments.call("isend", comm, send_tag=_arguments.tag(tag))
    peer = _peers.narrowed(_arguments.peer(call, dest), call.site)
    sent = tuple(jax.core.ShapedArray(array.shape, array.dtype) for array in arrays)
    pending = _pending(call, None, send_tag=call.send_tag, sent=sent)
    if not arrays:
        return Request(pending, ())
    handle, is_differentiated = bind(call, *arrays, peer)
    return Request(pending, (handle, peer, is_differentiated))


def irecv(
    like: Any,
    source: ArrayLike | None,
    tag: int | None = 0,
    comm: Comm = None,
    *,
    depends_on: Any = None,
) -> Request:
    """Starts to receive what `recv` would. All leaves come from one source, with one tag."""
    types, layout = _trees.types(like)
    matching = {"recv_tag": _arguments.tag_or_any(tag), "any_source": source is None}
    call = _arguments.call("irecv", comm, received=types, **matching)  # type: ignore[arg-type]
    peer = _peers.narrowed(_arguments.peer(call, NOBODY if source is None else source), call.site)
    strong = tuple(one.update(weak_type=False) for one in types)
    pending = _pending(call, layout, recv_tag=call.recv_tag, received=strong)
    if not types:
        return Request(pending, ())
    operands = [] if source is None else [peer]
    handle, is_differentiated = bind_anchored(call, operands, _trees.traced(like, depends_on))
    return Request(pending, (handle, peer, is_differentiated, tuple(map(_weakness, types))))


def iallreduce(x: Any, op: str = "sum", comm: Comm = None) -> Request:
    """Starts an `allreduce`. All ranks must start theirs in the same order."""
    if _arguments.is_function(op):
        raise TypeError("iallreduce takes only an op that has a name; allreduce takes a function")
    arrays, layout = _trees.flatten(x, op)
    call = _arguments.call("iallreduce", comm, reduction=op)
    return Request(_pending(call, layout), tuple(bind(call, *arrays)) if arrays else ())


def once_started(requests: Any, x: Any) -> Any:
    """Gives the pytree `x`, but only once a pytree of requests has started.

    Work that uses this result cannot run before the requests start, so it can overlap with them.
    """
    handles = []
    for request in jax.tree.leaves(requests, is_leaf=lambda node: isinstance(node, Request)):
        if not isinstance(request, Request):
            raise TypeError(f"once_started takes hlolink.Requests, not a {type(request).__name__}")
        if request._operands:
            _check_handle(request._operands[0])
            handles.append(request._operands[0])
    if not _trees.traced(handles):
        return x
    # This always holds, but XLA cannot know it. It drops an `optimization_barrier` on the CPU.
    have_started = functools.reduce(operator.and_, map(jnp.isfinite, handles))
    arrays, layout = _trees.flatten(x)
    return layout.rebuild([jnp.where(have_started, one, jnp.zeros_like(one)) for one in arrays])


def wait(request: Request, *, after: Any = None, status: bool = False) -> Any:
    """Gives what a request has received or reduced, or None for a send.

    XLA computes the pytree `after` before it waits, so that work overlaps with the communication.
    With `status`, an `irecv` gives a pair as `recv` does.
    """
    if not isinstance(request, Request):
        raise TypeError(f"wait takes one hlolink.Request, not a {type(request).__name__}")
    call, layout = request._pending
    call = call._replace(site=site(), has_status=bool(status))
    if status and not call.received:
        raise TypeError("only the wait for an irecv of at least one array gives a status")
    results: list[Array] = []
    earlier, _ = _trees.flatten(after)
    if request._operands:
        _check_handle(request._operands[0])
    request._note_wait(call.site)
    if request._operands:
        earlier = [lax.stop_gradient(one) if _trees.traced(one) else one for one in earlier]
        operands = list(request._operands)
        if call.started == "irecv":
            pairs = zip(call.received, operands.pop(), strict=True)
            types = (one.update(weak_type=jax.typeof(like).weak_type) for one, like in pairs)
            call = call._replace(received=tuple(types))
        results = bind(call._replace(anchors=len(earlier)), *operands, *earlier)
    if layout is None:
        return None
    return (layout.rebuild(results[:-1]), results[-1]) if status else layout.rebuild(results)


def _pending(start: Call, layout: Layout | None, **parameters: Any) -> _Pending:
    return _Pending(start.sibling("wait", started=start.op, **parameters)._replace(site=""), layout)


def _weakness(received: Any) -> Any:
    """A leaf that is weakly typed if a message is. A loop can promote that, but no static part."""
    return 0.0 if received.weak_type else np.zeros((), float)


def _check_handle(handle: Any) -> None:
    if handle.shape:
        raise ValueError(
            "this request is a stack of requests, as vmap and scan give; "
            "wait for it inside a vmap or a scan over that axis"
        )
    if handle.dtype != np.float32:
        raise TypeError("this request's leaves have been changed; pass a request on as it is")


def _refuse_if_dropped(params: dict[str, Any], is_used: list[bool]) -> None:
    call = params["call"]
    # A derivative may drop a request that turns out to be null.
    moves_values = set(call.derivative) <= {PRIMAL}
    if call.facts.starts and moves_values and not is_used[0]:
        raise ValueError(
            f"the request of {call.name} at {call.site} is never waited for; "
            "give it to hlolink.wait, or return it"
        )


_jax_internals.watch_unused_results(mpi_p, _refuse_if_dropped)
