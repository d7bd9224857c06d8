"""All ranks in one process, in plain JAX: each array has a row for each rank.

Loops, branches and batches are Python's, so of JAX's rules only the derivatives are trusted.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from .random_programs import LENGTH, compose, counts


class Simulation:
    def __init__(self, size):
        self.size, self.root = size, size - 1
        self.rank = np.arange(size)[:, None]
        self.weight = 1.0 / (self.rank + 1)

    def allreduce(self, v):
        return jnp.cos(v.sum(0)) * self.weight

    def in_groups(self, v):
        return jnp.where(self.rank == 0, v[0], v[1:].sum(0)) * self.weight

    def pytree(self, a, b):
        return a.sum(0) * jnp.cos(b.sum(0)) * self.weight / self.size

    def bcast(self, v):
        return jnp.cos(v[self.root]) * self.weight

    def allgather(self, v):
        return (v * self.weight).sum(0) * self.weight

    def reduce(self, v):
        return v.sum(0) * (self.rank == self.root)

    def scan(self, v):
        return np.tri(self.size) @ v

    def gather(self, v):
        return self.reduce(v * self.weight)

    def scatter(self, v):
        return v[self.root] * self.weight

    def reduce_scatter(self, v):
        return v.sum(0) * self.weight

    def alltoall(self, v):
        return (v * self.weight**2).sum(0) * self.weight

    def uneven_blocks(self, v):
        return v[self.root] * np.repeat(self.weight, counts(self.size)) * (self.rank == 0)

    def uneven_sums(self, v):
        return self.allreduce(v)

    def pencils(self, v):
        return self.scan(v)

    def moving_root(self, v):
        root = self.size // 2
        return v[root] * jnp.cos(v[root, 0]) * self.weight.sum() * (self.rank == root)

    def keys(self, v):
        return self.ring(v * (self.rank + 1))

    def ring(self, v):
        return jnp.concatenate([v[-1:], v[:-1]])

    def shift(self, v):
        return self.ring(v) * (self.rank > 0)

    def pipeline(self, v):
        sent = itertools.accumulate(v, lambda received, own: own + 0.5 * received)
        return self.ring(jnp.stack(list(sent)))

    def relay(self, v):
        return self.pipeline(jax.lax.stop_gradient(v))

    def requests(self, v):
        return self.ring(v) * jnp.cos(v)

    def sum_in_flight(self, v):
        return v.mean(0) * self.ring(v)

    def from_anyone(self, v):
        return self.ring(v)

    def maximum(self, v):
        return v.max(0) * self.weight

    def running_minimum(self, v):
        return jnp.stack([v[: rank + 1].min(0) for rank in range(self.size)])

    def multiplied(self, v):
        return (v * (np.arange(LENGTH) != 2 * self.rank)).prod(0) * (self.rank == self.root)

    def composed(self, v):
        return self.running_composition(v)[-1] * self.weight

    def running_composition(self, v):
        maps = itertools.accumulate(zip(jnp.cos(v), v, strict=True), compose)
        return jnp.stack([shift for _, shift in maps])

    def barrier(self, v):
        return v

    def kernel(self, _, a, b):
        return a * b

    def total(self, v):
        return jax.lax.stop_gradient(v).sum()

    def constant_off_rank_0(self, v):
        return jnp.where(self.rank == 0, v, jax.lax.stop_gradient(v))

    def vmap(self, f, axes, *batches):
        def member(batch, axis, index):
            return batch if axis is None else jax.lax.index_in_dim(batch, index, axis + 1, False)

        return [f(*map(member, batches, axes, [index, index])) for index in range(2)]

    def scan_loop(self, step, carry, factors):
        steps = []
        for factor in factors:
            carry, y = step(carry, factor)
            steps.append(y)
        return carry, steps

    def fori_loop(self, start, stop, body, state):
        for index in range(start, int(stop)):
            state = body(index, state)
        return state

    def while_loop(self, goes_on, body, state):
        while goes_on(state):
            state = body(state)
        return state

    def cond(self, predicate, f, other, x, c):
        return f(x, c) if predicate else other(x, c)

    def local_cond(self, predicate, f, x, c):
        factor = jnp.where(predicate, 1.0, 0.5)
        return f(factor * x, c) / factor

    def shard_map(self, f, _):
        half = lambda c: c[:, : c.shape[1] // 2]  # noqa: E731
        return lambda x, c: f(x, jnp.concatenate([half(c), half(c)], 1))

    def unchanged(self, f, *_):
        return f

    jit = checkpoint = custom_vjp = custom_jvp = unchanged
    linearize = staticmethod(jax.jvp)
