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


def append_digits(earlier, later, datatype):
    """It is associative but not commutative, and needs each value beside its power of ten."""
    assert datatype == MPI.FLOAT
    a, b = (np.frombuffer(one, "f4").reshape(-1, 2) for one in (earlier, later))
    b[:, 0] += a[:, 0] * b[:, 1]
    b[:, 1] *= a[:, 1]


def digits(ranks):
    return np.float32([int("".join(str(rank + 1) for rank in range(ranks))), 10**ranks])


APPEND, DIGIT = MPI.Op.Create(append_digits, commute=False), jnp.float32([RANK + 1, 10])
for wrap in [lambda f: f, jax.jit]:
    for op, expected in [
        (lambda x: mpi4jax.allreduce(x, APPEND), digits(SIZE)),
        (lambda x: mpi4jax.scan(x, APPEND), digits(RANK + 1)),
        (lambda x: mpi4jax.reduce(x, APPEND, ROOT), digits(SIZE) if RANK == ROOT else DIGIT),
    ]:
        same(wrap(op)(DIGIT), expected)
batch = jax.vmap(lambda x: mpi4jax.allreduce(x, APPEND))(jnp.stack([DIGIT, DIGIT]))
same(batch, np.stack([digits(SIZE)] * 2))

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
    # mpi4py knows no Python function for this one, as for an op that was made in C.
    same(mpi4jax.allreduce(DIGIT, MPI.Op.fromhandle(APPEND.handle)), digits(SIZE))
    with pytest.raises(TypeError, match="no datatype for bfloat16"):
        mpi4jax.allreduce(DIGIT.astype("bfloat16"), APPEND)
    many = mpi4jax.allreduce(jnp.tile(DIGIT, 200_000), APPEND)
    APPEND.Free()
    same(many, np.tile(digits(SIZE), 200_000))
    with pytest.raises(ValueError, match="op has been freed"):
        mpi4jax.allreduce(X, APPEND)
    with pytest.raises(TypeError, match="op must be one of mpi4py's"):
        mpi4jax.allreduce(X, "sum")

    # Traced peers, in a line of ranks.
    before, after = WORLD.Create_cart([SIZE]).Shift(0, 1)
    shifted = ALL[BEFORE] if RANK > 0 else X + 1
    same(jax.jit(mpi4jax.sendrecv)(X, X + 1, before, after), shifted)
    jax.jit(mpi4jax.send)(X, after)
    same(jax.jit(functools.partial(mpi4jax.recv, status=status))(X + 1, before), shifted)
    assert status.source == before
    same(jax.jit(mpi4jax.sendrecv)(X, X, np.uint8(BEFORE), np.uint8(AFTER)), ALL[BEFORE])
    same(jax.jit(mpi4jax.bcast)(X, ROOT), ALL[ROOT])
    known = jnp.int32(ROOT)
    same(jax.jit(lambda x: mpi4jax.gather(x, known))(X), ALL if RANK == ROOT else X)
    for call in [
        lambda traced: mpi4jax.gather(X, traced),
        lambda traced: mpi4jax.scatter(X, traced),
        lambda traced: mpi4jax.reduce(X, MPI.SUM, traced),
        lambda traced: mpi4jax.send(X, 0, tag=traced),
        lambda traced: mpi4jax.recv(X, 0, tag=traced),
        lambda traced: mpi4jax.sendrecv(X, X, 0, 0, sendtag=traced),
    ]:
        with pytest.raises(TypeError, match="cannot be traced; pass a Python integer"):
            jax.jit(call)(0)
    with pytest.raises(TypeError, match="a peer must be one integer"):
        jax.jit(mpi4jax.send)(X, 1.0)
    with pytest.raises(RuntimeError, match="without tokens"):
        mpi4jax.barrier(token=None)
else:
    for name in mpi4jax.__all__:
        spelled = [[(p.name, p.kind, repr(p.default).split(" at ")[0]) for p in inspect.signature(getattr(m, name)).parameters.values()] for m in (mpi4jax, ours)]  # fmt: skip
        assert spelled[0] == spelled[1], name
print("done")
