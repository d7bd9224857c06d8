"""A Taichi kernel, built ahead of time through the cache."""

import os
import platform
import re
import tempfile
from pathlib import Path
from typing import Any

from .. import _native
from ._call import Implementation, Lowered, Native, Request
from ._fingerprint import fingerprint

# The program that this module had Taichi start, if that is still the one.
_started: list[Any] = []


def is_kernel(function: object) -> bool:
    return bool(getattr(function, "_is_wrapped_kernel", False))


class Taichi(Implementation):
    """Its parameters are the inputs, the constants and then the outputs."""

    serves_both = True

    def __init__(self, kernel: Any) -> None:
        self.function = kernel.__wrapped__
        self.symbol = re.sub(r"\W", "_", self.function.__name__, flags=re.ASCII)

    def fingerprint(self) -> str:
        return fingerprint(self.function)

    def lower(self, request: Request) -> Lowered:
        import taichi as ti

        # The runtime would look only beside XLA.
        os.environ.setdefault("HLOLINK_TAICHI_DIR", str(Path(ti.__file__).parent))
        sizes = [
            [(one.dtype.name, one.shape) for one in side]
            for side in (request.inputs, request.outputs)
        ]
        parts = [
            self.fingerprint(),
            request.signature(),
            request.platform,
            machine(),
            *settings(ti),
        ]
        code = _native.cached_kernel(self.symbol, parts, lambda: self.build(ti, request, sizes))
        return Native(self.symbol, "taichi", code=code).lower(request)

    def build(self, ti: Any, request: Request, sizes: list[Any]) -> bytes:
        start(ti, ti.cuda if request.platform == "cuda" else ti.cpu)
        # A kernel that Taichi has compiled before holds the constants that it saw then.
        kernel, arrays = ti.kernel(self.function), request.inputs + request.outputs
        parameters = kernel._primal.arguments
        if len(parameters) != len(arrays):
            raise ValueError(
                f"the Taichi kernel '{self.symbol}' has {len(parameters)} parameters, "
                f"but the call has {len(arrays)} inputs and outputs"
            )
        examples = {
            parameter.name: example(ti, parameter.annotation, array)
            for parameter, array in zip(parameters, arrays, strict=True)
            if isinstance(parameter.annotation, ti.types.ndarray_type.NdarrayType)
        }
        module = ti.aot.Module()
        # A module closes the program's list of fields, which the next one and the user need open.
        ti.lang.impl._root_fb = ti.FieldsBuilder()
        module.add_kernel(kernel, template_args=examples, name=self.symbol)
        with tempfile.TemporaryDirectory() as folder:
            module.save(folder)
            return _native.pack_taichi(folder, self.symbol, sizes[0], sizes[1], request.platform)


def example(ti: Any, annotation: Any, array: Any) -> Any:
    """An ndarray for a parameter, with the array's dtype or rank where the parameter has none."""
    if array.dtype.kind not in "biuf":
        raise TypeError(f"Taichi cannot compute with {array.dtype}")
    name = "u1" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.dtype.itemsize}"
    element = getattr(ti, name) if annotation.dtype is None else annotation.dtype
    rank = array.ndim - getattr(element, "ndim", 0) if annotation.ndim is None else annotation.ndim
    return ti.ndarray(element, (1,) * rank)


def start(ti: Any, architecture: Any) -> None:
    """Starting Taichi again would destroy the fields of a program that the user has started."""
    program = ti.lang.impl.get_runtime().prog
    if program is not None and program.config().arch == architecture:
        return
    if program is not None and not any(program is own for own in _started):
        raise RuntimeError(
            f"Taichi was started for {program.config().arch}, "
            f"so it cannot build a kernel for {architecture}"
        )
    ti.init(arch=architecture, enable_fallback=False, offline_cache=False)
    _started[:] = [ti.lang.impl.get_runtime().prog]


def settings(ti: Any) -> list[str]:
    """What `ti.init` or a variable can change about a kernel's results."""
    runtime = ti.lang.impl.get_runtime()
    config = ti.lang.impl.default_cfg() if runtime.prog is None else runtime.prog.config()
    named = [runtime.default_fp, runtime.default_ip, config.fast_math, config.debug]
    variables = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("TI_") and name != "TI_LIB_DIR"
    )
    return [str(one) for one in [ti.__version__, *named, variables]]


def machine() -> str:
    """Taichi optimises for the CPU that it runs on, and machines may share a cache."""
    flags = re.search(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{platform.machine()} {flags and flags[0]}"
