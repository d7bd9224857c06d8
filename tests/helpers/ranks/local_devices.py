"""Explicit calls on arrays that each rank holds on several devices.

It runs the checks that its arguments name, or all.
"""

import functools
import sys

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_kernels import kernel
from jax import P
from jax.sharding import AxisType
from lateness import late

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 3)
RANK, SIZE = hlolink.rank(), hlolink.size()
AFTER, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE
ALL = np.arange(SIZE * 2 * SIZE * 2.0).reshape(SIZE, 2 * SIZE, 2)
# Neither has the default device, and they list theirs in falling order.
AUTO, EXPLICIT = (
    jax.sharding.Mesh(jax.devices()[:0:-1], ("d",), (kind,))
    for kind in [AxisType.Auto, AxisType.Explicit]
)
same = functools.partial(np.testing.assert_array_equal, strict=True)


def placed(mesh, spec=P("d")):  # noqa: B008
    return jax.device_put(ALL[RANK], jax.NamedSharding(mesh, spec))


def check_each_op_takes_the_whole_array():
    own = slice(2 * RANK, 2 * RANK + 2)
    for op, expected in [
        (hlolink.allreduce, ALL.sum(0)),
        (hlolink.scan, ALL.cumsum(0)[RANK]),
        (lambda x: hlolink.bcast(x, SIZE - 1), ALL[-1]),
        (hlolink.allgather, np.concatenate(ALL)),
        (hlolink.reduce_scatter, ALL.sum(0)[own]),
        (hlolink.alltoall, np.concatenate(ALL[:, own])),
        (lambda x: hlolink.sendrecv(x, AFTER, BEFORE), ALL[BEFORE]),
        (lambda x: hlolink.send(x, AFTER) or hlolink.recv(x, BEFORE), ALL[BEFORE]),
    ]:
        for x in [placed(AUTO), placed(EXPLICIT, P(None, "d")), placed(EXPLICIT, P())]:
            result = op(x)
            same(result, expected)
            # It can meet its operand in a computation.
            assert result.sum() + x.sum() == expected.sum() + ALL[RANK].sum()


def check_functions_counts_keys_and_requests():
    for mesh in [AUTO, EXPLICIT]:
        x, everywhere = placed(mesh), jax.NamedSharding(mesh, P())
        same(hlolink.allreduce(x, jnp.maximum), ALL[-1])
        same(hlolink.scan(x, jnp.add), ALL.cumsum(0)[RANK])
        same(hlolink.bcast(x, jax.device_put(SIZE - 1, everywhere)), ALL[-1])
        counts = [2 * SIZE] + [1] * (SIZE - 1)
        same(hlolink.allgather(x, counts=counts), np.concatenate([ALL[0], *ALL[1:, :1]]))
        assert hlolink.bcast(jax.device_put(jax.random.key(RANK), everywhere)) == jax.random.key(0)
        same(hlolink.wait(hlolink.iallreduce(x)) + x, ALL.sum(0) + ALL[RANK])
        sent, received = hlolink.isend(x, AFTER), hlolink.irecv(x, BEFORE)
        same(hlolink.wait(received) + x, ALL[BEFORE] + ALL[RANK])
        hlolink.wait(sent)
        peers = jax.device_put((AFTER, BEFORE), everywhere)
        same(hlolink.sendrecv((x, x), *peers)[1], ALL[BEFORE])


def check_where_results_go():
    for mesh in [AUTO, EXPLICIT]:
        x, alone = placed(mesh), jax.device_put(ALL[RANK], jax.devices()[0])
        totals = hlolink.allreduce((alone, x, 1))
        assert (totals[0].sharding, totals[1].sharding) == (alone.sharding, x.sharding)
        assert totals[2] == SIZE
        if SIZE > 1:
            assert hlolink.allgather(x).sharding == jax.NamedSharding(mesh, P())
        same(x, ALL[RANK])


def check_ranks_may_place_their_arrays_differently():
    same(hlolink.allreduce(placed(AUTO) if RANK == 0 else ALL[RANK]), ALL.sum(0))


def check_under_a_mesh():
    for mesh in [AUTO, EXPLICIT]:
        with jax.set_mesh(mesh):
            x = placed(mesh)
            same(hlolink.allreduce(x) + x, ALL.sum(0) + ALL[RANK])
            assert hlolink.allreduce(1) + jnp.ones(()) == SIZE + 1
            assert hlolink.allreduce(jnp.ones(())) == hlolink.comm_size()
            same(hlolink.sendrecv(x, jnp.asarray(AFTER), jnp.asarray(BEFORE)), ALL[BEFORE])
            hlolink.barrier()
            assert jax.sharding.get_mesh() == mesh


def check_transformations():
    def loss(x):
        shifted = hlolink.sendrecv(x * x, AFTER, BEFORE)
        return (hlolink.allreduce(shifted) * x.shape[0]).sum() + hlolink.allgather(x).sum()

    def check_gradients(x):
        same(jax.grad(loss)(x), 4 * SIZE * ALL[RANK] + 1)
        same(jax.grad(lambda w: (hlolink.varying(w) * x).sum())(x), ALL.sum(0))
        same(jax.grad(lambda w: (hlolink.allreduce(w) * x).sum())(1.0), ALL[RANK].sum())

    def check(x):
        same(jax.jvp(hlolink.allreduce, [x], [2 * x])[1], 2 * ALL.sum(0))
        same(jax.vmap(hlolink.allreduce, axis_name="batch")(x), ALL.sum(0))
        same(jax.vmap(hlolink.allreduce, 1, 1)(x), ALL.sum(0))
        with jax.disable_jit():
            same(hlolink.allreduce(x), ALL.sum(0))

    # Along explicit axes, JAX's own eager gradients need the mesh to be set.
    check_gradients(placed(AUTO))
    for mesh in [AUTO, EXPLICIT]:
        with jax.set_mesh(mesh):
            check_gradients(placed(mesh))
            check(placed(mesh))
        check(placed(mesh))


def check_the_gradient_of_requests():
    def loss(x):
        received, sent = hlolink.irecv(x, RANK), hlolink.isend(x, RANK)
        hlolink.wait(sent)
        return (3 * hlolink.wait(received)).sum()

    for mesh in [AUTO, EXPLICIT]:
        with jax.set_mesh(mesh):
            same(jax.grad(loss)(placed(mesh)), np.full_like(ALL[RANK], 3))


def check_an_unfinished_sum_is_refused():
    with jax.set_mesh(EXPLICIT):
        x = placed(EXPLICIT)
        partial = jnp.einsum("ij,ik->jk", x, x, out_sharding=P(unreduced={"d"}))
        with pytest.raises(TypeError, match="cannot take an unreduced array"):
            hlolink.allreduce(partial)


def check_the_order_of_calls():
    step = hlolink.jit(hlolink.allreduce)
    for _ in range(3):
        first = step(late(jnp.asarray(ALL[RANK]), 40 * (RANK == 0)))
        second = hlolink.allreduce(late(placed(AUTO) * 2, 40 * (RANK == 1)))
        third = step(ALL[RANK] * 3)
        same(np.stack([first, second, third]), np.multiply.outer([1, 2, 3], ALL.sum(0)))


def check_a_kernel_with_a_side_effect():
    x = placed(AUTO)
    result = kernel("product", side_effect=True)(x, x)
    same(result, ALL[RANK] ** 2)
    assert result.sharding == x.sharding


def check_a_compiled_function_is_told_what_to_do():
    x = placed(AUTO)
    inside = jax.shard_map(hlolink.allreduce, mesh=AUTO, in_specs=P("d"), out_specs=P("d"))
    for f in [
        jax.jit(hlolink.allreduce),
        hlolink.jit(hlolink.allreduce),
        inside,
        jax.jit(inside),
        lambda x: jax.lax.fori_loop(0, 2, lambda _, x: hlolink.allreduce(x), x),
    ]:
        with pytest.raises(ValueError, match=r"several\. Make the call outside jit.*device_put"):
            f(x)
    for jit in [jax.jit, hlolink.jit]:
        with jax.set_mesh(EXPLICIT), pytest.raises(ValueError, match=r"several\..* no mesh"):
            jit(hlolink.allreduce)(ALL[RANK])
        same(jit(hlolink.allreduce)(jax.device_put(x, jax.local_devices()[0])), ALL.sum(0))


if __name__ == "__main__":
    every = [name for name in globals() if name.startswith("check_")]
    for name in [f"check_{name}" for name in sys.argv[1:]] or every:
        globals()[name]()
    print("done")
