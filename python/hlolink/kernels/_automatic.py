"""Splits a call on an automatic mesh, where only XLA's partitioner knows how operands are sharded.

It calls back while it compiles, and the kernel is then lowered for one shard.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.extend.sharding import GSPMDSharding, get_op_sharding_from_serialized_proto
from jax.interpreters import mlir
from jaxlib.mlir import ir

from .. import _mesh
from ._sharding_rule import Names, Splits

Blocks: TypeAlias = Any
"""An array that says, for each device, which block of one dimension it holds."""


def devices(ctx: mlir.LoweringRuleContext) -> list[Any]:
    """As many devices as XLA is to split a call over, or none if it is not to.

    They only stand for its numbers of the partitions, so they need not be the program's own.
    """
    module = ctx.module_context
    count = _mesh.device_count(ctx)
    # XLA cannot call back from inside a `shard_map`, nor in the process that loads an export.
    if count == 1 or isinstance(module.axis_context, mlir.SPMDAxisContext):
        return []
    if module.lowering_parameters.for_export:
        return []
    mesh = _mesh.explicit_mesh(ctx.avals_in)
    if mesh is not None and not mesh.auto_axes:
        return []
    found = jax.devices(module.backend)
    return found[:count] if len(found) >= count else []


def lower(
    ctx: mlir.LoweringRuleContext,
    operands: Sequence[Any],
    local: Callable[..., Sequence[Any]],
    splits: Splits,
    devices: Sequence[Any],
    identity: str,
) -> list[Any]:
    """Writes a call that XLA replaces by `local` of each device's shards."""
    function = custom_partitioning(lambda *whole: list(local(*whole)))
    function.def_partition(
        functools.partial(_partition, local, splits, devices),
        infer_sharding_from_operands=functools.partial(_infer, splits, devices),
        decode_shardings=False,
        sharding_rule=_shardy_rule(splits),
    )
    # JAX names the devices only to primitives on a private list, and then refuses a program that
    # has several meshes.
    named = mlir.ShardingContext(len(devices), tuple(devices))
    inner = ctx.replace(module_context=ctx.module_context.replace(axis_context=named))
    results = list(mlir.lower_fun(function)(inner, *operands))
    # The module holds only the callback's address, by which JAX's persistent cache could take
    # one kernel for another.
    attributes = ir.DictAttr.get({"hlolink_kernel": ir.StringAttr.get(identity)})
    results[0].owner.attributes["mhlo.frontend_attributes"] = attributes
    return results


def _shardy_rule(splits: Splits) -> SdyShardingRule:
    """Each whole dimension is a factor of its own, so that no sharding spreads through it."""
    mappings, whole = [], []
    for array, names in enumerate([*splits.inputs, *splits.outputs]):
        factors = []
        for dim, name in enumerate(names):
            if name is None:
                whole.append(f"whole_{array}_{dim}")
                factors.append(whole[-1])
            else:
                factors.append(f"split_{splits.outputs[0].index(name)}")
        mappings.append(ArrayMapping(*factors))
    count = len(splits.inputs)
    return SdyShardingRule(
        tuple(mappings[:count]), tuple(mappings[count:]), need_replication_factors=tuple(whole)
    )


def _partition(
    local: Callable[..., Sequence[Any]],
    splits: Splits,
    devices: Sequence[Any],
    _no_mesh: Any,
    operands: Sequence[Any],
    results: Sequence[Any],
) -> tuple[Any, ...]:
    """XLA moves the data from the shardings that it proposes to those that this answers."""
    chosen = _choose([*operands, *results], [*splits.inputs, *splits.outputs], devices)
    return (
        jax.sharding.Mesh(np.array(devices), ("devices",)),
        local,
        [_sharding(names, chosen, devices) for names in splits.outputs],
        tuple(_sharding(names, chosen, devices) for names in splits.inputs),
    )


def _infer(
    splits: Splits, devices: Sequence[Any], _no_mesh: Any, operands: Sequence[Any], _results: Any
) -> list[Any]:
    """The results' shardings, for the partitioner that came before Shardy."""
    chosen = _choose(operands, splits.inputs, devices)
    return [_sharding(names, chosen, devices) for names in splits.outputs]


def _choose(
    arrays: Sequence[Any], names: Sequence[Names], devices: Sequence[Any]
) -> dict[str, Blocks]:
    """How to split each name: as the first array does that has equal blocks and fits the others."""
    chosen: dict[str, Blocks] = {}
    for array, own in zip(arrays, names, strict=True):
        if array.sharding is None:
            continue
        for name, size, blocks in zip(own, array.shape, _blocks(array, devices), strict=True):
            if name is None or name in chosen or _count(blocks) == 1:
                continue
            if size % _count(blocks) == 0 and _is_grid([*chosen.values(), blocks]):
                chosen[name] = blocks
    return chosen


def _blocks(array: Any, devices: Sequence[Any]) -> list[Blocks]:
    # Every sharding divides this shape, but may not divide the array's own.
    slices = array.sharding.devices_indices_map((len(devices),) * array.ndim)
    starts = [[slices[device][dim].start or 0 for device in devices] for dim in range(array.ndim)]
    return [np.unique(one, return_inverse=True)[1] for one in starts]


def _count(blocks: Blocks) -> int:
    return int(blocks.max()) + 1


def _is_grid(dimensions: list[Blocks]) -> bool:
    """Whether each combination of blocks is on equally many devices."""
    _, holders = np.unique(dimensions, axis=1, return_counts=True)
    return len(holders) == math.prod(map(_count, dimensions)) and len(set(holders)) == 1


def _sharding(names: Names, chosen: dict[str, Blocks], devices: Sequence[Any]) -> Any:
    whole = np.zeros(len(devices), int)
    dimensions = [whole if name is None else chosen.get(name, whole) for name in names]
    counts = [_count(blocks) for blocks in dimensions]
    copies = len(devices) // math.prod(counts)
    proto = get_op_sharding_from_serialized_proto(b"")
    if copies == len(devices):
        proto.type = proto.Type.REPLICATED
        return GSPMDSharding(devices, proto)
    proto.type = proto.Type.OTHER
    proto.replicate_on_last_tile_dim = copies > 1
    proto.tile_assignment_dimensions = [*counts, copies] if copies > 1 else counts
    tiles = np.ravel_multi_index(dimensions, counts)
    proto.tile_assignment_devices = np.argsort(tiles, kind="stable").tolist()
    return GSPMDSharding(devices, proto)
