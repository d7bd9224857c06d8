"""MPI and native kernels for JAX.

Importing it registers the runtime's targets with XLA. MPI starts at the first call that needs it.
"""

import atexit

from . import _eager, _exit, _native, _ops, _threads, cache, compat, distributed, plans
from ._balance import balanced_counts, balanced_shape
from ._comm import Comm, init, rank, size
from ._grid import Grid
from ._jit import jit
from ._lowering import export_checks
from ._messages import recv, send, sendrecv
from ._mpi import NOBODY
from ._ops import *  # noqa: F403
from ._opt import lower
from ._requests import Request, iallreduce, irecv, isend, once_started, wait
from ._runtime import Error, cuda_device, get_include, get_lib, register_targets
from .kernels import Body, CSource, CudaSource, Kernel, Symbol, kernel

__version__ = _native.VERSION

__all__ = [
    "NOBODY",
    "Body",
    "CSource",
    "Comm",
    "CudaSource",
    "Error",
    "Grid",
    "Kernel",
    "Request",
    "Symbol",
    "balanced_counts",
    "balanced_shape",
    "cache",
    "compat",
    "cuda_device",
    "distributed",
    "export_checks",
    "get_include",
    "get_lib",
    "iallreduce",
    "init",
    "irecv",
    "isend",
    "jit",
    "kernel",
    "lower",
    "once_started",
    "plans",
    "rank",
    "recv",
    "send",
    "sendrecv",
    "size",
    "wait",
]
__all__ += _ops.__all__

register_targets()
_eager.install()
# Exit handlers run in reverse. The status must be known before any of them waits, and every
# thread's work must be done before the rank finishes.
atexit.register(distributed._leave)
_threads.install()
_exit.install()
