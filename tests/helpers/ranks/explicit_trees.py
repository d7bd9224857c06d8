"""Pytrees, PRNG keys, weak types and traced roots in every op. explicit.py runs them."""

import functools

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from comparison import AFTER, BEFORE, RANK, ROOT, SIZE, calls_in, inputs, on_root, same


def traced_root():
    return hlolink.comm_size() - 1


def in_a_tree(op):
    """Its leaves have different numbers of axes, and one is neither mapped nor differentiated."""

    def f(x):
        moved = op({"row": x[0], "rest": (x[1:], np.ones(SIZE, int)), "fixed": np.ones(SIZE)})
        return jnp.vstack([moved["row"], moved["rest"][0]])

    return f


def by_send_and_recv(x):
    if RANK == 0:
        hlolink.send(x, AFTER)
    received = hlolink.recv(x, BEFORE)
    if RANK > 0:
        hlolink.send(x, AFTER)
    return received


def by_requests(x):
    sent = hlolink.isend(x, AFTER)
    received = hlolink.wait(hlolink.irecv(x, BEFORE))
    hlolink.wait(sent)
    return received


def rolled(xs):
    return list(jnp.roll(xs, 1, 0))


def cut(x):
    return jnp.split(x, SIZE, -1)


# Each op, its model, and the calls that it makes.
MOVES = {
    "bcast": (lambda x: hlolink.bcast(x, traced_root()), lambda xs: [xs[ROOT]], 1),
    "allgather": (lambda x: hlolink.allgather(x, -1), lambda xs: [jnp.concatenate(xs, -1)], 1),
    "gather": (
        lambda x: hlolink.gather(x, traced_root(), -1),
        lambda xs: on_root(jnp.concatenate(xs, -1)),
        1,
    ),
    "scatter": (lambda x: hlolink.scatter(x, traced_root(), -1), lambda xs: cut(xs[ROOT]), 1),
    "alltoall": (
        lambda x: hlolink.alltoall(x, -1, -1),
        lambda xs: [jnp.concatenate([cut(x)[r] for x in xs], -1) for r in range(SIZE)],
        1,
    ),
    "sendrecv": (lambda x: hlolink.sendrecv(x, AFTER, BEFORE), rolled, 1),
    "send and recv": (by_send_and_recv, rolled, 2),
    "requests": (by_requests, rolled, 4),
}
SUMS = {
    "allreduce": (hlolink.allreduce, lambda xs: [xs.sum(0)], 1),
    "iallreduce": (lambda x: hlolink.wait(hlolink.iallreduce(x)), lambda xs: [xs.sum(0)], 2),
    "reduce": (lambda x: hlolink.reduce(x, root=traced_root()), lambda xs: on_root(xs.sum(0)), 1),
    "scan": (hlolink.scan, lambda xs: list(xs.cumsum(0)), 1),
    "reduce_scatter": (lambda x: hlolink.reduce_scatter(x, axis=-1), lambda xs: cut(xs.sum(0)), 1),
}
CASES = {
    name: (in_a_tree(op), model, inputs(3, SIZE)) for name, (op, model, _) in (MOVES | SUMS).items()
}


def check_a_pytree_is_one_call():
    tree = {"a": np.ones(SIZE, "f4"), "b": [np.ones((2, SIZE), "i1"), None]}
    for name, (op, _, count) in (MOVES | SUMS).items():
        assert len(calls_in(op, tree)) == count, name
        assert calls_in(op, {"none": None}) == [] and op({"none": None}) == {"none": None}, name


def check_keys():
    def keys(rank):
        rbg = jax.random.key(rank, impl="rbg")
        return [jax.random.split(jax.random.key(rank), SIZE), jax.random.split(rbg, SIZE)]

    def words(keys):
        """With the axis of the keys last, as the models take it."""
        return jnp.vstack([jax.random.key_data(one).T for one in keys])

    @hlolink.jit
    def moved():
        every, got, wanted = jnp.stack([words(keys(rank)) for rank in range(SIZE)]), {}, {}
        for name, (op, model, _) in MOVES.items():
            result = op(keys(RANK))
            assert [one.dtype for one in result] == [one.dtype for one in keys(0)], name
            got[name], wanted[name] = words(result), model(every)[RANK % len(model(every))]
        return got, wanted

    jax.tree.map(same, *moved())
    key = jax.random.key(RANK)
    assert hlolink.bcast(key, ROOT) == hlolink.allgather(key)[ROOT] == jax.random.key(ROOT)
    assert hlolink.allreduce(key, lambda first, _: first) == jax.random.key(0)
    like = jax.ShapeDtypeStruct((), key.dtype)
    assert hlolink.sendrecv(key, AFTER, BEFORE, like=like) == jax.random.key(BEFORE)


def check_a_python_scalar_stays_weakly_typed():
    ops = {name: op for name, (op, _, _) in (MOVES | SUMS).items()}
    ops["function"] = functools.partial(hlolink.allreduce, op=jnp.add)
    for name, op in ops.items():
        x = jnp.full(SIZE, 2.0) if "scatter" in name or name == "alltoall" else 2.0
        for given in [x, jnp.asarray(x, "f8")]:
            product = jax.eval_shape(lambda x, op=op: op(x) * jnp.float16(1), given)
            assert product.dtype == ("f2" if given is x else "f8"), name
    assert (hlolink.allreduce(1) * jnp.int8(1)).dtype == "i1"


def check_a_root_that_changes():
    def each_root(x):
        return jax.lax.map(lambda root: hlolink.bcast(x, root), jnp.arange(SIZE, dtype="u8"))

    same(hlolink.jit(each_root)(RANK), np.arange(SIZE))


def check_bad_trees_and_roots():
    x, key = jnp.ones(SIZE), jax.random.key(0)
    cases = {
        "cannot reduce PRNG keys with 'sum'": lambda: hlolink.allreduce([x, key]),
        "axis 1 is out of bounds": lambda: hlolink.allgather([x[None], key[None]], 1),
        "one axis in every leaf, or in none": lambda: hlolink.alltoall([x, x[:, None]], 0, -1),
        "a root must be one integer": lambda: jax.jit(lambda root: hlolink.bcast(x, root))(0.0),
        "bcast cannot be mapped over its root": lambda: jax.vmap(lambda root: hlolink.bcast(x, root))(jnp.arange(1)),
        "tag must be one value, or": lambda: hlolink.send([x, x], 0, [0]),
    }  # fmt: skip
    for message, case in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            case()
