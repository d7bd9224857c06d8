"""Runs the GPU tests' jobs on this machine's GPU, for `pytest --real-gpu`. All ranks share it."""

import functools
import os
import tempfile
from pathlib import Path

from jobs import ROOT, execute, succeeded
from standin import HERE, GpuJob

SHARED = {"CUDA_VISIBLE_DEVICES": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
UNAWARE = {"OMPI_MCA_opal_cuda_support": "0", "OMPI_MCA_accelerator": "null"}
AWARE = {"OMPI_MCA_opal_cuda_support": "1", "OMPI_MCA_btl": "self,smcuda"}
SOCKETS = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
ROUTES = {"nccl": UNAWARE | SOCKETS, "direct": AWARE, "staged": UNAWARE}


@functools.cache
def build():
    folder = tempfile.TemporaryDirectory()
    flags = ["-shared", "-Xcompiler=-fPIC", "-Xlinker=--no-as-needed", "-lcuda", "--cudart=none"]
    for source, name in [("own_device.c", "libcuda.so"), ("hosts.cc", "libhosts.so")]:
        include, output = f"-I{ROOT}/runtime/include", Path(folder.name, name)
        succeeded(execute(["nvcc", include, HERE / source, *flags, "-o", output]))
    return folder


class RealGpuJob(GpuJob):
    counts_calls = False

    def environment(self, family):
        """`direct` needs an Open MPI that was built for CUDA."""
        env = SHARED | ROUTES[self.route] | {"HLOLINK_GPU_ROUTE": self.route}
        if self.route == "nccl":
            env["LD_LIBRARY_PATH"] = f"{build().name}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        return env

    def assemble_all(self, lowered):
        """The driver does."""

    def library(self, name):
        return Path(build().name, name)

    def launch(self, *arguments, family="openmpi", **options):
        family = "openmpi" if self.route == "direct" else family
        return super().launch(*arguments, family=family, **options)
