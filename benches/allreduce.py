"""An f32 sum in an XLA loop, beside mpi4jax and beside a C loop of in-place MPI_Allreduce."""

import ctypes
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import mpi4jax
import numpy as np
from harness import WORLD, Floats, Loop, show
from mpi4py import MPI

SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 16 << 20]


def compile_plain_loop() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("plain_mpi.c"), Path(folder, "plain_mpi.so")
        subprocess.run(["mpicc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def plain_loop(library: ctypes.CDLL, data: Floats) -> Loop:
    def loop(trips: int) -> Floats:
        values = data.copy()
        library.allreduce_loop(values.ctypes, values.size, trips)
        return values

    return loop


def main() -> int:
    harness.load_runtime()
    library, ratios, all_wrong = compile_plain_loop(), [], 0
    show(MPI.Get_library_version().split(",")[0].splitlines()[0])
    show("bytes", "ranks", "mpi4jax_us", "mpi_us", "ours_us", "vs_mpi4jax", "vs_mpi", "n_wrong")
    for size in SIZES:
        pattern = (np.arange(size // 4) % 251 + 1).astype(np.float32)
        data = pattern * np.float32(1 << WORLD.rank)
        loops = [
            harness.jax_loop(lambda x: mpi4jax.allreduce(x, op=MPI.SUM), data),
            plain_loop(library, data),
            harness.hlolink_loop(f"%y = mpi.allreduce sum %last : tensor<{data.size}xf32>", data),
        ]
        expected = pattern * np.float32((2**WORLD.size - 1) * WORLD.size**2)
        wrong = harness.count_wrong(loops, 3, expected)
        peer, plain, ours = harness.microseconds(loops)
        show(size, WORLD.size, peer, plain, ours, peer / ours, plain / ours, wrong)
        ratios.append(peer / ours)
        all_wrong += wrong
    show("geometric mean", "", "", "", "", statistics.geometric_mean(ratios))
    return int(all_wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
