"""Run on two ranks, with this release's package. Only rank 0 writes."""

from pathlib import Path

import hlolink
import jax
import jax.numpy as jnp
import numpy as np

BODY = """kernel.func @square(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.square ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}"""
square = hlolink.kernel(hlolink.Body(BODY), out=lambda x: x)


def loss(x):
    other = 1 - hlolink.comm_rank()
    requests = hlolink.irecv(x, other), hlolink.isend(x, other)
    received, _ = map(hlolink.wait, requests)
    return hlolink.allreduce(jnp.sum(x * received**2))


def program(x):
    rank = hlolink.comm_rank()
    grid = hlolink.Grid([2], rank=rank)
    largest = hlolink.iallreduce(x, "max")
    tree = hlolink.bcast({"float": x, "int": -x.astype(int)}, hlolink.comm_size() - 1)
    received, status = hlolink.sendrecv(x, 1 - rank, None, send_tag=5, recv_tag=None, status=True)
    parts = [
        hlolink.wait(largest),
        tree["float"],
        tree["int"],
        received,
        status,
        hlolink.sendrecv(x, *grid.shift(0)),
        hlolink.allgather(square(x), counts=[4, 1]),
        hlolink.reduce_scatter(x, counts=[1, 3], padded=True),
        hlolink.allreduce(x, lambda first, second: first),
        jax.grad(loss)(x),
    ]
    return jnp.concatenate(parts)


exporter = jax.export.export(hlolink.jit(program), disabled_checks=hlolink.export_checks())
saved = exporter(np.zeros(4, "f4")).serialize()
if hlolink.rank() == 0:
    Path("export.bin").write_bytes(saved)
