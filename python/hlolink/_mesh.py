"""Types inside a `shard_map`, which say along which of its axes a value varies between devices.

JAX reads them to know where a gradient must be summed, so a result must vary as its operands do.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import ManualAxisType, PartitionSpec


def result_type(plain: Any, operands: Sequence[Any]) -> Any:
    """A plain type, made to vary along each axis that one of the operands' types does."""
    if any(operand.manual_axis_type.unreduced for operand in operands):
        raise TypeError("hlolink cannot take an unreduced array; finish its sum with jax.lax.psum")
    varying = [operand for operand in operands if operand.manual_axis_type.varying]
    if not varying:
        return plain
    axes = frozenset().union(*(operand.manual_axis_type.varying for operand in varying))
    return plain.update(
        sharding=varying[0].sharding.update(spec=PartitionSpec()),
        manual_axis_type=ManualAxisType(varying=axes),
    )


def varying_like(value: Any, wanted: Any) -> Any:
    """A value, marked as varying along each axis that a type does."""
    missing = wanted.manual_axis_type.varying - jax.typeof(value).manual_axis_type.varying
    return jax.lax.pcast(value, tuple(missing), to="varying") if missing else value
