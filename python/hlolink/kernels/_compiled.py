"""C, C++, CUDA and MLIR bodies, which `hlolink-opt` compiles."""

import abc
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from .. import _lowering, _native, _opt
from ._call import UNINITIALIZED, Implementation, Lowered, Request

Code: TypeAlias = str | os.PathLike[str]
"""The text itself, or as a path object its file."""
Sizes: TypeAlias = int | Sequence[int]
Defines: TypeAlias = Mapping[str, str | int | float | None]
"""Macros and their values. `None` only defines one."""
Paths: TypeAlias = Sequence[str | os.PathLike[str]]


class Compiled(Implementation):
    code: Code

    def fingerprint(self) -> str:
        return "" if isinstance(self.code, str) else _native.digest(Path(self.code).read_bytes())

    @abc.abstractmethod
    def declare(self) -> tuple[str, str]:
        """MLIR that declares it, and its name there as that is spelled."""

    def launch(self, request: Request) -> list[str]:
        return []

    def lower(self, request: Request) -> Lowered:
        options = f"platform={request.platform} checked={int(request.checked)}"
        done = _opt.run(options, self.module(request))
        if done.returncode != 0:
            raise ValueError(f"the kernel at {request.site} cannot be compiled:\n{done.stderr}")
        module = ir.Module.parse(done.stdout)
        bodies = {one.sym_name.value: list(one.regions[0].blocks[0]) for one in module.body}
        [call] = [op for op in bodies["hlolink.call"] if "backend_config" in op.attributes]
        code = [
            ops[0].attributes["value"]
            for name, ops in bodies.items()
            if name.startswith("hlolink.code.")
        ]
        tensors = [result.type for result in call.results][
            : len(call.results) - request.side_effect
        ]
        return Lowered(
            {name: call.attributes[name] for name in ("call_target_name", "backend_config")},
            [stablehlo.constant(value) for value in code],
            tensors[len(request.outputs) :],
        )

    def module(self, request: Request) -> str:
        declaration, name = self.declare()
        inputs, outputs = (
            [str(_lowering.tensor(one)) for one in side]
            for side in (request.inputs, request.outputs)
        )
        xs, ys = (
            [f"%{letter}{index}" for index in range(len(side))]
            for letter, side in [("x", inputs), ("y", outputs)]
        )
        named = [*self.launch(request), f"aliases = {list(map(list, request.aliases))}"]
        named += ["side_effect"] * request.side_effect + ["uninitialized"] * (
            UNINITIALIZED in request.initial
        )
        file, line, column = request.site.rsplit(":", 2)
        parameters = ", ".join(map(": ".join, zip(xs, inputs, strict=True)))
        ins, outs, results = ", ".join(inputs), ", ".join(outputs), ", ".join(ys)
        # The passes tell from the module whether a failure could cut communication short.
        others = "func.func @hlolink.others() { mpi.barrier\n return }" * request.amid_communication
        return f"""{declaration}
func.func @hlolink.call({parameters}) -> ({outs}) {{
  {f"{results} =" * bool(ys)} kernel.call {name}({", ".join(xs)}) {{{", ".join(named)}}}
      : ({ins}) -> ({outs}) loc({quoted(file)}:{line}:{column})
  return {f"{results} : {outs}" * bool(ys)}
}}
{others}"""


@dataclass(frozen=True)
class CSource(Compiled):
    """A function in C or C++, which may include `hlolink.h`.

    `code` is the text, or a `pathlib.Path`. `convention` names the function's signature, which is
    "hlolink" or "xla". Each of the `libraries` is a name, such as "openblas", or the path of a
    `.so` or `.a` file.
    """

    code: Code
    symbol: str
    convention: Literal["hlolink", "xla"] = "hlolink"
    _: KW_ONLY
    language: Literal["c", "c++"] = "c"
    defines: Defines = field(default_factory=dict, hash=False)
    include_dirs: Paths = field(default=(), hash=False)
    libraries: Paths = field(default=(), hash=False)
    platforms = ("cpu",)

    def declare(self) -> tuple[str, str]:
        return declare_source(
            self.code,
            self.symbol,
            f"convention = {quoted(self.convention)}",
            f"language = {quoted(self.language)}",
            macros(self.defines),
            paths("include_dirs", self.include_dirs),
            paths("libraries", self.libraries),
        )


@dataclass(frozen=True)
class CudaSource(Compiled):
    """A `__global__` function in CUDA C++, PTX or a cubin.

    `code` is the text, or a `pathlib.Path`. Each size may also be a function, which gets the
    inputs' types and the constants.
    """

    code: Code
    symbol: str
    grid: Sizes | Callable[..., Sizes]
    block: Sizes | Callable[..., Sizes]
    shared_bytes: int | Callable[..., int] = 0
    _: KW_ONLY
    defines: Defines = field(default_factory=dict, hash=False)
    include_dirs: Paths = field(default=(), hash=False)
    platforms = ("cuda",)

    def declare(self) -> tuple[str, str]:
        folders = paths("include_dirs", self.include_dirs)
        language = 'language = "cuda"'
        return declare_source(self.code, self.symbol, language, macros(self.defines), folders)

    def launch(self, request: Request) -> list[str]:
        operands = request.inputs[: len(request.inputs) - len(request.constants)]
        types = [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in operands]

        def sizes(given: Any, count: int) -> list[int]:
            given = given(*types, **request.constants) if callable(given) else given
            listed = [int(size) for size in (given if isinstance(given, Sequence) else [given])]
            return listed + [1] * (count - len(listed))

        grid, block, [shared] = (
            sizes(self.grid, 3),
            sizes(self.block, 3),
            sizes(self.shared_bytes, 1),
        )
        return [f"grid = {grid}, block = {block}, shared_bytes = {shared}"]


@dataclass(frozen=True)
class Body(Compiled):
    """A `kernel.func` with what it uses, for both platforms.

    `code` is the text, or a `pathlib.Path`. If it has several, `name` picks one.
    """

    code: Code
    name: str | None = None
    serves_both = True
    can_check = True

    def declare(self) -> tuple[str, str]:
        _opt.check_is_text_or_path(self.code)
        text = self.code if isinstance(self.code, str) else Path(self.code).read_text()
        names = re.findall(r"^\s*kernel\.func\s+@([\w$.]+)", text, re.MULTILINE)
        if self.name is None and len(names) != 1:
            raise ValueError(f"a Body needs a name unless it has one kernel.func, but has {names}")
        return text, f"@{quoted(self.name or names[0])}"


def declare_source(code: Code, symbol: str, *more: str) -> tuple[str, str]:
    _opt.check_is_text_or_path(code)
    where = (
        f"text = {quoted(code)}" if isinstance(code, str) else f"file = {quoted(os.fspath(code))}"
    )
    name = f"@{quoted(symbol)}"
    return f"kernel.source {name} {{{', '.join([where, *more])}}}", name


def macros(defines: Defines) -> str:
    def spelled(value: str | float | None) -> str:
        return quoted(str(int(value) if isinstance(value, bool) else value))

    entries = [
        quoted(name) if value is None else f"{quoted(name)} = {spelled(value)}"
        for name, value in defines.items()
    ]
    return f"defines = {{{', '.join(entries)}}}"


def paths(name: str, given: Paths) -> str:
    if isinstance(given, (str, os.PathLike)):
        raise TypeError(f"{name} is a list; for one entry, pass [{given!r}]")
    return f"{name} = [{', '.join(quoted(os.fspath(one)) for one in given)}]"


def quoted(text: str) -> str:
    return str(ir.StringAttr.get(text))
