"""Calls from the Python package beside the same lowered by the passes, and the time to compile."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import harness
import hlolink
import jax
import mpi4jax
import numpy as np
from harness import ROOT, WORLD, show
from mpi4py import MPI

CALLS, TURNS = 5000, 3
LEAVES = [1250, 5000]
BODIES = (ROOT / "benches/kernels/bodies.mlir").read_text()


def compare_calls() -> int:
    # These differ by less than the machine drifts, so they take many short turns.
    harness.SAMPLES, harness.SAMPLE_SECONDS = 101, 0.01
    show("call", "bytes", "passes_us", "python_us", "cost_vs_passes", "n_wrong")
    small = hlolink.kernel(hlolink.Body(BODIES, "small"), out=lambda x: x)
    all_wrong = 0
    for name, count in [("allreduce", 2), ("allreduce", 16384), ("kernel.func", 16)]:
        data = np.ones(count, np.float32)
        t = harness.tensor(data)
        if name == "allreduce":
            body, function = f"%y = mpi.allreduce sum %last : {t}", hlolink.allreduce
        else:
            body, function = f"%y = kernel.call @small(%last) : ({t}) -> {t}", small
        loops = [harness.hlolink_loop(body, data, prelude=BODIES), harness.jax_loop(function, data)]
        wrong = harness.count_wrong(
            loops, 3, data * (WORLD.size if name == "allreduce" else 2) ** 3
        )
        passes, python = harness.microseconds(loops)
        show(name, data.nbytes, passes, python, python / passes, wrong)
        all_wrong += wrong
    return all_wrong


def seconds_to_lower(call: Callable[[Any], Any]) -> float:
    def chain(x: Any) -> Any:
        for _ in range(CALLS):
            x = call(x)
        return x

    start = time.perf_counter()
    jax.jit(chain).lower(np.zeros(16, np.float32))
    return time.perf_counter() - start


def compare_lowering() -> None:
    calls = [lambda x: mpi4jax.allreduce(x, MPI.SUM), hlolink.allreduce]
    turns = [list(map(seconds_to_lower, calls)) for _ in range(TURNS)]
    peer, ours = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
    show("trace and lower", "calls", "mpi4jax_ms", "ours_ms", "cost_vs_peer")
    show("allreduce", CALLS, peer, ours, ours / peer)


def seconds_to_compile(function: Callable[[Any], Any], leaves: int) -> float:
    jax.clear_caches()
    start = time.perf_counter()
    jax.jit(function).lower([np.zeros(4, np.float32)] * leaves).compile()
    return time.perf_counter() - start


def compare_wide_pytrees() -> None:
    functions = [lambda tree: [leaf + 1 for leaf in tree], hlolink.allreduce]
    show("compile", "leaves", "plain_jax_ms", "ours_ms", "cost_vs_peer")
    for leaves in LEAVES:
        turns = [[seconds_to_compile(one, leaves) for one in functions] for _ in range(TURNS)]
        peer, ours = (1000 * statistics.median(times) for times in zip(*turns, strict=True))
        show("allreduce", leaves, peer, ours, ours / peer)


if __name__ == "__main__":
    wrong = compare_calls()
    compare_lowering()
    compare_wide_pytrees()
    sys.exit(int(wrong > 0))
