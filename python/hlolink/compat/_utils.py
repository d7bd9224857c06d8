"""What programs are known to take from mpi4jax's private module `mpi4jax._src.utils`."""

from typing import Any

from mpi4py import MPI

__all__ = [
    "HashableMPIType",
    "get_default_comm",
    "has_cuda_support",
    "has_sycl_support",
    "unpack_hashable",
    "wrap_as_hashable",
]


class HashableMPIType:
    """Lets a communicator or an op be a static argument of `jit`."""

    def __init__(self, obj: Any) -> None:
        self.wrapped = obj


def wrap_as_hashable(obj: Any) -> HashableMPIType:
    return obj if isinstance(obj, HashableMPIType) else HashableMPIType(obj)


def unpack_hashable(obj: Any) -> Any:
    return obj.wrapped if isinstance(obj, HashableMPIType) else obj


def get_default_comm() -> MPI.Intracomm:
    """hlolink's messages never meet mpi4py's, so it needs no duplicate of the world."""
    return MPI.COMM_WORLD


def has_cuda_support() -> bool:
    """Every build has the CUDA targets."""
    return True


def has_sycl_support() -> bool:
    """No build has SYCL targets."""
    return False
