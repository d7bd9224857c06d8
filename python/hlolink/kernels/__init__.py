"""Native kernels as JAX functions."""

from ._compiled import Body, CSource, CudaSource
from ._kernel import Kernel, kernel
from ._symbol import Symbol

__all__ = ["Body", "CSource", "CudaSource", "Kernel", "Symbol", "kernel"]
