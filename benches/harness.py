"""Times loops on the ranks of an MPI job, several contenders side by side."""

import ctypes
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tools/src/host"))
import jaxlib_host  # noqa: E402

compile_module = jaxlib_host.compile_module
WORLD = MPI.COMM_WORLD
SAMPLES, SAMPLE_SECONDS, FEWEST_TRIPS = 15, 0.05, 40
# Slow contenders take fewer turns.
PATIENCE_SECONDS, FEWEST_SAMPLES = 4, 3
# Before each sample, so that threads which the last contender left spinning go to sleep.
REST_SECONDS = 0.0
ELEMENTS = {"bool": "i1", "int32": "i32", "float32": "f32"}

Floats = NDArray[np.float32]
# Contenders share one that is already on the device. Copies of their own could lie on pages of
# different sizes, which changes the time of a single copy up to threefold.
Operand = Floats | jax.Array
# Makes so many trips on the data that it was built with, and returns the last trip's result.
Loop = Callable[[int], Any]

LOOP = """func.func @main(%trips: tensor<i32>, {parameters}) -> {result} {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %blank = stablehlo.constant dense<0.0> : {result}
  %loop:2 = stablehlo.while(%trip = %zero, %last = {first}) : tensor<i32>, {result}
  cond {{
    %more = stablehlo.compare LT, %trip, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    {body}
    %next = stablehlo.add %trip, %one : tensor<i32>
    stablehlo.return %next, %y : tensor<i32>, {result}
  }}
  return %loop#1 : {result}
}}"""


def load_runtime() -> None:
    jaxlib_host.register(ctypes.CDLL(str(ROOT / "target/release/libhlolink_runtime.so")))


def tensor(array: NDArray[Any] | jax.Array) -> str:
    return f"tensor<{''.join(f'{dim}x' for dim in array.shape)}{ELEMENTS[array.dtype.name]}>"


def on(run: Callable[[jax.Array, jax.Array], jax.Array], data: Operand) -> Loop:
    placed = jax.device_put(data)
    return lambda trips: run(jax.device_put(np.int32(trips)), placed).block_until_ready()


def lower_loop(parameters: str, result: str, first: str, body: str, prelude: str = "") -> str:
    return lower(
        prelude + LOOP.format(parameters=parameters, result=result, first=first, body=body)
    )


def lower(source: str) -> str:
    return subprocess.check_output(["hlolink-opt", "--hlolink-lower"], input=source, text=True)


def hlolink_loop(body: str, data: Operand, result: Floats | None = None, prelude: str = "") -> Loop:
    """`body` is MLIR that makes %y: like `result` from %data, or else like %data from %last."""
    first, like = ("%data", data) if result is None else ("%blank", result)
    executable = compile_module(
        lower_loop(f"%data: {tensor(data)}", tensor(like), first, body, prelude)
    )
    return on(lambda *arguments: executable.execute(arguments)[0], data)


def jax_loop(
    body: Callable[[jax.Array], jax.Array],
    data: Operand,
    chained: bool = True,
    is_fresh: bool = False,
) -> Loop:
    """`body` takes the last trip's result if the loop is `chained`, and else the data.

    If that `is_fresh`, each trip computes a copy of it.
    """

    def loop(trips: jax.Array, data: jax.Array) -> Any:
        def trip(number: jax.Array, last: jax.Array) -> jax.Array:
            operand = last if chained else data
            return body(operand + jax.lax.div(number, trips) if is_fresh else operand)

        first = data if chained else jax.numpy.zeros_like(jax.eval_shape(body, data))
        return jax.lax.fori_loop(0, trips, trip, first)

    return on(jax.jit(loop), data)


def seconds(loop: Loop, trips: int) -> float:
    """The time of a trip on the slowest rank."""
    WORLD.Barrier()
    start = time.perf_counter()
    loop(trips)
    return float(WORLD.allreduce(time.perf_counter() - start, MPI.MAX)) / trips


def microseconds(loops: list[Loop]) -> list[float]:
    """Each loop's median time a trip, from samples taken in turn after a warm-up."""

    def calibrate(loop: Loop) -> int:
        trips = FEWEST_TRIPS
        loop(1)
        # Twice, or one pause of the machine would pass for a loop that is long enough.
        while any(seconds(loop, trips) * trips < SAMPLE_SECONDS for _ in range(2)):
            trips *= 2
        return trips

    def sample(loop: Loop, trips: int) -> float:
        time.sleep(REST_SECONDS)
        return seconds(loop, trips)

    progress("warming up")
    trips = [calibrate(loop) for loop in loops]
    samples: list[list[float]] = []
    spent = 0.0
    while len(samples) < (SAMPLES if spent < PATIENCE_SECONDS else FEWEST_SAMPLES):
        progress(f"turn {len(samples) + 1} of at most {SAMPLES}")
        samples.append(list(map(sample, loops, trips)))
        spent += sum(time * count for time, count in zip(samples[-1], trips, strict=True))
    progress("")
    return [1e6 * statistics.median(column) for column in zip(*samples, strict=True)]


def count_wrong(loops: list[Loop], trips: int, expected: Floats) -> int:
    """The wrong elements over all loops and ranks, in an untimed run."""
    wrong = sum(int(np.sum(np.asarray(loop(trips)) != expected)) for loop in loops)
    return int(WORLD.allreduce(wrong))


def progress(text: str) -> None:
    """Replaces the terminal's last line. The cursor stays at its start, for a row to overwrite."""
    if WORLD.rank == 0 and os.environ.get("BENCH_PROGRESS"):
        print(f"\033[K{text}", end="\r", flush=True)


def show(*cells: object) -> None:
    if WORLD.rank == 0:
        texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
        print(" ".join(f"{text:>14}" for text in texts), flush=True)
