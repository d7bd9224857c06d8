"""Every collective, in each form that can change its route."""

import functools
from collections.abc import Callable

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from .case import Array, Module, Modules, World, extreme
from .text import INT, loop, of_body, of_op

ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def rooted(op: str, world: World) -> str:
    return f"mpi.{op} {{}} {{root = {world.root}}}"


def allreduce(reduction: str, dtype: DTypeLike, world: World) -> Module:
    arrays = [(x[0, :1001] % 3).astype(dtype) for x in world.xs]
    expected = functools.reduce(ARITHMETIC[reduction], arrays)
    return of_op(f"mpi.allreduce {reduction} {{}}", [arrays[world.rank]], [expected])


def allreduce_with_nans(reduction: str, dtype: DTypeLike, rows: int, world: World) -> Module:
    arrays = [x[:rows].astype(dtype) for x in world.awkward]
    op = f"mpi.allreduce {reduction} {{}}"
    return of_op(op, [arrays[world.rank]], [extreme(reduction, arrays)])


def allreduce_several(world: World) -> Module:
    def several(x: Array) -> list[Array]:
        return [x[0, :9], x, x[0, :0], x[1, :3].astype("i8")]

    return of_op("mpi.allreduce sum {}", several(world.x), several(world.total))


def allreduce_with_a_reducer(world: World) -> Module:
    body = """%y0 = mpi.allreduce %x0 : !x0 reducer(%a: tensor<f32>, %b: tensor<f32>) {
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }"""
    return of_body(body, [world.x[0]], [world.total[0]])


def allreduce_in_a_loop(world: World) -> Module:
    """Each call must wait for XLA's work before it, and the work after it for the call."""
    step = """%prime = stablehlo.constant dense<251> : !x0
    %own = stablehlo.add %old, %x0 : !x0
    %sum = mpi.allreduce sum %own : !x0
    %new = stablehlo.remainder %sum, %prime : !x0"""
    total = world.total[0].astype("i4")
    expected = 2 * total % 251
    for _ in range(19):
        expected = (world.size * expected + total) % 251
    return of_body(loop(step, 20), [world.x[0].astype("i4")], [expected])


def allgather_in_a_group(world: World) -> Module:
    op = f"mpi.allgather {{}} {{groups = [{list(range(world.size))[::-1]}]}}"
    return of_op(op, [world.x[0]], [np.hstack([x[0] for x in world.xs[::-1]])])


def allgather_with_counts(world: World) -> Module:
    counts = [7 - rank % 3 for rank in range(world.size)]
    blocks = [x[:count] for x, count in zip(world.xs, counts, strict=True)]
    return of_op(f"mpi.allgather {{}} {{counts = {counts}}}", [world.x[:7]], [np.vstack(blocks)])


def alltoall(split_axis: int, concat_axis: int, world: World) -> Module:
    op = f"mpi.alltoall {{}} {{split_axis = {split_axis}, concat_axis = {concat_axis}}}"
    blocks = [world.share(x, split_axis) for x in world.xs]
    return of_op(op, [world.x], [np.concatenate(blocks, concat_axis)])


def bcast_several(world: World) -> Module:
    def several(x: Array) -> list[Array]:
        return [x[0], x[1, :5].astype("i1")]

    return of_op(rooted("bcast", world), several(world.x), several(world.xs[world.root]))


def queries(world: World) -> Module:
    body = f"%y0 = mpi.comm_rank : {INT}\n%y1 = mpi.comm_size : {INT}\nmpi.barrier"
    return of_body(body, [], [np.array(world.rank, "i4"), np.array(world.size, "i4")])


CASES: Modules = {
    "allreduce": lambda w: of_op("mpi.allreduce sum {}", [w.x], [w.total]),
    "allreduce_sum_i8": functools.partial(allreduce, "sum", "i1"),
    "allreduce_sum_i16": functools.partial(allreduce, "sum", "i2"),
    "allreduce_sum_bf16": functools.partial(allreduce, "sum", ml_dtypes.bfloat16),
    "allreduce_sum_complex": functools.partial(allreduce, "sum", "c8"),
    "allreduce_prod_f64": functools.partial(allreduce, "prod", "f8"),
    "allreduce_min_i64": functools.partial(allreduce, "min", "i8"),
    "allreduce_or_i1": functools.partial(allreduce, "or", "?"),
    "allreduce_xor_ui32": functools.partial(allreduce, "xor", "u4"),
    "allreduce_max_nan_f32": functools.partial(allreduce_with_nans, "max", "f4", 8),
    "allreduce_min_nan_f32": functools.partial(allreduce_with_nans, "min", "f4", 1),
    "allreduce_max_nan_f64": functools.partial(allreduce_with_nans, "max", "f8", 1),
    "allreduce_min_nan_f16": functools.partial(allreduce_with_nans, "min", "f2", 1),
    "allreduce_max_nan_bf16": functools.partial(allreduce_with_nans, "max", ml_dtypes.bfloat16, 1),
    "allreduce_several": allreduce_several,
    "allreduce_reducer": allreduce_with_a_reducer,
    "allreduce_loop": allreduce_in_a_loop,
    "reduce": lambda w: of_op("mpi.reduce sum {}", [w.x], [w.total * (w.rank == 0)]),
    "reduce_max_nan": lambda w: of_op(
        rooted("reduce max", w),
        [w.awkward[w.rank][0]],
        [w.on_root(extreme("max", [x[0] for x in w.awkward]))],
    ),
    "scan": lambda w: of_op("mpi.scan sum {}", [w.x], [np.sum(w.xs[: w.rank + 1], 0)]),
    "bcast": lambda w: of_op(rooted("bcast", w), [w.x], [w.xs[w.root]]),
    "bcast_several": bcast_several,
    "bcast_any_root": lambda w: of_op(
        "mpi.bcast %x0 root %x1", [w.x, np.array(w.root, "i4")], [w.xs[w.root]]
    ),
    "allgather": lambda w: of_op("mpi.allgather {}", [w.x], [np.vstack(w.xs)]),
    "allgather_columns": lambda w: of_op("mpi.allgather {} {axis = 1}", [w.x], [np.hstack(w.xs)]),
    "allgather_counts": allgather_with_counts,
    "allgather_group": allgather_in_a_group,
    "gather": lambda w: of_op(rooted("gather", w), [w.x], [w.on_root(np.vstack(w.xs))]),
    "scatter": lambda w: of_op(rooted("scatter", w), [w.x], [w.share(w.xs[w.root])]),
    "reduce_scatter": lambda w: of_op("mpi.reduce_scatter sum {}", [w.x], [w.share(w.total)]),
    "reduce_scatter_min_nan": lambda w: of_op(
        "mpi.reduce_scatter min {}",
        [w.awkward[w.rank][0]],
        [w.share(extreme("min", [x[0] for x in w.awkward]))],
    ),
    "alltoall": functools.partial(alltoall, 0, 0),
    "alltoall_columns": functools.partial(alltoall, 1, 0),
    "rank_size_barrier": queries,
}
