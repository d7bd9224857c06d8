"""Each op on two ranks in an XLA loop, beside mpi4jax's. The bytes are those of one rank's block.

An operand either stays as it is from trip to trip, or is fresh: each trip computes it anew, as in a
real program, and that counts in both times. `line_ns` is the cores' distance during a row: the time
in which they swap a cache line.

usage: ops.py [--fresh] [OP...]
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

import harness
import jax
import mpi4jax
import native
import numpy as np
from harness import WORLD, Floats, show, tensor
from mpi4py import MPI
from sizes import HEADLINE

SIZES = [8, 64 << 10, 1 << 20, 4 << 20, 16 << 20]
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


def compare(name: str, size: int, is_fresh: bool) -> tuple[float, int]:
    """Shows a row, and gives its ratio and its wrong elements."""
    case = CASES[name]
    pattern = np.arange(size // 4 * (1 + case.is_cut), dtype=np.float32) % 251 + 1
    operands = [pattern.reshape(-1, size // 4) * np.float32(1 << rank) for rank in range(2)]
    data, expected = operands[RANK], case.expected(*operands)
    body = case.ours.format(tensor(data), tensor(expected))
    if is_fresh:
        body = FRESH.format(tensor(data)) + body.replace("%data", "%fresh")
    ours = harness.hlolink_loop(body, data, expected)
    theirs = harness.jax_loop(case.theirs, data, chained=False, is_fresh=is_fresh)
    wrong = harness.count_wrong([ours], 3, expected)
    peer_us, ours_us, line_us = harness.microseconds([theirs, ours, native.floor(8)])
    show(name, size, peer_us, ours_us, peer_us / ours_us, wrong, round(1000 * line_us))
    return peer_us / ours_us, wrong


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fresh", action="store_true", help="compute the operand in each trip")
    parser.add_argument("ops", nargs="*", default=CASES)
    arguments = parser.parse_args()
    harness.load_runtime()
    show("op", "bytes", "mpi4jax_us", "ours_us", "vs_mpi4jax", "n_wrong", "line_ns")
    all_wrong = 0
    for name in arguments.ops:
        sizes = {"barrier": [8], "sendrecv": sorted({*SIZES, *HEADLINE})}.get(name, SIZES)
        ratios, wrong = zip(*(compare(name, size, arguments.fresh) for size in sizes), strict=True)
        show(name, f"mean of {len(ratios)}", "", "", statistics.geometric_mean(ratios))
        all_wrong += sum(wrong)
    return int(all_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
