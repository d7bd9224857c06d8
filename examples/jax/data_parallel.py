"""Fits a small network, with a share of the data on each rank. Run it under mpirun, or alone."""

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

SAMPLES, STEPS, RATE = 240, 300, 0.1
Weights = dict[str, Array]


def loss(weights: Weights, x: Array, y: Array) -> Array:
    """This rank's part of the mean error over all samples."""
    hidden = jnp.tanh(x @ weights["in"] + weights["bias"])
    return jnp.sum((hidden @ weights["out"] - y) ** 2) / SAMPLES


@hlolink.jit
def step(weights: Weights, x: Array, y: Array) -> tuple[Weights, Array]:
    # The error and all the gradients travel as one call.
    error, gradients = hlolink.allreduce(jax.value_and_grad(loss)(weights, x, y))
    return jax.tree.map(lambda w, g: w - RATE * g, weights, gradients), error


def main() -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=(SAMPLES, 3)).astype("f4")
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2
    shapes = {"in": (3, 16), "bias": (16,), "out": (16,)}
    weights = {name: jnp.asarray(random.normal(0, 0.3, shape)) for name, shape in shapes.items()}
    own = slice(hlolink.rank(), None, hlolink.size())
    for _ in range(STEPS):
        weights, error = step(weights, x[own], y[own])
    if hlolink.rank() == 0:
        print(f"error {error:.4f}")


if __name__ == "__main__":
    main()
