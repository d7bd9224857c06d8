"""A hash of a Python function, with all that it calls and captures. Any process gets the same."""

import functools
import sys
import sysconfig
import types
from typing import Any

import numpy as np

from .. import _native

# Libraries whose functions a compiler replaces by its own, so their version stands for them.
BY_VERSION = ("numba", "numpy", "taichi", "scipy", "llvmlite")
# Where numba, Taichi and Python keep the code and the state behind a callable.
WRAPPED = ("py_func", "_pyfunc", "__wrapped__", "__func__", "func", "__self__", "args", "keywords")


def fingerprint(value: Any) -> str:
    """An object may be handed to any of the functions, so all their names are tried on each."""
    names: set[str] = set()
    while True:
        walk = _Walk(sorted(names))
        description = walk.describe(value)
        if walk.spelled <= names or not walk.has_objects:
            return _native.digest(description.encode())
        names |= walk.spelled


def _attribute(value: Any, *path: str) -> Any:
    try:
        return functools.reduce(getattr, path, value)
    except Exception:
        return None


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(one) for one in code.co_consts if isinstance(one, types.CodeType))
    return {*code.co_names, *(one for one in code.co_consts if isinstance(one, str))}.union(*nested)


@functools.cache
def _is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None)
    is_standard = file is None or file.startswith(sysconfig.get_path("stdlib"))
    return top in BY_VERSION or (top in sys.stdlib_module_names and is_standard)


def _overloads(function: Any) -> list[Any]:
    """What numba compiles in a function's place."""
    registry = _attribute(sys.modules.get("numba.core.typing.templates"), "builtin_registry")
    kinds = [kind for known, kind in _attribute(registry, "globals") or [] if known is function]
    templates = [one for kind in kinds for one in _attribute(kind, "templates") or []]
    return [_attribute(template, "_overload_func") for template in templates]


class _Walk:
    def __init__(self, names: list[str]) -> None:
        self.names, self.spelled, self.has_objects = names, set[str](), False
        # It also keeps each value alive, so that no other takes its id.
        self.seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return f"{type(value).__name__} {value!r}"
        if isinstance(value, np.ndarray | np.generic):
            return f"{value.dtype!r} {value.shape} {_native.digest(value.tobytes())}"
        if not isinstance(value, tuple):
            if id(value) in self.seen:
                return f"seen {self.seen[id(value)][0]}"
            self.seen[id(value)] = len(self.seen), value
        return f"{type(value).__name__}({', '.join(map(self.describe, self.parts(value)))})"

    def parts(self, value: Any) -> list[Any]:
        if isinstance(value, tuple | list):
            return [*getattr(value, "_fields", ()), *value]
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        if isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                return self.reached(value)
            return [value.__name__, getattr(value, "__version__", sys.version)]
        if isinstance(value, types.FunctionType) and not _is_library(
            value.__globals__.get("__name__")
        ):
            return self.of_function(value)
        is_foreign = not isinstance(value, type) and _is_library(type(value).__module__)
        if is_foreign and (inner := self.behind(value)):
            return inner
        module = "numpy" if isinstance(value, np.ufunc) else _attribute(value, "__module__")
        if _attribute(value, "__name__") and _is_library(module):
            return [module, value.__name__]
        if is_foreign and not isinstance(value, types.SimpleNamespace):
            return self.of_foreign(value)
        return self.reached(value)

    def of_function(self, function: types.FunctionType) -> list[Any]:
        self.spelled |= (names := _names(function.__code__))
        scope = function.__globals__
        used = [(name, scope[name]) for name in sorted(names & scope.keys())]
        cells = [_attribute(cell, "cell_contents") for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__, function.__annotations__
        return [function.__code__, defaults, used, cells, _overloads(function)]

    def behind(self, value: Any) -> list[Any]:
        if not callable(value) or isinstance(value, types.BuiltinFunctionType):
            return []
        inner = [_attribute(value, name) for name in WRAPPED]
        inner.append(_attribute(value, "kernel_ir", "func_id", "func"))
        options = [_attribute(value, name) for name in ("targetoptions", "options", "neighborhood")]
        return [*inner, repr(options)] if any(one is not None for one in inner) else []

    def of_foreign(self, value: Any) -> list[Any]:
        """A library's object, such as a type annotation. An address is never found again."""
        if type(value).__module__.startswith("taichi.") and type(value).__name__.endswith("Field"):
            raise TypeError("a kernel cannot see the values of a ti.field; pass them as an input")
        if _attribute(value, "__array__"):
            return [np.asarray(value)]
        text = value.to_string() if _attribute(value, "to_string") else repr(value)
        return [_attribute(value, "__dict__") or text if " at 0x" in text else text]

    def reached(self, value: Any) -> list[Any]:
        """What the functions can reach of a module, a class or an object of the user's."""
        self.has_objects = True
        classes = (value if isinstance(value, type) else type(value)).__mro__
        own = (vars(one).items() for one in classes if not _is_library(one.__module__))
        operators = [
            pair
            for items in own
            for pair in items
            if pair[0].startswith("__") and callable(pair[1])
        ]
        named = [(name, one) for name in self.names if (one := _attribute(value, name)) is not None]
        return [*named, *operators, _attribute(value, "class_type", "methods")]
