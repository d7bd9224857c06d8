"""Finds hlolink's calls in a traced program."""

from collections.abc import Iterator
from typing import Any

from ._jax_internals import jaxprs_in_params
from ._lowering import EFFECT, Communication
from ._mpi import mpi_p
from .kernels._primitive import kernel_p


def ordered_calls(*bodies: Any) -> Iterator[Any]:
    """The equations of these jaxprs, at any depth, that have hlolink's effect of their own."""
    for body in bodies:
        if EFFECT not in body.effects:
            continue
        for equation in body.eqns:
            if inner := list(jaxprs_in_params(equation.params)):
                yield from ordered_calls(*inner)
            elif any(isinstance(effect, Communication) for effect in equation.effects):
                yield equation


def communicators(body: Any) -> tuple[str, ...] | None:
    """The sorted names of those that it uses, or None if a loaded export hides them.

    The world, with its groups, has an empty name.
    """
    names = set()
    for equation in ordered_calls(body):
        if equation.primitive is mpi_p:
            names.add(equation.params["call"].comm or "")
        elif equation.primitive is not kernel_p:
            return None
    return tuple(sorted(names))
