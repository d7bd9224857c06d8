"""Compares a function that calls hlolink with a model of all ranks in plain JAX."""

import functools

import hlolink
import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
RANK, SIZE = hlolink.rank(), hlolink.size()
ROOT, AFTER, BEFORE = SIZE - 1, (RANK + 1) % SIZE, (RANK - 1) % SIZE
RANDOM = np.random.default_rng(0)
same = functools.partial(np.testing.assert_array_equal, strict=True)
close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9, strict=True)


def inputs(*shape):
    """Every rank's operand."""
    return RANDOM.uniform(-1, 1, (SIZE, *shape))


def own(results):
    """A model gives each rank's result, or just one that all share."""
    return results[RANK % len(results)]


def on_root(value):
    return [value * (rank == ROOT) for rank in range(SIZE)]


def calls_in(f, *arguments):
    """The ops that a function lowers to, apart from queries."""
    text = jax.jit(f).lower(*arguments).as_text()
    names = [part.partition("(")[0] for part in text.split("custom_call @hlolink_cpu_")[1:]]
    return [name for name in names if not name.startswith("comm_")]


def transformed(values, loss, x, t, is_thorough):
    """A function's value, under `vmap`, and its derivatives. Each entry has a name."""
    batch, gradient = jnp.stack([x, t], -1), jax.grad(loss)
    found = {
        "jvp": jax.jvp(values, [x], [t]),
        "grad": gradient(x),
    }
    if is_thorough:
        found |= {
            "vmap": jax.vmap(values, -1)(batch),
            "vmap of grad": jax.vmap(gradient, -1, -1)(batch),
            "grad of vmap": jax.grad(lambda batch: jax.vmap(loss, -1)(batch).sum())(batch),
            "jvp of grad": jax.jvp(gradient, [x], [t])[1],
            "grad of grad": jax.vjp(gradient, x)[1](t)[0],
        }
    return found


def agrees(op, model, xs, is_thorough):
    """The loss is the sum of the sines of all results. Without `is_thorough`, there is one compilation."""
    ts = inputs(*xs.shape[1:])

    def whole(xs):
        return sum(jnp.sin(result).sum() for result in model(xs))

    def part(x):
        return jnp.sin(op(x)).sum()

    def both(xs, ts):
        wanted = transformed(lambda xs: own(model(xs)), whole, xs, ts, is_thorough)
        wanted |= {name: one[RANK] for name, one in wanted.items() if "grad" in name}
        return transformed(op, part, xs[RANK], ts[RANK], is_thorough), wanted

    # The ranks use different jits.
    got, wanted = [hlolink.jit, jax.jit][RANK % 2](both)(xs, ts)
    results = [got]
    if is_thorough:
        close(op(jnp.asarray(xs[RANK])), wanted["jvp"][0], err_msg="eagerly")
        results.append(transformed(op, part, jnp.asarray(xs[RANK]), jnp.asarray(ts[RANK]), False))
    for found in results:
        for name in found:
            jax.tree.map(functools.partial(close, err_msg=name), found[name], wanted[name])
