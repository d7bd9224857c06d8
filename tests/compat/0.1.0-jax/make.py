"""Run on two ranks, with this release's package. Only rank 0 writes."""

from pathlib import Path

import hlolink
import jax
import jax.numpy as jnp
import numpy as np

SOURCE = "void add_one(float *y, float **x) { for (int i = 0; i < 4; i++) y[i] = x[0][i] + 1; }"
add_one = hlolink.kernel(hlolink.CSource(SOURCE, "add_one", "xla"), out=lambda x: x)


def loss(x):
    other = 1 - hlolink.comm_rank()
    return hlolink.allreduce(jnp.sum(x * hlolink.sendrecv(x, other, other) ** 2))


def program(x):
    other = 1 - hlolink.comm_rank()
    hlolink.barrier()
    hlolink.send(x, other, tag=3)
    received = hlolink.recv(x, other, tag=3)
    tree = hlolink.allreduce({"float": x, "int": x.astype(int)}, "max")
    parts = [
        received,
        tree["float"] + tree["int"],
        hlolink.allgather(add_one(x)),
        hlolink.alltoall(x),
        hlolink.bcast(x, 1, comm=[[1, 0]]),
        hlolink.gather(x, 1),
        hlolink.reduce(x, "prod"),
        hlolink.reduce_scatter(x),
        hlolink.scan(x),
        hlolink.scatter(x),
        jax.lax.fori_loop(0, 3, lambda _, y: hlolink.allreduce(y), x) / hlolink.comm_size(),
        jax.grad(loss)(x),
    ]
    return jnp.concatenate(parts)


exporter = jax.export.export(jax.jit(program), disabled_checks=hlolink.export_checks())
saved = exporter(np.zeros(4, "f4")).serialize()
if hlolink.rank() == 0:
    Path("export.bin").write_bytes(saved)
