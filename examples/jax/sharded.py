"""A least-squares fit whose rows are split over the ranks. It is plain JAX.

mpirun -n 2 python -m hlolink --distributed examples/jax/sharded.py
"""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

ROWS, COLUMNS = 4800, 16

jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",), (jax.sharding.AxisType.Auto,)))


@jax.jit
def make_data(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    x = jax.lax.with_sharding_constraint(
        jax.random.normal(key, (ROWS, COLUMNS)), PartitionSpec("rows")
    )
    return x, x @ jnp.arange(COLUMNS)


def error(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((x @ weights - y) ** 2)


@jax.jit
def step(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    # The gradient is a sum over all rows, so XLA adds an allreduce.
    return weights - 0.1 * jax.grad(error)(weights, x, y)  # type: ignore[no-any-return]


x, y = make_data(jax.random.key(0))
weights = jnp.zeros(COLUMNS)
for _ in range(30):
    weights = step(weights, x, y)
final = float(error(weights, x, y))
if jax.process_index() == 0:
    print(f"error {final:.6f} with jax.device_count() = {jax.device_count()}")
