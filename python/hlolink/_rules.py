"""Gives JAX the rules of the `mpi` ops for `vmap`, `jvp` and `grad`, from a file for each family.

Each rule adds a letter to the call's `derivative`, and the runtime pairs only calls whose words
are equal. So a tangent or a cotangent never meets a value.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from jax.interpreters import ad, batching

from . import _collective_rules, _iallreduce_rules, _message_rules, _request_rules
from ._mpi import Call, mpi_p


def _family(call: Call) -> ModuleType:
    if "iallreduce" in (call.op, call.started):
        return _iallreduce_rules
    if call.facts.starts or call.facts.waits:
        return _request_rules
    return _message_rules if call.facts.is_message else _collective_rules


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> Any:
    return _family(call).jvp(call, primals, tangents)


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call) -> Any:
    return _family(call).transpose(call, cotangents, operands)


def _vmap(operands: Sequence[Any], dims: Sequence[int | None], *, call: Call) -> Any:
    return _family(call).vmap(call, operands, dims)


ad.primitive_jvps[mpi_p] = _jvp
ad.primitive_transposes[mpi_p] = _transpose
batching.primitive_batchers[mpi_p] = _vmap
