"""Trains a network whose two layers are on two ranks. Run it with `mpirun -n 2`.

Each rank differentiates only its own stage. The gradient of `recv` sends the cotangent back, and
that of `send` receives it.
"""

from collections.abc import Callable
from typing import TypeVar

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

BATCHES, SAMPLES, WIDTH, STEPS, RATE = 4, 16, 8, 100, 0.1
FIRST, SECOND = 0, 1
Weights = TypeVar("Weights")


def hidden(weights: Array, x: Array) -> Array:
    return jnp.tanh(x @ weights)


def error(weights: Array, activations: Array, y: Array) -> Array:
    return jnp.mean((activations @ weights - y) ** 2)


def first_stage(weights: Array, x: Array, y: Array) -> Array:
    hlolink.send(hidden(weights, x), SECOND)
    # The loss is the sum of the ranks' parts, and this one has none.
    return jnp.zeros(())


def second_stage(weights: Array, x: Array, y: Array) -> Array:
    like = jax.ShapeDtypeStruct((SAMPLES, WIDTH), x.dtype)
    # JAX cannot see that the message depends on the other rank's weights.
    return error(weights, hlolink.recv(like, FIRST, depends_on=weights), y)


def both_stages(weights: list[Array], x: Array, y: Array) -> Array:
    return error(weights[SECOND], hidden(weights[FIRST], x), y)


def train(
    stage: Callable[[Weights, Array, Array], Array], weights: Weights, xs: Array, ys: Array
) -> Weights:
    def loss(weights: Weights) -> Array:
        # The first rank starts on the next batch while the second works on this one.
        return jnp.mean(jax.lax.map(lambda batch: stage(weights, *batch), (xs, ys)))

    @hlolink.jit
    def step(weights: Weights) -> Weights:
        updated: Weights = jax.tree.map(lambda w, g: w - RATE * g, weights, jax.grad(loss)(weights))
        return updated

    for _ in range(STEPS):
        weights = step(weights)
    return weights


def main() -> None:
    if hlolink.size() != 2:
        raise SystemExit("this pipeline needs two ranks")
    random = np.random.default_rng(0)
    xs = jnp.asarray(random.normal(size=(BATCHES, SAMPLES, 3)))
    ys = jnp.sin(xs[..., 0]) + xs[..., 1] / 2
    weights = [jnp.asarray(random.normal(0, 0.3, shape)) for shape in [(3, WIDTH), (WIDTH,)]]

    rank = hlolink.rank()
    own = train([first_stage, second_stage][rank], weights[rank], xs, ys)
    in_one_process = train(both_stages, weights, xs, ys)[rank]
    change = jnp.abs(in_one_process - weights[rank]).max()
    difference = hlolink.allreduce(jnp.abs(own - in_one_process).max() / change, "max")
    if rank == 0:
        print(f"error {difference:.1e} against one process")


if __name__ == "__main__":
    main()
