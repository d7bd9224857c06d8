"""Loops in C that take their turns beside the others: MPI's own calls, and the floor."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import WORLD, Floats, Loop
from mpi4py import MPI


def plain_allreduce(data: Floats) -> Loop:
    def loop(trips: int) -> Floats:
        values = data.copy()
        _library("plain_mpi.c").allreduce_loop(values.ctypes, values.size, trips)
        return values

    return loop


def plain_sendrecv(data: Floats, peer: int) -> Loop:
    buffers = np.stack([data, data])

    def loop(trips: int) -> Floats:
        buffers[0] = data
        _library("plain_mpi.c").sendrecv_loop(buffers.ctypes, data.size, peer, trips)
        received: Floats = buffers[trips % 2]
        return received

    return loop


def has_floor() -> bool:
    """Whether the job is two ranks on one node."""
    return WORLD.size == 2 and len(set(WORLD.allgather(MPI.Get_processor_name()))) == 1


def floor(size: int) -> Loop:
    """Has so many bytes cross from each core to the other."""
    cross, shared = _library("crossing.c").cross, ctypes.c_void_p(_shared_address())
    return lambda trips: cross(shared, WORLD.rank, ctypes.c_long(size), ctypes.c_long(trips))


@functools.cache
def _library(source: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loop.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["mpicc", *flags, Path(__file__).with_name(source), "-o", path], check=True)
        return ctypes.CDLL(str(path))


@functools.cache
def _shared_address() -> int:
    page = 4096
    size = ctypes.c_long.in_dll(_library("crossing.c"), "shared_bytes").value + page
    memory, _ = MPI.Win.Allocate_shared(size if WORLD.rank == 0 else 0, comm=WORLD).Shared_query(0)
    if WORLD.rank == 0:
        ctypes.memset(memory.address, 0, size)
    WORLD.Barrier()
    address: int = memory.address
    return address + -address % page
