"""The kernels in numba, each called from a loop that numba has compiled too."""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import prange
from numpy.typing import NDArray

Array = NDArray[Any]


def propagate(spikes: Array, starts: Array, targets: Array, weights: Array, y: Array) -> None:
    y[:] = 0
    for source in range(spikes.size):
        if spikes[source]:
            for synapse in range(starts[source], starts[source + 1]):
                y[targets[synapse]] += weights[synapse]


def propagate_shared(
    spikes: Array, starts: Array, targets: Array, weights: Array, y: Array
) -> None:
    """numba has no atomics on the CPU, so each thread adds to an array of its own."""
    threads = numba.get_num_threads()
    parts = np.empty((threads, y.size), y.dtype)
    for thread in prange(threads):
        own = parts[thread]
        own[:] = 0
        for source in range(spikes.size * thread // threads, spikes.size * (thread + 1) // threads):
            if spikes[source]:
                for synapse in range(starts[source], starts[source + 1]):
                    own[targets[synapse]] += weights[synapse]
    for i in prange(y.size):
        total = np.float32(0)
        for thread in range(threads):
            total += parts[thread, i]
        y[i] = total


def stencil(x: Array, y: Array) -> None:
    for i in prange(y.shape[0]):
        for j in range(y.shape[1]):
            across = x[i + 1, j + 1] + x[i, j + 1] + x[i + 2, j + 1]
            y[i, j] = (across + x[i + 1, j] + x[i + 1, j + 2]) * np.float32(0.2)


def small(x: Array, y: Array) -> None:
    for i in prange(x.size):
        y[i] = x[i] + x[i]


def loop(name: str, parallel: bool) -> Callable[[int, tuple[Array, ...]], None]:
    shared = propagate_shared if parallel else propagate
    functions: dict[str, Any] = {"propagate": shared, "stencil": stencil, "small": small}
    kernel = numba.njit(functions[name], parallel=parallel)

    # The optimiser cannot see into this, so it cannot drop all trips but one.
    opaque = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("abs", ctypes.CDLL(None)))

    def repeat(trips: int, arrays: tuple[Array, ...]) -> None:
        for _ in range(trips):
            kernel(*arrays)
            opaque(0)

    compiled: Callable[[int, tuple[Array, ...]], None] = numba.njit(repeat)
    return compiled
