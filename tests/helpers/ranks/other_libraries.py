"""hlolink beside the library that the argument names: the real mpi4jax, or lineax."""

import re
import sys

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

RANK, SIZE = hlolink.rank(), hlolink.size()


def beside_mpi4jax():
    from mpi4py import MPI

    # Traced before mpi4jax is imported.
    ours = jax.jit(hlolink.allreduce)
    assert ours(jnp.float32(1)) == SIZE

    import mpi4jax

    def theirs(x):
        return mpi4jax.allreduce(x, MPI.SUM)

    def both(first, second, m):
        """Each call's operand is slow on another rank, so that XLA would start the other first."""
        slow, quick = (m @ m @ m)[0, 0] * 0 + 1, jnp.float32(1)
        operands = (slow, quick) if RANK == 0 else (quick, slow)
        return first(operands[0]), second(100 * operands[1])

    m = jnp.ones((300, 300))
    for calls in [(ours, theirs), (theirs, ours)]:
        f = jax.jit(lambda m, calls=calls: both(*calls, m))
        assert jax.device_get(f(m)) == (SIZE, 100 * SIZE)
        main = re.search(r"@main\((.*)\) ->", f.lower(m).as_text())[1]
        assert main.count("stablehlo.token") == 1
        assert jax.device_get(both(*calls, m)) == (SIZE, 100 * SIZE)

    def step(x, _):
        return lax.cond(x > 0, ours, theirs, theirs(x)) / SIZE, None

    assert jax.value_and_grad(lambda x: lax.scan(step, x, length=2)[0])(1.0) == (SIZE**2, SIZE**-2)
    halved = jax.vmap(lambda x: lax.while_loop(lambda x: theirs(x) > 0.3 * SIZE, lambda x: ours(x) / 2 / SIZE, x))  # fmt: skip
    assert halved(jnp.array([1.0, 4.0])).tolist() == [0.25, 0.25]

    alone = jax.jit(lambda x: lax.scan(lambda x, _: (ours(x), None), x, length=2)[0])
    saved = jax.export.export(alone, disabled_checks=hlolink.export_checks())(1.0).serialize()
    loaded = jax.export.deserialize(saved).call
    assert jax.jit(lambda x: theirs(loaded(x)))(1.0) == SIZE**3


def beside_lineax():
    import equinox
    import lineax

    b = jnp.arange(1.0, 4.0)

    def matvec(x):
        return x + hlolink.allreduce(hlolink.varying(x) * b)

    operator = lineax.FunctionLinearOperator(matvec, b, lineax.positive_semidefinite_tag)
    solver = lineax.CG(1e-6, 1e-6)

    def solve(b):
        return lineax.linear_solve(operator, b, solver).value

    for f in [
        solve,
        jax.jit(lambda b: hlolink.allreduce(solve(b))),
        jax.grad(lambda b: solve(b)[0]),
    ]:
        with pytest.raises(NotImplementedError, match=r"lineax.linear_solve.*jax.scipy.sparse"):
            f(b)
    # The two ways round.
    wanted = b / (1 + SIZE * b)
    np.testing.assert_allclose(jax.scipy.sparse.linalg.cg(matvec, b)[0], wanted, 1e-4)
    direct = jax.jit(lambda b: solver.compute(solver.init(operator, {}), b, {})[0])
    np.testing.assert_allclose(direct(b), wanted, 1e-4)

    # Equinox's own loops keep effects.
    def halved(x, kind):
        goes_on = lambda x: hlolink.allreduce(x) > 0.3 * SIZE  # noqa: E731
        step = lambda x: hlolink.allreduce(x) / 2 / SIZE  # noqa: E731
        return equinox.internal.while_loop(goes_on, step, x, max_steps=8, kind=kind)

    for kind in ["lax", "bounded", "checkpointed"]:
        assert jax.vmap(halved, (0, None))(jnp.array([1.0, 4.0]), kind).tolist() == [0.25, 0.25]


globals()[f"beside_{sys.argv[1]}"]()
print("done")
