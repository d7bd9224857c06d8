"""Kernels inside a `shard_map` over two devices, in one process. It runs every `check_`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_kernels import batched_product, kernel, product
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
MESH = jax.make_mesh((2,), ("i",), (AxisType.Auto,))
W, X = jnp.array([2.0, 3.0]), jnp.arange(4.0)
same = functools.partial(jax.tree.map, np.testing.assert_array_equal)


def summed(f, check_vma=True):
    """The sum of `f(w, x)`, where the devices share `w` and each has half of `x`."""
    specs = {"in_specs": (P(), P("i")), "out_specs": P(), "check_vma": check_vma}
    return jax.shard_map(lambda w, x: lax.psum(f(w, x).sum(), "i"), mesh=MESH, **specs)


def check_the_gradient_of_a_shared_weight():
    gradient = jax.grad(summed(lambda w, x: w * product(x, x)))
    assert gradient(1.0, X) == jax.jit(gradient)(1.0, X) == 14


def check_kernels_give_what_multiplication_gives():
    def in_custom_vjp(times, w, x):
        f = jax.custom_vjp(lambda x: times(x, x))
        f.defvjp(lambda x: (f(x), x), lambda x, cotangent: (2 * times(x, cotangent),))
        return w * f(x)

    for f in [
        lambda times, w, x: times(w, times(x, x)),
        lambda times, w, x: times(w, w) * x,
        lambda times, w, x: lax.scan(lambda y, _: (times(w, y), None), x, length=2)[0],
        lambda times, w, x: jax.vmap(times, (None, 0))(w, jnp.stack([x, x + 1])),
        lambda times, w, x: w * jax.jvp(lambda w: times(w, x), [w], [w])[1],
        in_custom_vjp,
    ]:
        wanted = jax.jit(jax.value_and_grad(summed(functools.partial(f, lax.mul)), (0, 1)))(W, X)
        for times, check_vma in [(product, True), (batched_product, True), (product, False)]:
            sharded = summed(functools.partial(f, times), check_vma)
            same(jax.jit(jax.value_and_grad(sharded, (0, 1)))(W, X), wanted)


def check_a_rule_may_give_a_constant():
    flat = kernel("product")
    flat.defjvp(*[lambda tangent, *_: np.zeros(tangent.shape)] * 2)
    flat.defbatch(lambda _, a, b: np.ones(a.shape))

    def f(w, x):
        mapped = jax.vmap(flat)(x[None], x[None])[0]
        assert str(jax.typeof(mapped)).endswith(("{i}", "{V:i}"))
        return w * lax.scan(lambda y, _: (flat(y, w), None), x, length=1)[0]

    same(jax.jit(lambda *given: jax.jvp(summed(f), given, given))(W, X), (44.0, 44.0))


def check_a_varying_result_is_not_taken_as_shared():
    f = jax.shard_map(lambda x: product(x, x), mesh=MESH, in_specs=P("i"), out_specs=P())
    with pytest.raises(ValueError, match="require replication"):
        jax.jit(f)(X)


def check_an_unfinished_sum_is_refused():
    def f(x):
        part = lax.pcast(x, "i", to="unreduced")
        return lax.psum(product(part, part), "i")

    mesh = jax.make_mesh((2,), ("i",), (AxisType.Explicit,))
    with jax.set_mesh(mesh), pytest.raises(TypeError, match="cannot take an unreduced array"):
        jax.jit(jax.shard_map(f, in_specs=P("i"), out_specs=P()))(
            jax.device_put(np.ones(4), P("i"))
        )


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("done")
