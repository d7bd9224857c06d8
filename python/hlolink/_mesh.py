"""What a value's type says about a mesh.

Inside a `shard_map` it says along which axes the value varies between devices. JAX reads that to
know where a gradient must be summed, so a result must vary as its operands do. On a mesh with
explicit axes it says how the value is sharded, and a tangent must be sharded as its value is.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

from ._jax_internals import is_unreduced_in_shard_map, varying_axes, with_varying_axes


def check_sums_are_finished(operands: Sequence[Any]) -> None:
    """Refuses a type that says that each device holds only a term of the value."""
    if any(map(is_unreduced_in_shard_map, operands)):
        raise TypeError("hlolink cannot take an unreduced array; finish its sum with jax.lax.psum")
    if any(operand.sharding.spec.unreduced for operand in operands):
        raise TypeError("hlolink cannot take an unreduced array; finish its sum with jax.reshard")


def result_type(plain: Any, operands: Sequence[Any]) -> Any:
    """A plain type, made to vary along each axis that one of the operands' types does."""
    check_sums_are_finished(operands)
    varying = [operand for operand in operands if varying_axes(operand)]
    if not varying:
        return plain
    axes = frozenset().union(*map(varying_axes, varying))
    return with_varying_axes(plain, axes, varying[0].sharding.update(spec=PartitionSpec()))


def varying_like(value: Any, wanted: Any) -> Any:
    """A value, marked as varying along each axis that a type does."""
    missing = varying_axes(wanted) - varying_axes(jax.typeof(value))
    return jax.lax.pcast(value, tuple(missing), to="varying") if missing else value


def placed_like(value: Any, wanted: Any) -> Any:
    """A value that varies as a type does, and is sharded as it is along explicit axes."""
    own = jax.typeof(value)
    mesh = explicit_mesh([wanted, own])
    if mesh is not None and own.sharding.spec != wanted.sharding.spec:
        value = _reshard(value, mesh, wanted.sharding.spec)
    return varying_like(value, wanted)


def member_type(batch: Any) -> Any:
    """The type of one element along the first dimension."""
    spec = PartitionSpec(*tuple(batch.sharding.spec)[1:])
    return batch.update(shape=batch.shape[1:], sharding=batch.sharding.update(spec=spec))


def batch_type(member: Any, like: Any) -> Any:
    """A type with the first dimension of another put in front, sharded as that is if it can be."""
    first, rest = like.sharding.spec[0], tuple(member.sharding.spec)
    if first is None or set(jax.tree.leaves(first)) & set(jax.tree.leaves(rest)):
        sharding = member.sharding.update(spec=PartitionSpec(None, *rest))
    else:
        sharding = like.sharding.update(spec=PartitionSpec(first, *rest))
    return member.update(shape=(like.shape[0], *member.shape), sharding=sharding)


def whole_batch(value: Any) -> Any:
    """A value whose first dimension no explicit axis splits, as a loop over it needs."""
    sharding = jax.typeof(value).sharding
    first, *rest = sharding.spec
    return value if first is None else _reshard(value, sharding.mesh, PartitionSpec(None, *rest))


def explicit_mesh(types: Sequence[Any]) -> Any:
    """The first of the types' meshes that has an explicit axis, or None."""
    return next((one.sharding.mesh for one in types if one.sharding.mesh.explicit_axes), None)


def device_count(ctx: mlir.LoweringRuleContext) -> int:
    """Of the whole program that is being lowered."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        return int(context.mesh.size)
    return int(getattr(context, "num_devices", 1))


def _reshard(value: Any, mesh: Any, spec: PartitionSpec) -> Any:
    return jax.sharding.reshard(value, jax.sharding.NamedSharding(mesh, spec))
