"""Splits a call along a mesh's explicit axes. The types say how, so it is a `shard_map`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from .. import _mesh
from ._sharding_rule import Names, Splits


def result_types(plain: Sequence[Any], operands: Sequence[Any], splits: Splits) -> list[Any]:
    """The results' types, sharded as the operands' are along the dimensions that may be split."""
    axes = _axes_by_name(operands, splits)
    if not axes:
        return list(plain)
    mesh = _mesh.explicit_mesh(operands)
    return [
        one.update(sharding=NamedSharding(mesh, _spec(names, axes)))
        for one, names in zip(plain, splits.outputs, strict=True)
    ]


def is_split(operands: Sequence[Any], splits: Splits) -> bool:
    return bool(_axes_by_name(operands, splits))


def call_on_shards(
    local: Callable[..., Sequence[Any]], splits: Splits, *operands: Any
) -> Sequence[Any]:
    types = [jax.typeof(operand) for operand in operands]
    mesh, axes = _mesh.explicit_mesh(types), _axes_by_name(types, splits)
    in_specs = tuple(_spec(names, axes) for names in splits.inputs)
    out_specs = [_spec(names, axes) for names in splits.outputs]
    with jax.sharding.use_abstract_mesh(mesh):
        # Derivatives have been taken by now, so nothing needs to know what varies.
        mapped = jax.shard_map(
            local,
            in_specs=in_specs,
            out_specs=out_specs,
            axis_names=frozenset(mesh.explicit_axes),
            check_vma=False,
        )
        return list(mapped(*jax.sharding.reshard(operands, in_specs)))


def _axes_by_name(operands: Sequence[Any], splits: Splits) -> dict[str, tuple[str, ...]]:
    """The mesh axes that split each name. Where operands disagree, the first has its way."""
    chosen: dict[str, tuple[str, ...]] = {}
    for operand, names in zip(operands, splits.inputs, strict=True):
        for name, entry in zip(names, operand.sharding.spec, strict=True):
            if name is None or entry is None or name in chosen:
                continue
            axes = entry if isinstance(entry, tuple) else (entry,)
            if not any(axis in taken for axis in axes for taken in chosen.values()):
                chosen[name] = axes
    return chosen


def _spec(names: Names, axes: dict[str, tuple[str, ...]]) -> PartitionSpec:
    return PartitionSpec(*(None if name is None else axes.get(name) for name in names))
