"""Calls on arrays that JAX holds on several devices of this process.

JAX allows an ordered effect only in a computation on one device. So an eager call takes its
operands to one, and its results back. A compiled function cannot do that, and is refused.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from . import _jax_internals, _mesh


def refusal() -> Exception:
    """The error for a computation on several devices that has an ordered call."""
    return ValueError(
        "hlolink's collectives, messages and side-effecting kernels need a computation on one "
        "device, but this one is on several. Make the call outside jit, shard_map and JAX's "
        "loops, where it takes an array on several devices of this process. Or give the function "
        "arguments on one device, from jax.device_put(x, jax.local_devices()[0]), and no mesh"
    )


def are_involved(operands: Sequence[Any]) -> bool:
    """Whether JAX would run an eager call on several devices. Every such call asks."""
    return any(map(_is_spread, operands)) or _jax_internals.mesh_size() > 1


def run_on_one(run: Callable[..., Sequence[jax.Array]], operands: Sequence[Any]) -> list[jax.Array]:
    """Each operand is taken whole, as this rank's value."""
    _mesh.check_sums_are_finished([jax.typeof(operand) for operand in operands])
    with _jax_internals.without_mesh():
        operands = [_in_this_process(operand) for operand in operands]
        spread = [operand.sharding for operand in operands if _is_spread(operand)]
        if not spread:
            return list(run(*operands))
        device = min(spread[0].device_set, key=lambda device: device.id)
        results = run(*(_moved(operand, device) for operand in operands))
        sources = [*operands, *[None] * len(results)]
        return [_put_back(*pair, spread[0]) for pair in zip(results, sources, strict=False)]


def bind_whole(bind: Callable[..., Sequence[Any]], operands: Sequence[Any]) -> list[Any]:
    """Has a transformation see the moves of operands whose types say how they are sharded.

    On a mesh with explicit axes a cotangent must be sharded as its value is, and the moves'
    own rules see to that.
    """
    types = [jax.typeof(operand) for operand in operands]
    mesh = _mesh.explicit_mesh(types)
    if mesh is None or mesh.size == 1 or mesh.manual_axes:
        return list(bind(*operands))
    _mesh.check_sums_are_finished(types)
    everywhere = NamedSharding(mesh, PartitionSpec())
    whole = jax.sharding.reshard(list(operands), everywhere)
    results = jax.sharding.reshard(list(bind(*whole)), everywhere)
    for index, (result, like) in enumerate(zip(results, types, strict=False)):
        if result.shape == like.shape and like.sharding.mesh == mesh:
            results[index] = jax.sharding.reshard(result, like.sharding)
    return list(results)


def _is_spread(operand: Any) -> bool:
    sharding = getattr(operand, "sharding", None)
    # `num_devices` takes microseconds, even for one device.
    if sharding is None or type(sharding) is _jax_internals.SingleDeviceSharding:
        return False
    return bool(sharding.num_devices > 1)


def _in_this_process(operand: Any) -> Any:
    """Under a mesh of several processes, JAX makes even a Python number a replicated array."""
    if not isinstance(operand, jax.Array) or operand.is_fully_addressable:
        return operand
    if not operand.is_fully_replicated:
        raise ValueError(
            "an explicit call takes a rank's own array, but this one is split between processes; "
            "pass this rank's part of it, which is x.addressable_data(0)"
        )
    return operand.addressable_data(0)


def _moved(operand: Any, device: Any) -> Any:
    return jax.device_put(operand, device) if isinstance(operand, jax.Array) else operand


def _put_back(result: jax.Array, operand: Any, spread: Any) -> jax.Array:
    """A result goes where its operand is if they have one shape, or else whole to every device."""
    if isinstance(operand, jax.Array) and operand.committed and operand.shape == result.shape:
        return jax.device_put(result, operand.sharding)  # type: ignore[no-any-return]
    if isinstance(spread, NamedSharding):
        return jax.device_put(result, spread.update(spec=PartitionSpec()))  # type: ignore[no-any-return]
    return result
