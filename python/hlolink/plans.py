"""Writes, registers and chooses the algorithms of collectives.

All ranks must register the same plans, and set the same selector, between the same calls.
"""

import ctypes
import json
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from . import _runtime
from ._native import Builder, Chunk

__all__ = ["Builder", "Chunk", "Request", "register", "set_selector"]


@dataclass(frozen=True)
class Request:
    """A collective, by what is the same on every rank."""

    collective: str
    hints: dict[str, str]
    bytes: int
    ranks: int
    ranks_per_node: int
    in_place: bool


class _RawRequest(ctypes.Structure):
    """hlolink_request."""

    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("collective", ctypes.c_char_p),
        ("hints", ctypes.c_char_p),
        ("bytes", ctypes.c_uint64),
        *((name, ctypes.c_int32) for name in ["ranks", "ranks_per_node", "dtype", "in_place"]),
    )


_RawSelector = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.POINTER(_RawRequest),
    ctypes.POINTER(ctypes.c_char_p),
    ctypes.c_size_t,
    ctypes.c_void_p,
)
_alive: list[object] = []


def register(plan: str) -> None:
    """Checks a plan's JSON, and offers it to the calls that it fits."""
    jax.effects_barrier()
    _runtime.call("hlolink_register_plan", plan.encode())


def set_selector(selector: Callable[[Request, list[str]], str | None] | None) -> None:
    """Has a function choose among the names of the plans that fit, or give None for the default.

    It is asked once for each kind of call, on any thread, and must not call hlolink. An exception
    in it fails that call.
    """

    def adapter(pointer: Any, raw_names: Any, count: int, _: object) -> int:
        raw, names = pointer[0], [name.decode() for name in raw_names[:count]]
        sizes = raw.bytes, raw.ranks, raw.ranks_per_node
        request = Request(
            raw.collective.decode(), json.loads(raw.hints), *sizes, bool(raw.in_place)
        )
        try:
            chosen = selector(request, names) if selector else None
            return -1 if chosen is None else names.index(chosen)
        except Exception:
            traceback.print_exc()
            return count

    _alive.append(_RawSelector(adapter))
    jax.effects_barrier()
    _runtime.call("hlolink_set_selector", _alive[-1] if selector else None, None)
