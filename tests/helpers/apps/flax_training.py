"""A flax network with batch normalisation, whose batch and weights are both split over the devices."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

jax.config.update("jax_enable_x64", True)
jax.set_mesh(jax.make_mesh((jax.device_count(),), ("x",), (AxisType.Auto,)))


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(3):
            x = nn.Dense(48, param_dtype=float)(x)
            x = nn.gelu(nn.BatchNorm(use_running_average=False, param_dtype=float)(x))
        return nn.Dense(12, param_dtype=float)(x)


network, optimizer = Network(), optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-2))


@jax.jit
def start(key):
    x = jax.lax.with_sharding_constraint(jax.random.normal(key, (96, 12)), P("x"))
    variables = jax.lax.with_sharding_constraint(network.init(key, x), P("x"))
    return x, variables, optimizer.init(variables["params"])


@jax.jit
def step(x, variables, state):
    def loss(params):
        logits, updated = network.apply(variables | {"params": params}, x, mutable="batch_stats")
        labels = jnp.argmax(jnp.sin(3 * x), 1)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), updated

    (value, updated), gradient = jax.value_and_grad(loss, has_aux=True)(variables["params"])
    updates, state = optimizer.update(gradient, state)
    return value, updated | {"params": optax.apply_updates(variables["params"], updates)}, state


x, variables, state = start(jax.random.key(0))
losses = []
for _ in range(20):
    value, variables, state = step(x, variables, state)
    losses.append(float(value))
assert losses[-1] < losses[0] / 2
if jax.process_index() == 0:
    print("result", *losses)
