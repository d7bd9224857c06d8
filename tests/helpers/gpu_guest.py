"""Scenarios that call the legacy GPU handlers as XLA does: one after another, never waiting between."""

import ctypes
import json
import os
import re
import sys
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path

import jaxlib_host
import numpy as np
from jobs import RUNTIME

runtime, driver = ctypes.CDLL(str(RUNTIME)), ctypes.CDLL("libcuda.so.1")
runtime.hlolink_targets.restype = ctypes.POINTER(jaxlib_host.Target)
driver.standin_stream.restype = driver.standin_allocate.restype = c_void_p
count = c_size_t()
targets = runtime.hlolink_targets(ctypes.byref(count))[: count.value]
Handler = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_char_p, c_size_t, c_void_p)
HANDLERS = {target.name.decode(): Handler(target.handler) for target in targets}
# Each rank has a device of its own.
driver.standin_choose_device(
    int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK", 0))
)
STREAMS = [c_void_p(driver.standin_stream()) for _ in range(2)]
KEPT = []


class Tensor:
    def __init__(self, array, stream=STREAMS[0]):
        self.array, self.stream = array, stream
        self.address = c_void_p(driver.standin_allocate(c_size_t(array.nbytes)))
        driver.standin_upload(stream, self.address, array.ctypes, c_size_t(array.nbytes))
        # The stream reads it later.
        KEPT.append(array)

    def get(self):
        array = np.empty_like(self.array)
        driver.standin_download(self.stream, array.ctypes, self.address, c_size_t(array.nbytes))
        driver.standin_drain(self.stream)
        return array


def call(target, opaque, *buffers):
    addresses = (c_void_p * len(buffers))(*(buffer and buffer.address for buffer in buffers))
    stream = next(buffer.stream for buffer in buffers if buffer)
    HANDLERS[target](stream, addresses, opaque.encode(), len(opaque), None)


def mpi(op, operands, results, **params):
    """All tensors are of i32."""
    types = [[[4, tensor.array.shape] for tensor in side] for side in (operands, results)]
    version = 2 if op in ["isend", "irecv", "iallreduce", "wait"] else 1
    params |= {"version": version, "site": "guest"}
    wire = {"params": params, "operands": types[0], "results": types[1], "ordered": True}
    opaque = f"hlolink:{version}:{json.dumps(wire)}"
    call(f"hlolink_cuda_legacy_{op}", opaque, *operands, None, *results, None)


def back_to_back():
    """Each call uses the pinned memory again while the last one's copy is still in flight."""
    rank, sizes = c_size_t(), [5, 5, 2_000_000, 5000, 5000, 3_000_000]
    runtime.hlolink_rank(ctypes.byref(rank))

    def tensors():
        arrays = [np.full(size, index + rank.value, "i4") for index, size in enumerate(sizes)]
        return [Tensor(array, STREAMS[index // 2 % 2]) for index, array in enumerate(arrays)]

    sums, messages = tensors(), tensors()
    for tensor in sums:
        mpi("allreduce", [tensor], [tensor], reduction="sum")
    peers = [Tensor(np.array(1, "i4"), tensor.stream) for tensor in messages]
    for tensor, peer in zip(messages, peers, strict=True):
        if rank.value == 0:
            mpi("send", [tensor, peer], [], send_tag=0)
        else:
            mpi("recv", [], [tensor], recv_tag=0, any_source=1)
    for index, (total, message) in enumerate(zip(sums, messages, strict=True)):
        assert (total.get() == 2 * index + 1).all() and (message.get() == index).all()


def brainpy(path):
    [config] = re.findall(r'backend_config = "(.*?)"', Path(path).read_text())
    x, y = (Tensor(np.arange(16, dtype="f4")) for _ in range(2))
    call("taichi_kernel_aot_call_gpu", config, x, y)
    assert (y.get() == 2 * x.array).all()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
