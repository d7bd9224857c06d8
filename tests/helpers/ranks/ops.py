"""The package's ops, on any number of ranks. test_jax.py launches it, and it runs every `check_`."""

import functools
import re
import sys

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

RANK, SIZE = hlolink.rank(), hlolink.size()
ROOT = SIZE - 1
RANDOM = np.random.default_rng(0)
# All ranks' operands, one after another.
ALL = RANDOM.integers(-9, 9, (SIZE, 2 * SIZE, 3 * SIZE)).astype("f4")
same = functools.partial(np.testing.assert_array_equal, strict=True)


def on_root(value):
    return [value * (rank == ROOT) for rank in range(SIZE)]


def shift(x):
    rank = hlolink.comm_rank()
    last = jnp.where(rank == hlolink.comm_size() - 1, hlolink.NOBODY, rank + 1)
    return hlolink.sendrecv(x, last, rank - 1, send_tag=RANK, recv_tag=max(RANK - 1, 0))


def halo(x):
    """Each half goes to one neighbour, and comes back in that neighbour's other leaf."""
    neighbours = {"down": (RANK - 1) % SIZE, "n": RANK, "up": (hlolink.comm_rank() + 1) % SIZE}
    leaves = {"down": x[:1], "n": 2, "up": x[1:]}
    like = {"down": x[1:], "n": 0, "up": x[:1]}
    tags = {"send_tag": {"down": 1, "n": 0, "up": 2}, "recv_tag": {"down": 2, "n": 0, "up": 1}}
    got = hlolink.sendrecv(leaves, neighbours, neighbours, like=like, **tags)
    return jnp.vstack([got["up"], got["down"]]) * got["n"]


def singles_meet_a_pytree(x):
    """Every message has one tag, so only their order pairs them."""
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    if RANK % 2:
        return jnp.vstack([hlolink.sendrecv(part, after, before) for part in (x[:1], 2 * x[1:2])])
    return jnp.vstack(hlolink.sendrecv([x[:1], 2 * x[1:2]], after, before))


# Each op, and in one process every rank's result. A result that all share is given once.
LINEAR = {
    "allreduce": (hlolink.allreduce, lambda xs: [xs.sum(0)]),
    "reduce": (lambda x: hlolink.reduce(x, root=ROOT), lambda xs: on_root(xs.sum(0))),
    "scan": (hlolink.scan, lambda xs: list(xs.cumsum(0))),
    "bcast": (lambda x: hlolink.bcast(x, ROOT), lambda xs: [xs[ROOT]]),
    "allgather": (lambda x: hlolink.allgather(x, -1), lambda xs: [jnp.hstack(xs)]),
    "of scalars": (lambda x: hlolink.allgather(x[0, 0]), lambda xs: [xs[:, 0, 0]]),
    "gather": (lambda x: hlolink.gather(x, ROOT), lambda xs: on_root(jnp.vstack(xs))),
    "scatter": (lambda x: hlolink.scatter(x, ROOT, 1), lambda xs: jnp.split(xs[ROOT], SIZE, 1)),
    "reduce_scatter": (hlolink.reduce_scatter, lambda xs: jnp.split(xs.sum(0), SIZE)),
    "alltoall": (
        lambda x: hlolink.alltoall(x, 1, 0),
        lambda xs: jnp.split(jnp.vstack(xs), SIZE, 1),
    ),
    "sendrecv": (shift, lambda xs: [0 * xs[0], *xs[:-1]]),
    "halo": (
        halo,
        lambda xs: list(2 * jnp.hstack([jnp.roll(xs[:, :1], -1, 0), jnp.roll(xs[:, 1:], 1, 0)])),
    ),
    "varying": (
        lambda x: hlolink.varying(hlolink.allreduce(x)) * (RANK + 1),
        lambda xs: [xs.sum(0) * (rank + 1) for rank in range(SIZE)],
    ),
}


def own(results):
    return results[RANK % len(results)]


def check_values_and_batches():
    for op, model in LINEAR.values():
        expected = own(model(jnp.asarray(ALL)))
        same(op(ALL[RANK]), expected)
        # Each rank has its batch on another axis.
        batch, axis = np.stack([ALL[RANK], 2 * ALL[RANK]], RANK % 3), RANK % 3
        same(jax.jit(jax.vmap(op, axis))(batch), np.stack([expected, 2 * expected]))


def check_derivatives():
    for name, (op, model) in LINEAR.items():
        weights = [RANDOM.integers(-9, 9, one.shape).astype("f4") for one in model(ALL)]

        def whole(xs, model=model, weights=weights):
            return sum((w * y**2).sum() for w, y in zip(weights, model(xs), strict=True))

        def part(x, op=op, weights=weights):
            return (own(weights) * op(x) ** 2).sum()

        wanted = jax.jvp(jax.grad(whole), [ALL], [ALL[::-1]])
        # Forward over reverse, and reverse over reverse, which transposes the transpose.
        twice = jax.jit(lambda x, t, part=part: (*jax.jvp(jax.grad(part), [x], [t]), jax.vjp(jax.grad(part), x)[1](t)[0]))  # fmt: skip
        got = twice(ALL[RANK], ALL[::-1][RANK])
        for one, other in zip(got, [*wanted, wanted[1]], strict=True):
            same(one, other[RANK], name)
        batched = jax.jit(jax.vmap(jax.grad(part)))(np.stack([ALL[RANK], 0 * ALL[RANK]]))
        same(batched, np.stack([wanted[0][RANK], 0 * ALL[RANK]]), name)


def check_a_rank_that_ignores_its_result_still_takes_part_in_the_gradient():
    def loss(x):
        everything = hlolink.gather(x, ROOT)
        return (everything**2).sum() if RANK == ROOT else 0.0

    same(jax.grad(loss)(ALL[RANK]), 2 * ALL[RANK])
    same(jax.jit(jax.grad(loss))(ALL[RANK]), 2 * ALL[RANK])


def check_pytrees():
    tree = {"w": ALL[RANK], "n": RANK, "flags": [np.array([RANK == 0, False])], "none": None}
    text = jax.jit(hlolink.allreduce).lower(tree).as_text()
    assert text.count("custom_call") == 1
    total = hlolink.allreduce(tree)
    same(total["w"], ALL.sum(0))
    assert (total["n"], total["flags"][0].tolist()) == (sum(range(SIZE)), [True, False])
    assert hlolink.allreduce({}) == {}
    gradient = jax.grad(lambda w: hlolink.allreduce([w, 1, 2.0])[0].sum())(ALL[RANK])
    same(gradient, np.ones_like(ALL[0]))
    same(jax.vmap(lambda x: hlolink.allreduce((x, 1.0), "max"))(ALL[RANK])[0], ALL.max(0))


def check_pytrees_of_messages():
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    tree = {"w": ALL[RANK], "n": RANK, "flags": [np.array([RANK == 0, False])], "none": None}
    step = jax.jit(lambda tree, to: hlolink.sendrecv(tree, to, before, recv_tag=None))
    assert step.lower(tree, after).as_text().count("custom_call") == 1
    for to in [after, np.uint32(after)]:
        got = step(tree, to)
        same(got["w"], ALL[before])
        assert (got["n"], got["flags"][0].tolist()) == (before, [before == 0, False])
    assert hlolink.sendrecv({"none": None}, after, before) == {"none": None}
    peers = [(after, hlolink.NOBODY), (before, hlolink.NOBODY)]
    got = hlolink.sendrecv(([1, 2], 3), *peers)
    assert jax.tree.map(int, got) == ([1, 2], 0)

    # A leaf that is not mapped, or has no tangent, may arrive in one that is.
    def crossed(x):
        return hlolink.sendrecv((x, 5.0), after, before, send_tag=(1, 2), recv_tag=(2, 1))

    assert jax.tree.map(list, jax.vmap(crossed)(jnp.arange(2.0))) == ([5, 5], [0, 1])
    assert jax.jvp(crossed, [1.0], [3.0]) == ((5, 1), (0, 3))
    assert jax.grad(lambda x: 7 * crossed(x)[1])(1.0) == 7

    weights = np.float32([[1], [10]])
    same(singles_meet_a_pytree(ALL[RANK]), ALL[before, :2] * np.float32([[1], [2]]))
    gradient = jax.grad(lambda x: (singles_meet_a_pytree(x) * weights).sum())(ALL[RANK, :2])
    same(gradient, np.ones_like(gradient) * np.float32([[1], [20]]))


def check_a_wide_pytree_aliases_only_its_largest_leaves():
    def leaves(factor):
        return [np.full(1 + index % 2, factor * index, "f4") for index in range(600)]

    lowered = jax.jit(hlolink.allreduce).lower(leaves(1))
    aliased = re.findall(r"operand_index = (\d+)", lowered.as_text())
    assert list(map(int, aliased)) == list(range(1, 512, 2))
    totals = lowered.compile()(leaves(1 << RANK))
    same(np.concatenate(totals), np.concatenate(leaves((1 << SIZE) - 1)))


def check_control_flow():
    def twice(x):
        return jnp.sin(hlolink.varying(hlolink.allreduce(x)))

    def scanned(x):
        return lax.scan(lambda x, _: (jax.checkpoint(twice)(x), None), x, length=3)[0].sum()

    def model(xs):
        for _ in range(3):
            xs = jnp.sin(xs.sum(0)) + 0 * xs
        return xs.sum()

    got = jax.jit(jax.grad(scanned))(ALL[RANK] / 64)
    np.testing.assert_allclose(got, jax.grad(model)(ALL / 64)[RANK], 1e-4, 1e-5)

    def goes_on(x):
        hlolink.barrier()
        return hlolink.allreduce(x, "max") < 10

    assert jax.jit(lambda x: lax.while_loop(goes_on, lambda x: x + 1, x))(RANK) == 10 - ROOT + RANK
    either = jax.jit(lambda p, x: lax.cond(p, hlolink.allreduce, hlolink.scan, x))
    assert (either(True, 1), either(False, 1)) == (SIZE, RANK + 1)


def check_the_solver():
    a, b = RANDOM.normal(0, 0.3, (SIZE, 9, 7)).astype("f4"), np.arange(7, dtype="f4")

    def spread(rows, b):
        return jax.scipy.sparse.linalg.cg(lambda x: x + hlolink.allreduce(rows.T @ (rows @ hlolink.varying(x))), b)[0]  # fmt: skip

    def alone(a, b):
        return jnp.linalg.solve(jnp.eye(7) + jnp.einsum("rij,rik->jk", a, a), b)

    np.testing.assert_allclose(jax.jit(spread)(a[RANK], b), alone(a, b), 1e-3, 1e-4)
    got = jax.jit(jax.grad(lambda *xs: (spread(*xs) ** 2).sum(), (0, 1)))(a[RANK], b)
    wanted = jax.grad(lambda *xs: (alone(*xs) ** 2).sum(), (0, 1))(a, b)
    np.testing.assert_allclose(got[0], wanted[0][RANK], 1e-2, 1e-3)
    np.testing.assert_allclose(got[1], wanted[1], 1e-2, 1e-3)


def check_order_across_computations():
    """Each send waits for real work, and the next computation does not."""
    slow = jax.jit(lambda m, n: hlolink.send((m @ m).max() * 0 + n, 0))
    fast = jax.jit(lambda n: hlolink.send(n, 0))
    m = jnp.ones((500, 500))
    if RANK == ROOT:
        for number in range(0, 10, 2):
            slow(m, number * 1.0)
            fast(number + 1.0)
    if RANK == 0:
        assert [hlolink.recv(0.0, ROOT) for _ in range(10)] == list(range(10))


def check_status_and_groups():
    groups = [list(range(SIZE))[::-1]]
    place = SIZE - 1 - RANK
    assert hlolink.comm_rank(groups) == place
    like, after = jax.ShapeDtypeStruct(((place - 1) % SIZE + 1,), "i4"), (place + 1) % SIZE
    data, status = hlolink.sendrecv(np.full(place + 1, place, "i4"), after, None, groups, like=like, send_tag=7, recv_tag=None, status=True)  # fmt: skip
    assert status.tolist() == [data[0], 7] == [(place - 1) % SIZE, 7]
    assert hlolink.recv(like, hlolink.NOBODY, status=True)[1].tolist() == [-1, -1]
    assert hlolink.allgather(RANK, comm=[[rank] for rank in range(SIZE)]).tolist() == [RANK]


def check_plans():
    plan = hlolink.plans.Builder("star", "allreduce", SIZE, tags={"phase": "late"})
    total = plan.reduce([plan.input(rank) for rank in range(SIZE)])
    for rank in range(SIZE):
        plan.copy(total, plan.output(rank))
    hlolink.plans.register(plan.finish())
    asked = []
    hlolink.plans.set_selector(lambda request, names: asked.append((request, names[0])) or "star")
    assert hlolink.allreduce(1, hints={"phase": "late", "fast": True}) == SIZE
    hlolink.plans.set_selector(None)
    request = hlolink.plans.Request("allreduce", {"fast": "true", "phase": "late"}, 4, SIZE, SIZE, True)  # fmt: skip
    assert asked == [(request, "star")] * (SIZE > 1)
    assert hlolink.allreduce(1, plan="star") == SIZE
    with pytest.raises(ValueError, match="wrong result"):
        hlolink.plans.Builder("empty", "allreduce", 2).finish()


def check_a_function_compiled_ahead_of_time_runs_again_and_again():
    x = jnp.ones(2)
    compiled = jax.jit(hlolink.allreduce).lower(x).compile()
    for _ in range(3):
        x = compiled(x)
    assert x.tolist() == [SIZE**3] * 2


def check_bad_input():
    x = jnp.ones(2 * SIZE + 1)
    cases = {
        "does not support the dtype int4": lambda: hlolink.bcast(x.astype(jnp.int4)),
        "cannot reduce float32 with 'xor'": lambda: hlolink.allreduce(x, "xor"),
        "op must be one of sum": lambda: hlolink.scan(x, "mean"),
        "root is 9": lambda: hlolink.bcast(x, 9),
        "axis 1 is out of bounds": lambda: hlolink.allgather(x, 1),
        "a peer is 9": lambda: hlolink.send(x, 9),
        "a peer must be one integer": lambda: hlolink.send(x, 0.5),
        "a peer must be one": lambda: hlolink.send(x, None),
        "a tag must be": lambda: hlolink.send(x, 0, -1),
        "must hold each rank": lambda: hlolink.barrier([[0, 0]]),
        "comm must be": lambda: hlolink.barrier(3),
        "from any source": lambda: jax.grad(lambda x: hlolink.sendrecv(x, 0, None))(1.0),
        "only for one array": lambda: hlolink.sendrecv([x, x], 0, [0, None]),
        "gives a status": lambda: hlolink.sendrecv([x], 0, 0, status=True),
        "dest must be one value, or": lambda: hlolink.sendrecv([x, x], [0, 0, 0], 0),
        "a peer is 8": lambda: hlolink.sendrecv([x, x], [0, 8], 0),
        "takes any tag": lambda: jax.grad(lambda x: hlolink.sendrecv([x], 0, 0, recv_tag=None)[0])(
            1.0
        ),
        "mapped over its": lambda: jax.vmap(lambda p: hlolink.sendrecv([x], p, 0))(jnp.arange(2)),
        "send cannot be mapped": lambda: jax.vmap(lambda p: hlolink.send(x, p))(jnp.arange(2)),
        "over its peers": lambda: jax.vmap(lambda p: hlolink.sendrecv(x, p, 0))(jnp.arange(2)),
    }
    if SIZE > 1:
        cases[f"into {SIZE} equal blocks"] = lambda: hlolink.scatter(x)
    for message, case in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            case()
    assert hlolink.allreduce(1) == SIZE


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_") and all(word in name for word in sys.argv[1:]):
            check()
    assert "mpi4py" not in sys.modules
    print("done")
