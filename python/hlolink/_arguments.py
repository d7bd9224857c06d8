"""Checks the arguments that several of the package's functions take."""

import operator
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ._comm import Comm, resolve
from ._lowering import site
from ._mpi import ANY_TAG, NOBODY, ROOT_OPERAND, Call

Hints: TypeAlias = Mapping[str, str | int | bool] | None


def call(op: str, comm: Comm, plan: str | None = None, hints: Hints = None, **more: Any) -> Call:
    if hints is not None:
        texts = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in hints.items()}
        more["hints"] = tuple(sorted(texts.items()))
    return Call(op, site(), *resolve(comm), plan=plan, **more)


def is_function(reduction: Any) -> bool:
    """Whether an `op` is a function of the user's, and not a name."""
    if isinstance(reduction, str):
        return False
    # mpi4py's ops can be called, but not on traced arrays.
    if not callable(reduction) or type(reduction).__module__.startswith("mpi4py"):
        raise TypeError(
            "op must be a name such as 'sum', or a JAX function of two arrays; "
            "hlolink.compat.mpi4jax takes mpi4py's ops"
        )
    return True


def rooted(call: Call, root: ArrayLike) -> tuple[Call, list[Array]]:
    """The call with this root, and the operand for it if it is traced."""
    if isinstance(root, (Array, np.ndarray)):
        _check_one_integer("root", root)
    if not isinstance(root, jax.core.Tracer):
        if not 0 <= (number := operator.index(root)) < call.size:  # type: ignore[arg-type]
            raise ValueError(f"root is {number}, but the communicator has {call.size} ranks")
        return call._replace(root=number), []
    if not np.can_cast(root.dtype, np.int32):
        # What does not fit stays out of range, which the runtime refuses.
        least = max(np.iinfo(root.dtype).min, np.iinfo(np.int32).min)
        root = jnp.clip(root, least, np.iinfo(np.int32).max)
    return call._replace(root=ROOT_OPERAND), [jnp.asarray(root, np.int32)]


def peer(call: Call, peer: ArrayLike) -> Any:
    _check_one_integer("peer", peer)
    if isinstance(peer, Array):
        # A wider one is checked when the program runs.
        return peer.astype(np.int32) if np.can_cast(peer.dtype, np.int32) else peer
    if not NOBODY <= (number := operator.index(peer)) < call.size:  # type: ignore[arg-type]
        hint = "; for MPI's PROC_NULL and ANY_SOURCE use hlolink.NOBODY and None" * (number < 0)
        raise ValueError(f"a peer is {number}, but the communicator has {call.size} ranks{hint}")
    return np.int32(number)


def tag(tag: int) -> int:
    if not 0 <= (tag := operator.index(tag)) < 2**31:
        raise ValueError(f"a tag must be from 0 to 2^31 - 1, not {tag}")
    return tag


def tag_or_any(wanted: int | None) -> int:
    return ANY_TAG if wanted is None else tag(wanted)


def _check_one_integer(name: str, value: Any) -> None:
    is_scalar = value is not None and not isinstance(value, (list, tuple)) and not jnp.shape(value)
    if not is_scalar or not jnp.issubdtype(jnp.result_type(value), jnp.integer):
        raise TypeError(f"a {name} must be one integer, not {value!r}")
