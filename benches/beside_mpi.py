"""hlolink in an XLA loop, beside a C loop of the MPI that runs the job, on two ranks.

Each trip takes the last one's result.
"""

import sys

import harness
import native
import numpy as np
from harness import WORLD, Floats, Loop, show, tensor
from mpi4py import MPI
from sizes import HEADLINE

PEER, TRIPS = 1 - WORLD.rank, 3
# Each gives MPI's loop, ours, and what both hold after TRIPS trips.
Contest = tuple[Loop, Loop, Floats]


def operand(rank: int, size: int) -> Floats:
    return (np.arange(size // 4, dtype=np.float32) % 251 + 1) * np.float32(rank + 1)


def allreduce(size: int) -> Contest:
    data = operand(WORLD.rank, size)
    ours = harness.hlolink_loop(f"%y = mpi.allreduce sum %last : {tensor(data)}", data)
    total = (operand(0, size) + operand(1, size)) * np.float32(2 ** (TRIPS - 1))
    return native.plain_allreduce(data), ours, total


def sendrecv(size: int) -> Contest:
    data = operand(WORLD.rank, size)
    body = f"""%peer = stablehlo.constant dense<{PEER}> : tensor<i32>
        %y = mpi.sendrecv %last to %peer from %peer : {tensor(data)} -> {tensor(data)}"""
    return native.plain_sendrecv(data, PEER), harness.hlolink_loop(body, data), operand(PEER, size)


def main() -> int:
    harness.load_runtime()
    name, version = MPI.get_vendor()
    show(f"{name} {'.'.join(map(str, version))}")
    show("op", "bytes", "plain_mpi_us", "ours_us", "vs_plain_mpi", "n_wrong", "line_ns")
    all_wrong = 0
    for contest in [allreduce, sendrecv]:
        for size in HEADLINE:
            theirs, ours, expected = contest(size)
            wrong = harness.count_wrong([theirs, ours], TRIPS, expected)
            peer_us, our_us, line_us = harness.microseconds([theirs, ours, native.floor(8)])
            ratio = peer_us / our_us
            show(contest.__name__, size, peer_us, our_us, ratio, wrong, round(1000 * line_us))
            all_wrong += wrong
    return int(all_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
