"""lineax solves a tridiagonal system by two methods, on vectors that are split over the devices."""

import jax
import jax.numpy as jnp
import lineax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

jax.config.update("jax_enable_x64", True)
jax.set_mesh(jax.make_mesh((jax.device_count(),), ("x",), (AxisType.Auto,)))


def solve(solver, diagonal):
    def apply(u):
        return diagonal * u - jnp.roll(u, 1) - jnp.roll(u, -1)

    b = jax.lax.with_sharding_constraint(jnp.sin(jnp.arange(1200.0) ** 2), P("x"))
    operator = lineax.FunctionLinearOperator(apply, b, lineax.positive_semidefinite_tag)
    return jnp.linalg.norm(lineax.linear_solve(operator, b, solver).value)


results = []
for solver in [lineax.CG(1e-12, 1e-12), lineax.GMRES(1e-12, 1e-12)]:
    results += map(float, jax.jit(jax.value_and_grad(solve, 1), static_argnums=0)(solver, 2.5))
if jax.process_index() == 0:
    print("result", *results)
