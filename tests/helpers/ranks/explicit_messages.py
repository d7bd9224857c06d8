"""Pipelines of lone messages, and requests amid control flow. explicit.py runs them."""

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from comparison import AFTER, BEFORE, RANK, ROOT, SIZE, inputs, same
from jax import lax

FACTORS = np.array([0.5, -1.0])
ROW = jax.ShapeDtypeStruct((3,), "f8")


def stage(weights, factor):
    """All but the last rank give a constant."""
    x = factor * jnp.ones(3) if RANK == 0 else hlolink.recv(ROW, RANK - 1, 7, depends_on=weights)
    y = jnp.tanh(weights * x + 1)
    if RANK == ROOT:
        return y
    hlolink.send(y, RANK + 1, 7)
    return jnp.zeros(3)


def stages(xs):
    y = FACTORS[:, None]
    for weights in xs:
        y = jnp.tanh(weights * y + 1)
    return [y * (rank == ROOT) for rank in range(SIZE)]


def start(x):
    return hlolink.irecv(x, BEFORE, 3), hlolink.isend(x, AFTER, 3)


def finish(requests, after=None):
    received, sent = requests
    assert hlolink.wait(sent) is None
    return hlolink.wait(received, after=after)


def across_trips(x, first):
    def trip(requests, factor):
        work = factor * x
        return start(jnp.sin(finish(requests, work) + work)), None

    return finish(lax.scan(trip, start(first), FACTORS)[0])


def trips(xs, first):
    for factor in FACTORS:
        first = jnp.sin(jnp.roll(first, 1, 0) + factor * xs)
    return list(jnp.roll(first, 1, 0))


def across_functions(x):
    requests = hlolink.jit(start)(x * x)
    either = lax.cond(hlolink.comm_rank() == 0, finish, lambda both: 2 * finish(both), requests)
    return jax.checkpoint(finish)(jax.checkpoint(start)(either))


def functions(xs):
    factors = np.where(np.arange(SIZE) == 0, 1, 2)[:, None]
    return list(jnp.roll(factors * jnp.roll(xs * xs, 1, 0), 1, 0))


def requests_meet_blocking_calls(x):
    """The last rank sends to nobody."""
    sent = hlolink.isend([x, x * x], hlolink.NOBODY if RANK == ROOT else AFTER)
    first, second = hlolink.recv([x, x], RANK - 1)
    hlolink.wait(sent)
    return first + 2 * second


def sums_in_flight(x):
    """The ranks wait in different orders."""
    requests = [hlolink.iallreduce(x), hlolink.iallreduce(x * x, "max")]
    order = [1, 0] if RANK % 2 else [0, 1]
    totals = {index: hlolink.wait(requests[index]) for index in order}

    def trip(request, _):
        return hlolink.iallreduce(x * hlolink.varying(hlolink.wait(request))), None

    # The first request is mapped if the others are, but it is not differentiated.
    last = lax.scan(trip, hlolink.iallreduce(1 + 0 * lax.stop_gradient(x)), length=2)[0]
    return totals[0] + 2 * totals[1] + hlolink.wait(last) / SIZE**3


CASES = {
    "pipeline": (lambda x: lax.map(lambda f: stage(x, f), FACTORS), stages, inputs(3)),
    "pipeline in checkpoints": (
        lambda x: jnp.stack([jax.checkpoint(jax.jit(stage))(x, factor) for factor in FACTORS]),
        stages,
        inputs(3),
    ),
    "across trips": (lambda x: across_trips(x, x), lambda xs: trips(xs, xs), inputs(3)),
    "across trips, from a constant": (
        lambda x: across_trips(x, lax.stop_gradient(x)),
        lambda xs: trips(xs, lax.stop_gradient(xs)),
        inputs(3),
    ),
    "across functions": (across_functions, functions, inputs(3)),
    "requests meet blocking calls": (
        requests_meet_blocking_calls,
        lambda xs: [0 * xs[0], *(xs + 2 * xs * xs)[:-1]],
        inputs(3),
    ),
    "sums in flight": (
        sums_in_flight,
        lambda xs: [xs.sum(0) + 2 * (xs * xs).max(0) + xs.mean(0) ** 2],
        inputs(3),
    ),
}


def check_requests_cross_a_while_loop_and_computations():
    def laps(requests):
        return lax.fori_loop(0, hlolink.comm_size() - 1, lambda _, both: start(finish(both)), requests)  # fmt: skip

    assert finish(hlolink.jit(laps)(start(jnp.float32(RANK)))) == RANK


def check_a_stack_of_requests_is_waited_for_in_a_stack():
    x = np.arange(2.0)
    requests = jax.vmap(start)(x + RANK)
    with pytest.raises(ValueError, match="a stack of requests"):
        finish(requests)
    same(jax.vmap(finish)(requests), x + BEFORE)
    same(lax.map(finish, lax.map(start, x + RANK)), x + BEFORE)


def check_the_gradient_of_a_pytree_meets_those_of_single_calls():
    def loss(x):
        sent = hlolink.isend([x, x * x], AFTER)
        first, second = hlolink.recv(x, BEFORE), hlolink.recv(x, BEFORE)
        hlolink.wait(sent)
        return first + 10 * second

    assert jax.jit(jax.grad(loss))(3.0) == 61


def check_a_status_from_any_source():
    tree = {"a": np.float32(RANK), "b": np.arange(2)}
    sent = hlolink.isend(tree, AFTER, 5)
    got, status = hlolink.recv(tree, None, None, status=True)
    hlolink.wait(sent)
    assert (got["a"], got["b"].tolist(), status.tolist()) == (BEFORE, [0, 1], [BEFORE, 5])


def check_a_wait_takes_what_it_comes_after():
    def overlapped(x):
        hlolink.wait(hlolink.isend(1, hlolink.NOBODY), after={"work": jnp.cos(x)})

    text = jax.jit(overlapped).lower(np.ones(5)).as_text()
    [wait] = [line for line in text.splitlines() if "@hlolink_cpu_wait" in line]
    assert "stablehlo.cosine" in text and "(tensor<i32>, tensor<5xf64>, !stablehlo.token)" in wait


def check_work_that_comes_after_a_start():
    def overlapped(x):
        sent = hlolink.isend(1, hlolink.NOBODY)
        tree = hlolink.once_started(sent, {"x": x, "key": jax.random.key(3), "weak": 2.0})
        hlolink.wait(sent)
        return jnp.cos(tree["x"]), tree

    x = np.float32([0, -0.0, np.nan])
    for function in [overlapped, jax.jit(overlapped)]:
        _, tree = function(x)
        assert np.asarray(tree["x"]).tobytes() == x.tobytes() and tree["key"] == jax.random.key(3)
        assert (tree["weak"] * jnp.float16(1)).dtype == np.float16
    compiled = jax.jit(lambda x: overlapped(x)[0]).lower(x).compile().as_text()
    [fusion] = [part for part in compiled.split("\n\n") if " cosine(" in part]
    assert "is-finite" in fusion or "pred[]" in fusion.splitlines()[0]


def check_a_loop_promotes_a_weak_request():
    def trip(_, requests):
        return start(finish(requests) + jnp.ones((), float))

    assert hlolink.jit(lambda: finish(lax.fori_loop(0, 3, trip, start(0.0))))() == 3
    assert jax.typeof(finish(start(0.0))).weak_type and not jax.typeof(finish(start(np.ones(())))).weak_type  # fmt: skip


def check_slips_in_arguments():
    cases = {
        "must be a JAX function such as": lambda: hlolink.allreduce(jnp.ones(2), np.maximum),
        "with an entry for each rank": lambda: hlolink.allgather(jnp.ones(1), counts=dict.fromkeys(range(SIZE), 1)),
        "a root must be one integer": lambda: hlolink.bcast(1.0, jnp.array([0])),
        "the leaves' differ": lambda: hlolink.alltoall([jnp.ones((2, SIZE)), jnp.ones((3, SIZE))], 1, 0, split_counts=[1] * SIZE),
    }  # fmt: skip
    for message, case in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            case()


def check_the_transposes_of_requests():
    def linear(x):
        return finish(start(x)) + hlolink.varying(hlolink.wait(hlolink.iallreduce(x)))

    assert jax.jit(jax.linear_transpose(linear, 1.0))(RANK + 1.0)[0] == AFTER + 1 + SIZE * (SIZE + 1) / 2  # fmt: skip


def check_bad_requests():
    def twice(x):
        request = hlolink.iallreduce(x)
        return hlolink.wait(request) + hlolink.wait(request)

    def never(x):
        start(x)
        return x

    def dropped_by_the_caller(x):
        return hlolink.wait(jax.jit(start)(x)[0])

    cases = {
        r"already been waited for, at explicit_messages.py:\d+": twice,
        r"request of hlolink.i\w+ at explicit_messages.py:\d+:0 is never waited for": never,
        r"request of hlolink.isend .* is never waited for": dropped_by_the_caller,
        r"request of hlolink.i.* is never waited for": jax.grad(never),
        "wait takes one hlolink.Request, not a tuple": lambda x: hlolink.wait(start(x)),
        "only the wait for an irecv": lambda x: hlolink.wait(hlolink.isend(x, 0), status=True),
        "leaves have been changed": lambda x: finish(jax.tree.map(jnp.float16, start(x))),
        "irecv has no derivative when it receives from any source": jax.grad(lambda x: hlolink.wait(hlolink.irecv(x, None))),
        "recv has no derivative when it receives with any tag": jax.grad(lambda x: hlolink.recv(x, 0, None)),
        "isend cannot be mapped over its peers": lambda x: jax.vmap(lambda p: hlolink.isend(x, p))(jnp.arange(1)),
    }  # fmt: skip
    for message, case in cases.items():
        for jit in [jax.jit, hlolink.jit]:
            with pytest.raises((TypeError, ValueError), match=message):
                jit(case)(1.0)
    request = hlolink.iallreduce(1)
    assert hlolink.wait(request) == SIZE
    with pytest.raises(ValueError, match="already been waited for"):
        hlolink.wait(request)
