"""Each op on two ranks in an XLA loop, beside mpi4jax's. The bytes are those of one rank's block.

An operand either stays as it is from trip to trip, or is fresh: each trip computes it anew, as in a
real program, and that counts in both times. `line_ns` is the cores' distance during a row: the time
in which they swap a cache line.

`local_us` is the same loop with a local copy in place of the op, for the ops whose work is mostly
such a copy. `if_local` is peer_us / (local_us + line_ns / 1000): about the best ratio in reach.

usage: ops.py [--fresh] [OP...]
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import harness
import jax
import mpi4jax
import native
import numpy as np
from harness import WORLD, Floats, Loop, show, tensor
from mpi4py import MPI
from sizes import HEADLINE

SIZES = [8, 64 << 10, 1 << 20, 4 << 20, 16 << 20]
COLUMNS = ["op", "bytes", "peer_us", "ours_us", "ratio", "wrong", "line_ns", "local_us", "if_local"]
RANK, PEER = WORLD.rank, 1 - WORLD.rank


class Case(NamedTuple):
    # MLIR, in which {0} is the operand's type and {1} the result's.
    ours: str
    theirs: Callable[[jax.Array], jax.Array]
    # This rank's result, from both ranks' operands.
    expected: Callable[[Floats, Floats], Floats]
    # Whether the operand holds a block for each rank.
    is_cut: bool = False


def ping_pong(x: jax.Array) -> jax.Array:
    if RANK == 0:
        mpi4jax.send(x, PEER)
    received: jax.Array = mpi4jax.recv(x, PEER)
    if RANK == 1:
        mpi4jax.send(x, PEER)
    return received


def barrier(x: jax.Array) -> jax.Array:
    mpi4jax.barrier()
    return x


TO_PEER = f"%peer = stablehlo.constant dense<{PEER}> : tensor<i32>\n"
SEND, RECV = "mpi.send %data to %peer : {0}\n", "%y = mpi.recv from %peer : {0}\n"
# It adds a zero that XLA cannot foresee, as `harness.jax_loop` does.
FRESH = """%whole = stablehlo.divide %trip, %trips : tensor<i32>
    %none = stablehlo.convert %whole : (tensor<i32>) -> tensor<f32>
    %zeros = stablehlo.broadcast_in_dim %none, dims = [] : (tensor<f32>) -> {0}
    %fresh = stablehlo.add %data, %zeros : {0}
"""
LOCAL_COPY = Path(__file__).parent / "kernels/local_copy.c"
DECLARE_LOCAL = f"kernel.source @local_copy {{file = {json.dumps(str(LOCAL_COPY))}}}\n"
CALL_LOCAL = "%y = kernel.call @local_copy(%data) {{side_effect, uninitialized}} : ({0}) -> {1}"
WITH_LOCAL = {"reduce", "allgather", "gather", "scatter", "alltoall", "send+recv", "sendrecv"}
CASES = {
    "allreduce": Case(
        "%y = mpi.allreduce sum %data : {0}", lambda x: mpi4jax.allreduce(x, MPI.SUM), np.add
    ),
    "reduce": Case(
        "%y = mpi.reduce sum %data : {0}",
        lambda x: mpi4jax.reduce(x, MPI.SUM, 0),
        lambda a, b: (a + b) * PEER,
    ),
    "scan": Case(
        "%y = mpi.scan sum %data : {0}",
        lambda x: mpi4jax.scan(x, MPI.SUM),
        lambda a, b: a + b * RANK,
    ),
    "bcast": Case("%y = mpi.bcast %data : {0}", lambda x: mpi4jax.bcast(x, 0), lambda a, b: a),
    "allgather": Case(
        "%y = mpi.allgather %data : {0} -> {1}", mpi4jax.allgather, lambda a, b: np.vstack([a, b])
    ),
    "gather": Case(
        "%y = mpi.gather %data : {0} -> {1}",
        lambda x: mpi4jax.gather(x, 0),
        lambda a, b: np.vstack([a, b]) * PEER,
    ),
    "scatter": Case(
        "%y = mpi.scatter %data : {0} -> {1}",
        lambda x: mpi4jax.scatter(x if RANK == 0 else x[0], 0),
        lambda a, b: a[RANK : RANK + 1],
        is_cut=True,
    ),
    # mpi4jax has none, so its users take their block of an allreduce.
    "reduce_scatter": Case(
        "%y = mpi.reduce_scatter sum %data : {0} -> {1}",
        lambda x: mpi4jax.allreduce(x, MPI.SUM)[RANK],
        lambda a, b: (a + b)[RANK : RANK + 1],
        is_cut=True,
    ),
    "alltoall": Case(
        "%y = mpi.alltoall %data : {0} -> {1}",
        mpi4jax.alltoall,
        lambda a, b: np.stack([a[RANK], b[RANK]]),
        is_cut=True,
    ),
    "send+recv": Case(TO_PEER + [SEND + RECV, RECV + SEND][RANK], ping_pong, lambda *x: x[PEER]),
    "sendrecv": Case(
        TO_PEER + "%y = mpi.sendrecv %data to %peer from %peer : {0} -> {0}",
        lambda x: mpi4jax.sendrecv(x, x, PEER, PEER),
        lambda *x: x[PEER],
    ),
    "barrier": Case(
        "mpi.barrier\n%y = stablehlo.reshape %data : ({0}) -> {0}", barrier, lambda *x: x[RANK]
    ),
}


class Row(NamedTuple):
    ratio: float
    wrong: int
    if_local: float = math.nan


def compare(name: str, size: int, is_fresh: bool) -> Row:
    """Shows a row, and gives its figures."""
    case = CASES[name]
    pattern = np.arange(size // 4 * (1 + case.is_cut), dtype=np.float32) % 251 + 1
    operands = [pattern.reshape(-1, size // 4) * np.float32(1 << rank) for rank in range(2)]
    data, expected = jax.device_put(operands[RANK]), case.expected(*operands)

    def loop_of(op: str, prelude: str = "") -> Loop:
        body = op.format(tensor(data), tensor(expected))
        if is_fresh:
            body = FRESH.format(tensor(data)) + body.replace("%data", "%fresh")
        return harness.hlolink_loop(body, data, expected, prelude)

    ours = loop_of(case.ours)
    theirs = harness.jax_loop(case.theirs, data, chained=False, is_fresh=is_fresh)
    wrong = harness.count_wrong([ours], 3, expected)
    loops = {"peer": theirs, "ours": ours, "line": native.floor(8)}
    if name in WITH_LOCAL:
        loops["local"] = loop_of(CALL_LOCAL, DECLARE_LOCAL)
    us = dict(zip(loops, harness.microseconds(list(loops.values())), strict=True))
    ratio = us["peer"] / us["ours"]
    cells = [name, size, us["peer"], us["ours"], ratio, wrong, round(1000 * us["line"])]
    if name not in WITH_LOCAL:
        show(*cells)
        return Row(ratio, wrong)
    if_local = us["peer"] / (us["local"] + us["line"])
    show(*cells, us["local"], if_local)
    return Row(ratio, wrong, if_local)


def show_means(name: str, rows: list[Row]) -> None:
    mean = statistics.geometric_mean
    cells = {"op": name, "bytes": f"mean of {len(rows)}", "ratio": mean(row.ratio for row in rows)}
    if name in WITH_LOCAL:
        cells["if_local"] = mean(row.if_local for row in rows)
    show(*(cells.get(column, "") for column in COLUMNS))


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fresh", action="store_true", help="compute the operand in each trip")
    parser.add_argument("ops", nargs="*", default=CASES)
    arguments = parser.parse_args()
    harness.load_runtime()
    show(*COLUMNS)
    all_wrong = 0
    for name in arguments.ops:
        sizes = {"barrier": [8], "sendrecv": sorted({*SIZES, *HEADLINE})}.get(name, SIZES)
        rows = [compare(name, size, arguments.fresh) for size in sizes]
        show_means(name, rows)
        all_wrong += sum(row.wrong for row in rows)
    return int(all_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
