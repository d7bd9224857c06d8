"""f32 collectives in an XLA loop, beside mpi4jax's. The bytes are those of one rank's block.

usage: collectives.py [--sweep] [--json FILE] OP...
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import harness
import jax
import mpi4jax
import native
import numpy as np
from harness import WORLD, Floats, Loop, show, tensor
from mpi4py import MPI
from sizes import HEADLINE, SWEEP

RANKS, TRIPS = WORLD.size, 3
# Each gives mpi4jax's loop, ours, and what both hold after TRIPS trips.
Contest = tuple[Loop, Loop, Floats]


def operand(rank: int, size: int, blocks: int = 1) -> Floats:
    pattern = np.arange(size // 4 * blocks, dtype=np.float32) % 251 + 1
    return pattern.reshape(blocks, -1) * np.float32(rank + 1)


def allreduce(size: int) -> Contest:
    data, total = operand(WORLD.rank, size), RANKS * (RANKS + 1) // 2 * RANKS ** (TRIPS - 1)
    theirs = harness.jax_loop(lambda x: mpi4jax.allreduce(x, op=MPI.SUM), data)
    ours = harness.hlolink_loop(f"%y = mpi.allreduce sum %last : {tensor(data)}", data)
    return theirs, ours, operand(0, size) * np.float32(total)


def bcast(size: int) -> Contest:
    data = operand(WORLD.rank, size)
    ours = harness.hlolink_loop(f"%y = mpi.bcast %last : {tensor(data)}", data)
    return harness.jax_loop(lambda x: mpi4jax.bcast(x, 0), data), ours, operand(0, size)


def allgather(size: int) -> Contest:
    data = jax.device_put(operand(WORLD.rank, size))
    result = np.vstack([operand(rank, size) for rank in range(RANKS)])
    body = f"%y = mpi.allgather %data : {tensor(data)} -> {tensor(result)}"
    theirs = harness.jax_loop(lambda x: mpi4jax.allgather(x[0]), data, chained=False)
    return theirs, harness.hlolink_loop(body, data, result), result


def alltoall(size: int) -> Contest:
    data = jax.device_put(operand(WORLD.rank, size, RANKS))
    result = np.stack([operand(rank, size, RANKS)[WORLD.rank] for rank in range(RANKS)])
    body = f"%y = mpi.alltoall %data : {tensor(data)} -> {tensor(data)}"
    theirs = harness.jax_loop(mpi4jax.alltoall, data, chained=False)
    return theirs, harness.hlolink_loop(body, data, result), result


def many(size: int, count: int = 64) -> Contest:
    """One step reduces `count` tensors, each with an op of its own."""
    data, total = operand(WORLD.rank, size, count), RANKS * (RANKS + 1) // 2 * RANKS ** (TRIPS - 1)
    rows, row, i32 = [jax.device_put(one) for one in data], tensor(data[0]), "tensor<i32>"

    def listed(form: str, between: str = ", ") -> str:
        return between.join(form.replace("@", str(index)) for index in range(count))

    source = f"""func.func @main(%trips: {i32}, {listed(f"%x@: {row}")}) -> ({listed(row)}) {{
      %zero = stablehlo.constant dense<0> : {i32}
      %one = stablehlo.constant dense<1> : {i32}
      %made, {listed("%r@")} = stablehlo.while(%trip = %zero, {listed("%a@ = %x@")}) : {i32}, {listed(row)}
      cond {{
        %more = stablehlo.compare LT, %trip, %trips : ({i32}, {i32}) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        {listed(f"%b@ = mpi.allreduce sum %a@ : {row}", " ")}
        %next = stablehlo.add %trip, %one : {i32}
        stablehlo.return %next, {listed("%b@")} : {i32}, {listed(row)}
      }}
      return {listed("%r@")} : {listed(row)}
    }}"""  # noqa: E501
    executable = harness.compile_module(harness.lower(source))

    def step(_: int, state: list[jax.Array]) -> list[jax.Array]:
        return [mpi4jax.allreduce(one, op=MPI.SUM) for one in state]

    peer = jax.jit(lambda trips, state: jax.lax.fori_loop(0, trips, step, state))
    return (
        lambda trips: jax.block_until_ready(peer(trips, rows)),
        lambda n: jax.block_until_ready(executable.execute([jax.device_put(np.int32(n)), *rows])),
        operand(0, size, count) * np.float32(total),
    )


def main() -> int:
    contests = {f.__name__: f for f in [allreduce, allgather, bcast, alltoall]} | {"many": many}
    parser = argparse.ArgumentParser()
    parser.add_argument("--sweep", action="store_true", help="every size, not only the five")
    parser.add_argument("--json", type=Path, help="where to save the microseconds")
    parser.add_argument("ops", nargs="+", choices=contests)
    arguments = parser.parse_args()
    harness.load_runtime()
    columns = ["mpi4jax_us", "ours_us", "vs_mpi4jax", "n_wrong", "plain_mpi_us", "floor_us"]
    show("op", "bytes", "ranks", *columns)
    sizes = SWEEP if arguments.sweep else HEADLINE
    saved: dict[str, dict[int, list[float]]] = {}
    all_wrong = 0
    for name in arguments.ops:
        for size in [1 << 10] if name == "many" else sizes:
            theirs, ours, expected = contests[name](size)
            loops = [theirs, ours]
            if name == "allreduce":
                loops.append(native.plain_allreduce(operand(WORLD.rank, size)))
            wrong = harness.count_wrong(loops, TRIPS, expected)
            if name == "allreduce" and native.has_floor():
                loops.append(native.floor(size))
            peer, own, *others = saved.setdefault(name, {})[size] = harness.microseconds(loops)
            show(name, size, RANKS, peer, own, peer / own, wrong, *others)
            all_wrong += wrong
        ratios = [times[0] / times[1] for size, times in saved[name].items() if size in HEADLINE]
        show(name, f"mean of {len(ratios)}", "", "", "", statistics.geometric_mean(ratios))
    if arguments.json and WORLD.rank == 0:
        arguments.json.write_text(json.dumps(saved))
    return int(all_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
