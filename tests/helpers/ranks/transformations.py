"""The package under JAX's transformations, on two ranks or more. It runs every `check_`."""

import functools
import sys

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_kernels import product_with_effect, tally
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

jax.config.update("jax_enable_x64", True)
RANK, SIZE = hlolink.rank(), hlolink.size()
AFTER, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE
close = functools.partial(np.testing.assert_allclose, rtol=1e-12)


def mean(x):
    return hlolink.allreduce(x) / SIZE


def halved(x, test=mean, step=lambda x: x / 2):
    return lax.while_loop(lambda x: test(x) > 0.3, step, x)


def tallied(f, *arguments):
    """How much a function adds to the tally."""
    before = tally(0.0)
    f(*arguments)
    return tally(0.0) - before


def check_a_mapped_loop_holds_finished_members_still():
    x = jnp.array([1.0, 4.0, 0.1])
    for f in [
        halved,
        functools.partial(halved, step=lambda x: mean(x) / 2),
        functools.partial(halved, test=lambda x: product_with_effect(x, 1.0)),
        functools.partial(halved, test=jax.jit(lambda x: hlolink.sendrecv(x, AFTER, BEFORE))),
    ]:
        close(jax.vmap(f)(x), [0.25, 0.25, 0.1])
    nested = jax.jit(jax.vmap(jax.vmap(halved), 1))(jnp.stack([x, 3 * x]))
    close(nested, [[0.25, 0.1875], [0.25, 0.1875], [0.1, 0.15]])
    close(jax.jvp(jax.vmap(halved), [x], [jnp.ones(3)])[1], [1 / 4, 1 / 16, 1])


def check_a_mapped_loop_with_other_carries_and_bounds():
    def counted(x, key):
        def step(state):
            return state[0] / 2, state[1] + 1, jax.random.fold_in(state[2], 1)

        state = (x, jnp.zeros((2, 3), int), key)
        _, count, key = lax.while_loop(lambda state: mean(state[0]) > 0.3, step, state)
        return count[1, 2], jax.random.key_data(key)

    x, key = jnp.array([1.0, 4.0]), jax.random.key(0)
    counts, keys = jax.vmap(counted, (0, None))(x, key)
    assert counts.tolist() == [2, 4] and keys[0].tolist() == counted(x[0], key)[1].tolist()
    powers = jax.vmap(lambda n: lax.fori_loop(0, n, lambda _, x: hlolink.allreduce(x), 1))
    assert powers(jnp.array([3, 0, 1])).tolist() == [SIZE**3, 1, SIZE]


def check_a_mapped_loop_whose_condition_has_another_ordered_effect():
    def logged(x):
        jax.debug.callback(lambda: None, ordered=True)
        return x

    f = functools.partial(halved, test=logged, step=lambda x: mean(x) / 2)
    close(jax.vmap(f)(jnp.array([1.0, 4.0])), [0.25, 0.25])


def check_ranks_may_take_different_branches_of_a_mapped_switch():
    def f(index, x):
        return lax.switch(index, [lambda x, k=k: hlolink.allreduce(k * x) for k in (1, 10, 100)], x)

    factors = np.array([1, 10, 100])[(np.arange(3) + np.arange(SIZE)[:, None]) % 3]
    indices, x = (jnp.arange(3) + RANK) % 3, jnp.array([1.0, 2.0, 3.0])
    close(jax.vmap(f)(indices, x), factors.sum(0) * x)
    close(jax.grad(lambda x: jax.vmap(f)(indices, x).sum())(x), factors[RANK])


def check_one_branch_that_communicates_is_one_call_for_the_batch():
    f = jax.jit(jax.vmap(lambda p, x: lax.cond(p, hlolink.allreduce, jnp.negative, x)))
    arguments = jnp.array([True, False]), jnp.ones(2)
    close(f(*arguments), [SIZE, -1])
    assert "while" not in f.lower(*arguments).as_text()


def check_a_mapped_branch_with_a_traced_peer():
    def f(is_sent, x):
        rank = hlolink.comm_rank()
        swap = functools.partial(hlolink.sendrecv, dest=(rank + 1) % SIZE, source=(rank - 1) % SIZE)
        return (RANK + 1) * lax.cond(is_sent, swap, jnp.negative, x)

    values, gradients = jax.vmap(jax.value_and_grad(f, 1))(jnp.arange(2) == 0, jnp.full(2, RANK + 1.0))  # fmt: skip
    close(values, [(RANK + 1) * (BEFORE + 1), -((RANK + 1) ** 2)])
    close(gradients, [AFTER + 1, -(RANK + 1)])


def check_a_kernel_has_its_side_effect_only_for_members_that_reach_it():
    x = jnp.array([1.0, 4.0])
    assert tallied(jax.vmap(lambda x: lax.cond(x > 2, tally, lambda x: x, x)), x) == 4
    step = lambda x: 0 * tally(1.0 + 0 * x) + x / 2  # noqa: E731
    assert tallied(jax.vmap(lambda x: halved(x, lambda x: x, step)), x) == 2 + 4


def check_grad_leaves_a_call_in_its_scan():
    """The receiver's operands are the same in each iteration, and the sender's are not."""

    def step(x, number):
        if RANK == 0:
            hlolink.send(number, 1)
        return x * (hlolink.recv(0.0, 0) if RANK == 1 else number), None

    def passed_on(x):
        return lax.scan(step, x, jnp.array([2.0, 3.0, 5.0]))[0]

    def counted(x):
        return lax.scan(lambda x, _: (x * tally(1.0), None), x, length=3)[0]

    for wrap in [lambda f: f, jax.checkpoint]:
        assert tallied(jax.grad(wrap(counted)), 1.0) == 3
        assert jax.grad(wrap(passed_on))(1.0) == 30


def check_checkpoint_does_not_repeat_a_loops_calls():
    @jax.checkpoint
    def f(x):
        return x * lax.while_loop(lambda n: n < 3, lambda n: n + 1 + 0 * tally(1.0), 0.0)

    assert tallied(jax.grad(f), 1.0) == 3


def check_a_loop_in_a_checkpoint_is_linearized():
    f = jax.checkpoint(functools.partial(halved, step=lambda x: mean(x**2) / 2))
    value, linear = jax.linearize(f, 1.0)
    close([value, linear(1.0)], [1 / 8, 1 / 2])


def check_a_rank_that_ignores_a_result_sends_its_cotangent_from_anywhere():
    def loss(x):
        everything = hlolink.gather(x, 0)
        return (everything**2).sum() if RANK == 0 else 0.0

    def in_cond(f):
        return lambda x: lax.cond(x > 0, f, lambda x: 0.0, x)

    def in_scan(f):
        return lambda x: lax.scan(lambda _, x: (None, f(x)), None, x[None])[1][0]

    wrappers = [jax.jit, jax.checkpoint, in_cond, in_scan]
    for outer in wrappers:
        for inner in wrappers:
            gradient = jax.jit(jax.grad(outer(inner(loss))))(RANK + 1.0)
            assert hlolink.allgather(gradient).tolist() == list(range(2, 2 * SIZE + 1, 2)), (outer, inner)  # fmt: skip


def check_the_ops_keep_a_shard_maps_varying_axes():
    mesh = jax.make_mesh((1,), ("i",), (AxisType.Auto,))
    x = jnp.arange(2.0 * SIZE)
    for op in [
        lambda x: hlolink.varying(hlolink.allreduce(x)),
        lambda x: hlolink.varying(hlolink.bcast(x)),
        lambda x: hlolink.varying(hlolink.allgather(x))[: 2 * SIZE],
        lambda x: jnp.tile(hlolink.reduce_scatter(x), SIZE),
        lambda x: hlolink.scatter(hlolink.gather(x)),
        lambda x: hlolink.scan(hlolink.reduce(hlolink.alltoall(x))),
        lambda x: hlolink.sendrecv(x, AFTER, BEFORE, status=True)[0],
    ]:

        def local(w, x, op=op):
            return (w * lax.scan(lambda x, _: (op(x), None), x, length=2)[0] ** 2).sum()

        wanted = jax.jit(jax.grad(local, (0, 1)))(2.0, x)
        for check_vma in [True, False]:
            specs = {"in_specs": (P(), P("i")), "out_specs": P(), "check_vma": check_vma}
            f = jax.shard_map(lambda *given, local=local: lax.psum(local(*given), "i"), mesh=mesh, **specs)  # fmt: skip
            jax.tree.map(close, jax.jit(jax.grad(f, (0, 1)))(2.0, x), wanted)

    @jax.shard_map(mesh=mesh, in_specs=(P(), P("i")), out_specs=P("i"))
    def typed(w, x):
        peer = lax.axis_index("i") + RANK
        results = [*hlolink.allreduce((w, x)), hlolink.sendrecv(w, peer, peer), hlolink.recv(x, 0)]
        assert ["i}" in str(jax.typeof(one)) for one in results] == [0, 1, 1, 1]
        return x

    jax.eval_shape(typed, 2.0, x)


def check_ranks_may_differentiate_by_different_routes():
    def loss(x):
        return (hlolink.scan(hlolink.sendrecv(hlolink.varying(x), AFTER, BEFORE)) ** 2).sum()

    def by_vjp(x):
        return jax.vjp(loss, x)[1](1.0)[0]

    routes = [jax.grad(loss), jax.jit(by_vjp), jax.grad(jax.jit(loss)), jax.grad(jax.checkpoint(loss))]  # fmt: skip
    for index in range(len(routes)):
        route = routes[(index + RANK) % len(routes)]
        wanted = 2 * sum(rank**2 for rank in range(1, SIZE + 1))
        close(jax.jvp(route, [3.0], [1.0]), [3 * wanted, wanted])


def check_one_rank_alone_may_take_a_gradient_that_moves_nothing():
    def loss(x):
        return hlolink.allreduce(x**2) + hlolink.allgather(x).sum() + hlolink.bcast(x)

    assert (jax.grad(loss)(3.0) == 8) if RANK == 0 else (loss(3.0) == 12 * SIZE + 3)


def check_a_wide_peer_that_fits():
    for dtype in ["int64", "uint32", "uint64", "uint8"]:
        swap = jax.jit(lambda *peers: hlolink.sendrecv(RANK, *peers))
        assert swap(*np.array([AFTER, BEFORE], dtype)) == BEFORE
    assert swap(np.int64(hlolink.NOBODY), np.int64(hlolink.NOBODY)) == 0
    peers = jnp.int64(AFTER), jnp.int64(BEFORE)
    assert jax.grad(lambda x: RANK * hlolink.sendrecv(x, *peers))(1.0) == AFTER
    saved = jax.export.export(swap, disabled_checks=hlolink.export_checks())(*peers).serialize()
    assert jax.export.deserialize(saved).call(*peers) == BEFORE


def check_primitives_that_keep_their_bodys_effects():
    def solve(b):
        def iterate(matvec, b):
            return lax.fori_loop(0, 60, lambda _, x: x + (b - matvec(x)) / (2 * SIZE), b)

        operator = lambda x: hlolink.allreduce(hlolink.varying(x))  # noqa: E731
        return lax.custom_linear_solve(operator, b, iterate, symmetric=True)

    def root(b):
        def residual(x):
            return hlolink.allreduce(hlolink.varying(x)) - b

        return lax.custom_root(residual, 0.0, lambda f, x: -f(x) / SIZE, lambda g, y: y / g(1.0))

    for f in [solve, root]:
        close(jax.jit(jax.value_and_grad(f))(3.0), [3 / SIZE, 1 / SIZE])


def check_a_primitive_that_drops_its_bodys_effects():
    for body in [hlolink.allreduce, jax.jit(hlolink.allreduce), tally, halved]:

        def hidden(x, body=body):
            linear = lambda _, x: body(x)  # noqa: E731
            return mean(jax.custom_derivatives.linear_call(linear, linear, (), x))

        with pytest.raises(NotImplementedError, match=r"hides its body's effects.*custom_linear"):
            jax.jit(hidden)(1.0)


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_") and all(word in name for word in sys.argv[1:]):
            check()
    print("done")
