"""A Python function `f(outs, ins)`, compiled by numba."""

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native, _runtime
from ._call import Implementation, Lowered, Native, Request
from ._fingerprint import fingerprint

# An hlolink_call is read as words: 1 and 3 are its lists of buffers, and 6 is `fail`. A buffer is
# three words, which begin with its data and its dimensions.
WRAPPER = """
def run(address):
    call = carray(pointer(address), 4, np.intp)
{views}
    if function({outs}, {ins}) is not None:
        raise TypeError("it returns a value, but must write its outputs")

def entry(address):
    try:
        run(address)
    except Exception:
        return explain(address)
    return 0
"""
Entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_ssize_t)
Fail = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_ssize_t, ctypes.c_char_p)
# The runtime keeps each function for good.
_registered: dict[str, tuple[Any, Any]] = {}


class Numba(Implementation):
    platforms = ("cpu",)
    can_check = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def fingerprint(self) -> str:
        return fingerprint(self.function)

    def register(self, request: Request) -> None:
        self.symbol(request)

    def lower(self, request: Request) -> Lowered:
        return Native(self.symbol(request)).lower(request)

    def symbol(self, request: Request) -> str:
        """The name under which the runtime now has it, which only its content decides."""
        content = f"{self.fingerprint()} {request.signature()} {request.checked}"
        name = re.sub(r"\W", "", getattr(self.function, "__name__", "kernel"))
        symbol = f"{name}.{_native.digest(content.encode())}"
        if symbol not in _registered:
            entry, _ = _registered[symbol] = self.compile(request)
            _runtime.call(
                "hlolink_register_kernel", symbol.encode(), ctypes.c_void_p(entry.address)
            )
        return symbol

    def compile(self, request: Request) -> tuple[Any, Any]:
        try:
            import numba.extending
        except ImportError as error:
            raise ImportError("a Python kernel needs numba; `pip install numba`") from error

        # A function that numba has compiled before holds the constants that it saw then.
        options = getattr(self.function, "targetoptions", {}) | {"nopython": True}
        options["boundscheck"] = request.checked or options.get("boundscheck")
        function = numba.jit(**options)(getattr(self.function, "py_func", self.function))
        scope = {"function": function, "carray": numba.carray, "np": np} | casts(numba)
        exec(wrapper(request), scope)
        scope["run"] = numba.njit(numba.void(numba.intp))(scope["run"])
        scope["explain"] = Entry(functools.partial(explain, scope["run"]))
        return numba.cfunc(numba.intc(numba.intp))(scope["entry"]), scope["explain"]


def explain(run: Callable[[int], None], address: int) -> int:
    """Compiled code can catch an exception but not read it, so this has it raised again."""
    message = "it raised an exception"
    try:
        run(address)
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
    return fail(address, message)


def fail(address: int, message: str) -> int:
    """Gives a call its error message, and the status that its kernel is to return."""
    report = Fail((ctypes.c_size_t * 7).from_address(address)[6])
    return int(report(address, message.encode(errors="replace")))


@functools.cache
def casts(numba: Any) -> dict[str, Any]:
    """Two functions for compiled code."""

    def pointer(_context: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return numba.types.voidptr(address), emit

    def read_only(_context: Any, array: Any) -> Any:
        # The view owns nothing, so there is no reference to count.
        return array.copy(readonly=True)(array), lambda *given: given[3][0]

    return {cast.__name__: numba.extending.intrinsic(cast) for cast in (pointer, read_only)}


def wrapper(request: Request) -> str:
    views, sides = [], []
    for word, arrays in [(3, request.outputs), (1, request.inputs)]:
        for index, array in enumerate(arrays):
            if array.dtype.kind not in "biufc" or array.dtype.name == "float16":
                raise TypeError(f"numba cannot compute with {array.dtype}")
            words = f"carray(pointer(call[{word}]), {3 * len(arrays)}, np.intp)"
            data, dims = (f"pointer({words}[{3 * index + field}])" for field in (0, 1))
            shape = "".join(
                f"carray({dims}, {array.ndim}, np.int64)[{dim}], " for dim in range(array.ndim)
            )
            dtype = "bool_" if array.dtype.kind == "b" else array.dtype.name
            view = f"carray({data}, ({shape}), np.{dtype})"
            views.append(f"    a{word}_{index} = {'read_only' * (word == 1)}({view})")
        names = ", ".join(f"a{word}_{index}" for index in range(len(arrays)))
        sides.append(names if len(arrays) == 1 else f"({names})")
    return WRAPPER.format(views="\n".join(views), outs=sides[0], ins=sides[1])
