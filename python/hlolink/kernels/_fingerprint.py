"""A hash of a Python function, with all that it calls and captures. Any process gets the same."""

import sys
import types
from typing import Any

import numpy as np

from .. import _native

# Libraries whose functions a compiler replaces by its own, so their version stands for them.
BY_VERSION = ("numba", "numpy", "taichi", "scipy", "builtins", "math", "cmath", "operator")


def fingerprint(value: Any) -> str:
    return _native.digest(_Walk().describe(value, frozenset()).encode())


def _names(code: types.CodeType) -> frozenset[str]:
    nested = (_names(one) for one in code.co_consts if isinstance(one, types.CodeType))
    return frozenset(code.co_names).union(*nested)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in (*BY_VERSION, *sys.stdlib_module_names)


class _Walk:
    def __init__(self) -> None:
        # It also keeps each value alive, so that no other takes its id.
        self.seen: dict[tuple[int, frozenset[str]], tuple[int, Any]] = {}

    def describe(self, value: Any, names: frozenset[str]) -> str:
        """`names` are those that the function at hand may look up as attributes."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return f"{type(value).__name__} {value!r}"
        if isinstance(value, np.ndarray | np.generic):
            return f"{value.dtype!r} {value.shape} {_native.digest(value.tobytes())}"
        key = id(value), frozenset() if isinstance(value, types.FunctionType) else names
        if key in self.seen:
            return f"seen {self.seen[key][0]}"
        self.seen[key] = len(self.seen), value
        parts, names = self.parts(value, names)
        return f"{type(value).__name__}({', '.join(self.describe(part, names) for part in parts)})"

    def parts(self, value: Any, names: frozenset[str]) -> tuple[list[Any], frozenset[str]]:
        if isinstance(value, tuple | list):
            return [*getattr(value, "_fields", ()), *value], names
        if isinstance(value, dict):
            return list(value.items()), names
        if isinstance(value, set | frozenset):
            return sorted(_Walk().describe(member, names) for member in value), names
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable], names
        if isinstance(value, types.ModuleType) and _is_library(value.__name__):
            return [value.__name__, getattr(value, "__version__", sys.version)], names
        # numba and Taichi wrap the functions that they compile.
        for wrapped in ("py_func", "_pyfunc", "__wrapped__"):
            if callable(inner := getattr(value, wrapped, None)) and not isinstance(value, type):
                return [inner, repr(getattr(value, "targetoptions", None))], names
        if isinstance(value, types.FunctionType) and not _is_library(value.__module__):
            names = _names(value.__code__)
            used = {
                name: value.__globals__[name] for name in sorted(names & value.__globals__.keys())
            }
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__, value.__annotations__
            return [value.__code__, defaults, used, cells], names
        module = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", None)
        if hasattr(value, "__name__") and _is_library(module):
            return [module, value.__name__], names
        if _is_library(type(value).__module__) and not isinstance(
            value, types.ModuleType | type | types.SimpleNamespace
        ):
            return self.state(value), names
        # A module, a class or an object of the user's: what the function can reach of it.
        reached = [(name, getattr(value, name)) for name in sorted(names) if hasattr(value, name)]
        return [getattr(value, "__func__", None), *reached], names

    def state(self, value: Any) -> list[Any]:
        """Of a library's object, such as a type annotation. An address is never found again."""
        if type(value).__module__.startswith("taichi.") and type(value).__name__.endswith("Field"):
            raise TypeError("a kernel cannot see the values of a ti.field; pass them as an input")
        if hasattr(value, "__array__"):
            return [np.asarray(value)]
        text = value.to_string() if hasattr(value, "to_string") else repr(value)
        return [getattr(value, "__dict__", text) if " at 0x" in text else text]
