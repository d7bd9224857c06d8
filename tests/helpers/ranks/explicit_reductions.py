"""Reductions by a function, and the derivatives of max, min and prod. explicit.py runs them."""

import itertools

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from comparison import RANDOM, RANK, ROOT, SIZE, calls_in, close, inputs, on_root, own, same


def prefixes(op, xs):
    return list(itertools.accumulate(xs, op))


def compose(first, second):
    """Each is the map from y to `scale * y + shift`."""
    shift = second["scale"] * first["shift"] + second["shift"]
    return {"scale": first["scale"] * second["scale"], "shift": shift}


def as_map(x):
    return {"scale": x[0, 0], "shift": x[1]}


MATRICES = inputs(SIZE, SIZE)
# Many elements tie, and many have one zero or several.
SMALL = RANDOM.integers(-1, 3, (SIZE, 8 * SIZE)).astype(float)
NAMED = {"max": jnp.max, "min": jnp.min, "prod": jnp.prod}

CASES = {
    "allreduce by matmul": (
        lambda x: hlolink.allreduce(x, jnp.matmul),
        lambda xs: prefixes(jnp.matmul, xs)[-1:],
        MATRICES,
    ),
    "reduce by matmul": (
        lambda x: hlolink.reduce(x, jnp.matmul, hlolink.comm_size() - 1),
        lambda xs: on_root(prefixes(jnp.matmul, xs)[-1]),
        MATRICES,
    ),
    "reduce_scatter by matmul": (
        lambda x: hlolink.reduce_scatter(x, jnp.matmul, 1),
        lambda xs: jnp.split(prefixes(jnp.matmul, xs)[-1], SIZE, 1),
        MATRICES,
    ),
    "scan of pytrees": (
        lambda x: hlolink.scan(as_map(x), compose)["shift"],
        lambda xs: [one["shift"] for one in prefixes(compose, map(as_map, xs))],
        inputs(2, 3),
    ),
    "named allreduce": (
        lambda x: jnp.stack([hlolink.allreduce((x, 1), name)[0] for name in NAMED]),
        lambda xs: [jnp.stack([op(xs, 0) for op in NAMED.values()])],
        SMALL,
    ),
    "named reduce": (
        lambda x: jnp.stack([hlolink.reduce(x, name, ROOT) for name in NAMED]),
        lambda xs: on_root(jnp.stack([op(xs, 0) for op in NAMED.values()])),
        SMALL,
    ),
    "named scan": (
        lambda x: jnp.stack([hlolink.scan(x, name) for name in NAMED]),
        lambda xs: [jnp.stack([op(xs[: r + 1], 0) for op in NAMED.values()]) for r in range(SIZE)],
        SMALL,
    ),
    "named reduce_scatter": (
        lambda x: jnp.stack([hlolink.reduce_scatter(x, name) for name in NAMED]),
        lambda xs: jnp.split(jnp.stack([op(xs, 0) for op in NAMED.values()]), SIZE, 1),
        SMALL,
    ),
}


def check_an_argmax_is_one_call():
    def larger(a, b):
        return jax.tree.map(lambda one, other: jnp.where(b[0] > a[0], other, one), a, b)

    def argmax(x):
        return hlolink.allreduce((x, jnp.full(x.shape, RANK)), larger)[1]

    same(hlolink.jit(argmax)(SMALL[RANK]), SMALL.argmax(0))
    assert calls_in(argmax, SMALL[RANK]) == ["allgather"]


def check_a_function_never_sees_the_zeros_off_the_root():
    """They would make the gradient by a value that it captures NaN."""

    def norm(power):
        return hlolink.reduce(1.0, lambda a, b: (a**power + b**power) ** (1 / power))

    wanted = -(SIZE**0.5) * np.log(SIZE) / 4 if RANK == 0 else 0.0
    close(jax.jit(jax.grad(norm))(2.0), wanted)


def check_a_function_in_groups():
    groups = [list(range(SIZE))[::-1]]
    wanted = own(prefixes(np.matmul, MATRICES[::-1])[::-1])
    close(jax.jit(lambda x: hlolink.scan(x, jnp.matmul, groups))(MATRICES[RANK]), wanted)


def check_bad_reductions():
    x = jnp.ones(2)
    cases = {
        r"makes float64\[\] of two float64\[2\]": lambda: hlolink.allreduce(x, jnp.dot),
        r"makes bool\[2\] of two": lambda: hlolink.scan(x, jnp.less),
        "must give what it takes": lambda: hlolink.reduce([x], lambda a, b: a[0]),
        "op must be a name such as 'sum', or": lambda: hlolink.allreduce(x, 3),
        "a plan reduces only": lambda: hlolink.allreduce(x, jnp.add, plan="ring"),
        "iallreduce takes only an op that has a name": lambda: hlolink.iallreduce(x, jnp.add),
        "not linear with op='max'": lambda: jax.linear_transpose(lambda x: hlolink.scan(x, "max"), x)(x),
    }  # fmt: skip
    for message, case in cases.items():
        with pytest.raises(TypeError, match=message):
            case()
