"""Leaves every kind of call in a trace of three ranks, and ends in a call that never returns."""

import time

import hlolink
import jax
import jax.numpy as jnp
from mpi4py import MPI

rank = hlolink.rank()
first = MPI.COMM_WORLD.Split(rank > 0, -rank)
hlolink.init(first)
first.Free()
backwards = MPI.COMM_WORLD.Split(rank > 0, -rank)


def double(out, x):
    out[:] = 2 * x


@jax.jit
def step(x):
    x = hlolink.kernel(double, out=lambda x: x)(x)
    x = hlolink.allreduce(x) + hlolink.comm_rank()
    x = hlolink.allreduce(x, comm=[[0, 2], [1]])
    x = hlolink.bcast(x, 0, backwards)
    return hlolink.sendrecv(x, (rank + 1) % 3, (rank - 1) % 3, send_tag=4, recv_tag=4)


x = jnp.ones(256)
step = step.lower(x).compile()
for _ in range(3):
    time.sleep(0.5 * (rank == 2))
    x = step(x).block_until_ready()
time.sleep(100 * (rank == 1))
hlolink.allreduce(x).block_until_ready()
