"""One call of a kernel, as each kind of kernel sees it and answers it."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.interpreters import mlir

from .. import _lowering, _native

ZEROED, UNINITIALIZED = -1, -2


class Request(NamedTuple):
    platform: str
    site: str
    # The types of the operands and then of the constants.
    inputs: list[Any]
    outputs: list[Any]
    constants: Mapping[str, Any]
    # For each output the input that it starts as, or one of the numbers above.
    initial: list[int]
    side_effect: bool
    checked: bool
    amid_communication: bool

    @property
    def aliases(self) -> list[tuple[int, int]]:
        return [(output, start) for output, start in enumerate(self.initial) if start >= 0]

    def signature(self) -> str:
        """The dtypes and the ranks, which are all that a Python kernel is compiled for."""
        sides = [self.inputs, self.outputs]
        return repr([[(one.dtype.name, one.ndim) for one in side] for side in sides])


class Lowered(NamedTuple):
    """A custom call's target and parameters, with the operands and results that they add."""

    named: dict[str, Any]
    code: list[Any]
    scratch: list[Any]


class Native(NamedTuple):
    """A kernel that needs no compiler of ours."""

    symbol: str
    convention: str = "hlolink"
    library: str | None = None
    code: bytes | None = None

    def lower(self, request: Request) -> Lowered:
        platform, is_amid = request.platform, request.amid_communication
        encoded = _native.encode_kernel(self, request.site, request.initial, is_amid, platform)
        embedded = [self.code] if self.code and platform == "cpu" else []
        code = [mlir.ir_constant(np.frombuffer(one, np.uint8)) for one in embedded]
        return Lowered(_lowering.attributes(encoded), code, [])


class Implementation(abc.ABC):
    """A kernel's code for one platform, or for both."""

    platforms: tuple[str, ...] = _lowering.PLATFORMS
    # Whether one that is given for the CPU also runs on a GPU.
    serves_both = False
    can_check = False

    def fingerprint(self) -> str:
        """Whatever about it can change while the process runs."""
        return ""

    def register(self, request: Request) -> None:  # noqa: B027
        """Hands the runtime what a lowered call does not hold."""

    @abc.abstractmethod
    def lower(self, request: Request) -> Lowered: ...
