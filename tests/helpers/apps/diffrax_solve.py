"""diffrax integrates a reaction and diffusion with adaptive steps, on a state that is split."""

import diffrax
import jax
import jax.numpy as jnp
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

jax.config.update("jax_enable_x64", True)
jax.set_mesh(jax.make_mesh((jax.device_count(),), ("x",), (AxisType.Auto,)))


def slope(_, u, rate):
    return jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1) + rate * u * (1 - u) - u.mean() / 10


def solve(rate):
    first = jax.lax.with_sharding_constraint(jnp.sin(jnp.arange(1200.0)) ** 2, P("x"))
    controller = diffrax.PIDController(1e-8, 1e-8)
    term, method = diffrax.ODETerm(slope), diffrax.Tsit5()
    solution = diffrax.diffeqsolve(
        term, method, 0, 2, None, first, rate, stepsize_controller=controller
    )
    return jnp.linalg.norm(solution.ys), solution.stats["num_steps"]


(norm, steps), derivative = jax.jit(jax.value_and_grad(solve, has_aux=True))(0.5)
results = float(norm), int(steps), float(derivative)
if jax.process_index() == 0:
    print("result", *results)
