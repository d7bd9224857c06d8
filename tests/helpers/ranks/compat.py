"""A program for mpi4jax, with its import changed. With an argument it runs on the real one."""

import functools
import inspect
import sys

import hlolink.compat.mpi4jax as ours
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI

mpi4jax = __import__("mpi4jax") if sys.argv[1:] else ours
WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
ROOT, AFTER, BEFORE = SIZE - 1, (RANK + 1) % SIZE, (RANK - 1) % SIZE
ALL = np.arange(SIZE * SIZE * 3, dtype="f4").reshape(SIZE, SIZE, 3)
X = jnp.asarray(ALL[RANK])
same = functools.partial(np.testing.assert_array_equal, strict=True)

for wrap in [lambda f: f, jax.jit]:
    for op, expected in [
        (mpi4jax.allgather, ALL),
        (lambda x: mpi4jax.allgather(x[0, 0]), ALL[:, 0, 0]),
        (lambda x: mpi4jax.allreduce(x, MPI.SUM), ALL.sum(0)),
        (lambda x: mpi4jax.allreduce(x, op=MPI.MIN, comm=WORLD), ALL[0]),
        (lambda x: mpi4jax.allreduce(x.astype(int), MPI.LAND), ALL.all(0).astype("i4")),
        (mpi4jax.alltoall, ALL[:, RANK]),
        (lambda x: mpi4jax.bcast(x, ROOT), ALL[ROOT]),
        (lambda x: mpi4jax.gather(x, ROOT), ALL if RANK == ROOT else X),
        (lambda x: mpi4jax.reduce(x, MPI.SUM, ROOT), ALL.sum(0) if RANK == ROOT else X),
        (lambda x: mpi4jax.scan(x, MPI.SUM), ALL.cumsum(0)[RANK]),
        (lambda x: mpi4jax.scatter(x if RANK == ROOT else x[0], ROOT), ALL[ROOT, RANK]),
        (lambda x: mpi4jax.barrier() or mpi4jax.sendrecv(x, x, BEFORE, AFTER), ALL[BEFORE]),
    ]:  # fmt: skip
        same(wrap(op)(X), expected)

    status = MPI.Status()
    mpi4jax.send(X, AFTER, tag=RANK + 5)
    same(wrap(functools.partial(mpi4jax.recv, status=status))(X), ALL[BEFORE])
    assert (status.source, status.tag, status.Get_count(MPI.FLOAT)) == (BEFORE, BEFORE + 5, X.size)
    edge = functools.partial(mpi4jax.sendrecv, source=MPI.PROC_NULL, dest=MPI.PROC_NULL, status=status)  # fmt: skip
    untouched = wrap(edge)(X, X + 1).block_until_ready()
    assert (status.source, status.Get_count()) == (MPI.PROC_NULL, 0)
    mpi4jax.barrier()

same(jax.grad(lambda x: (mpi4jax.allreduce(x, MPI.SUM) ** 2).sum())(X), 2 * ALL.sum(0))
same(jax.grad(lambda x: (mpi4jax.sendrecv(x, x, BEFORE, AFTER) * X).sum())(X), ALL[AFTER])

parity = WORLD.Split(RANK % 2)
add = jax.jit(lambda x: mpi4jax.allreduce(x, MPI.SUM, comm=parity))
assert add(RANK) == sum(range(RANK % 2, SIZE, 2)) == parity.allreduce(RANK)

if mpi4jax is ours:
    same(untouched, X + 1)
    # Two communicators of the same ranks keep their messages apart.
    first, second = WORLD.Dup(), WORLD.Dup()
    mpi4jax.send(1, AFTER, comm=first)
    mpi4jax.send(2, AFTER, comm=second)
    assert (mpi4jax.recv(0, comm=second), mpi4jax.recv(0, comm=first)) == (2, 1)
    parity.Free()
    assert add(RANK) == sum(range(RANK % 2, SIZE, 2))
    with pytest.raises(ValueError, match="has been freed"):
        mpi4jax.barrier(comm=parity)
    with pytest.raises(ValueError, match="op must be"):
        mpi4jax.allreduce(X, MPI.MAXLOC)
    with pytest.raises(RuntimeError, match="without tokens"):
        mpi4jax.barrier(token=None)
else:
    for name in mpi4jax.__all__:
        spelled = [[(p.name, p.kind, repr(p.default).split(" at ")[0]) for p in inspect.signature(getattr(m, name)).parameters.values()] for m in (mpi4jax, ours)]  # fmt: skip
        assert spelled[0] == spelled[1], name
print("done")
