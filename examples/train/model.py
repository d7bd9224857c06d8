"""A two-layer network that learns a smooth function, and its training loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

BATCH, FEATURES, HIDDEN = 96, 4, 16
STEPS, RATE, MOMENTUM = 300, 0.05, 0.9

Arrays = list[jax.Array]


def batch() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    x = np.random.default_rng(0).uniform(-1, 1, (BATCH, FEATURES)).astype(np.float32)
    return x, np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:3]


def initial_weights() -> list[NDArray[np.float32]]:
    random = np.random.default_rng(1)
    shapes = [(FEATURES, HIDDEN), (HIDDEN,), (HIDDEN, 1), (1,)]
    return [random.normal(0, 0.4, shape).astype(np.float32) for shape in shapes]


def loss(weights: Arrays, x: jax.Array, y: jax.Array) -> jax.Array:
    """This share's part of the mean squared error over the whole batch."""
    w1, b1, w2, b2 = weights
    return jnp.sum((jnp.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2) / BATCH


def train(
    x: jax.Array,
    y: jax.Array,
    weights: Arrays,
    allreduce: Callable[[Arrays], Arrays],
    step: Callable[[jax.Array, jax.Array, jax.Array], Arrays],
) -> Arrays:
    """Returns the loss before and after, as one array, and then the trained weights."""

    def iterate(_: jax.Array, state: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
        weights, velocities = state
        gradients = allreduce(jax.grad(loss)(weights, x, y))
        stepped = list(map(step, weights, velocities, gradients))
        return [weight for weight, _ in stepped], [velocity for _, velocity in stepped]

    at_rest = [jnp.zeros_like(weight) for weight in weights]
    trained: Arrays
    trained, _ = jax.lax.fori_loop(0, STEPS, iterate, (weights, at_rest))
    return allreduce([jnp.stack([loss(weights, x, y), loss(trained, x, y)])]) + trained
