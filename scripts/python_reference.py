"""Makes docs/python.md from the package's signatures and docstrings."""

import ast
import dataclasses
import inspect
import re
import textwrap
from types import ModuleType
from typing import Any

import hlolink

INTRODUCTION = (
    "This page lists every public function and class. [JAX](jax.md) and\n"
    "[More on explicit calls](calls.md) explain how they work together. In each call, `comm` is\n"
    "[a communicator](jax.md#communicators), by default all ranks, and its type is\n"
    "`hlolink.Comm`. `plan` and `hints` [choose an algorithm](plans.md). A send to the peer\n"
    "`hlolink.NOBODY` does nothing, and a receive from it gives zeros."
)


def definition(thing: Any) -> Any:
    """It is read from the source, where a type is spelled the same under every JAX."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def parameters(function: ast.FunctionDef) -> str:
    for parameter in ast.walk(function.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    return ast.unparse(function.args).removeprefix("self").removeprefix("cls").removeprefix(", ")


def signature(thing: Any) -> str:
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        return f"({parameters(definition(thing))})"
    if inspect.isroutine(thing):
        return str(inspect.signature(thing)).replace("self, /, ", "").replace("self, /", "")
    if not inspect.isclass(thing):
        return ""
    if "__init__" in vars(thing) and not dataclasses.is_dataclass(thing):
        return signature(thing.__init__)
    if thing.__text_signature__:
        return str(thing.__text_signature__)
    if dataclasses.is_dataclass(thing):
        listed = inspect.signature(thing).parameters.values()
        bare = [one.replace(annotation=inspect.Parameter.empty) for one in listed]
        return str(inspect.Signature(bare)).replace("<factory>", "{}")
    return ""


def described(name: str, thing: Any) -> str:
    if not thing.__doc__:
        raise ValueError(f"{name} has no docstring")
    return inspect.cleandoc(thing.__doc__)


def arguments(owner: type) -> list[str]:
    """The list that follows `Args:` in the docstring of `__init__`."""
    _, _, listed = (inspect.getdoc(vars(owner).get("__init__")) or "").partition("Args:")
    entries = re.split(r"\n {4}(\w+):", listed)[1:]
    pairs = zip(entries[::2], entries[1::2], strict=True)
    rows = [f"| `{name}` | {' '.join(text.split())} |" for name, text in pairs]
    return ["\n".join(["| Argument | Meaning |", "| --- | --- |", *rows])] if rows else []


def members(owner: type) -> list[str]:
    """Those that have no docstring are for the package's own use."""
    rows = []
    for name in vars(owner):
        member = getattr(owner, name)
        is_documented = (
            inspect.isroutine(member) or isinstance(member, property)
        ) and member.__doc__
        if is_documented and not name.startswith("_"):
            rows.append(
                f"- `{name}{signature(member)}`: {' '.join(described(name, member).split())}"
            )
    return ["\n".join(rows)] if rows else []


def public_names(module: ModuleType) -> list[str]:
    if hasattr(module, "__all__"):
        return sorted(module.__all__, key=str.lower)
    own = [
        name
        for name, thing in vars(module).items()
        if getattr(thing, "__module__", None) == module.__name__
    ]
    return [name for name in own if not name.startswith("_")]


def sections(module: ModuleType) -> list[str]:
    parts, submodules = [f"## `{module.__name__}`", described(module.__name__, module)], []
    for name in public_names(module):
        thing = inspect.unwrap(getattr(module, name))
        if isinstance(thing, ModuleType):
            submodules += sections(thing)
        elif getattr(thing, "__name__", name) != name:
            parts += [f"### `{name}`", f"Another name for `{thing.__name__}`."]
        elif inspect.isfunction(thing) or inspect.isclass(thing):
            parts += [f"### `{name}{signature(thing)}`", described(name, thing)]
            parts += arguments(thing) + members(thing) if inspect.isclass(thing) else []
    return parts + submodules


def page() -> list[str]:
    return [INTRODUCTION, *sections(hlolink)]
