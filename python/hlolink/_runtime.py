"""The runtime library, through `hlolink.h`."""

import ctypes
from pathlib import Path

import jax

from . import _native

HERE = Path(__file__).parent


class Error(RuntimeError):
    """The runtime refused a request. An error within a computation is XLA's own exception."""


class Target(ctypes.Structure):
    """hlolink_target."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("platform", ctypes.c_char_p),
        ("api_version", ctypes.c_int32),
        ("handler", ctypes.c_void_p),
    )


def get_include() -> str:
    """The folder of `hlolink.h`."""
    return str(HERE / "include")


def get_lib() -> str:
    """The folder of `libhlolink_runtime.so`, which is the runtime that this package has loaded."""
    return str(HERE / "lib")


library = ctypes.CDLL(f"{get_lib()}/libhlolink_runtime.so")
library.hlolink_last_error.restype = ctypes.c_char_p
library.hlolink_targets.restype = ctypes.POINTER(Target)


def call(name: str, *arguments: object) -> None:
    if getattr(library, name)(*arguments) != 0:
        raise Error(library.hlolink_last_error().decode(errors="replace"))


def ask(name: str) -> int:
    number = ctypes.c_int32()
    call(name, ctypes.byref(number))
    return number.value


def cuda_device() -> int:
    """The ordinal of the GPU that this rank should use. All ranks must call it."""
    return ask("hlolink_cuda_device")


def is_checking() -> bool:
    """Whether `HLOLINK_CHECK` is on."""
    return bool(ask("hlolink_is_checking"))


def register_targets() -> None:
    """Leaves other tools' target names to those tools."""
    count, own = ctypes.c_size_t(), set(_native.targets())
    for target in library.hlolink_targets(ctypes.byref(count))[: count.value]:
        if (name := target.name.decode()) in own:
            handler = jax.ffi.pycapsule(ctypes.c_void_p(target.handler))
            jax.ffi.register_ffi_target(name, handler, target.platform.decode())
