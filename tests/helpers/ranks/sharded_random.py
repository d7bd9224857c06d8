"""Random `jnp` programs on random meshes and shardings. Its arguments are a range of seeds."""

import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
import sharded
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

# Every value is a matrix of this many rows and columns, which 2, 3 and 4 divide.
SIDE = 24
SHAPES = {1: [(1,)], 2: [(2,), (1, 2)], 3: [(3,), (3, 1)], 4: [(4,), (2, 2), (2, 2), (2, 1, 2)]}


def busy(a):
    """Enough work for XLA to run independent parts on several threads."""
    wide = jnp.tile(a, (1, 16))
    return jnp.tanh(wide @ wide.T / SIDE**2)


LOCAL = [
    busy,
    jnp.transpose,
    jnp.flipud,
    lambda a: a - a.mean(0),
    lambda a: a / (1 + jnp.abs(a).max(1, keepdims=True)),
    lambda a: a + a.min() + jnp.prod(1 + a / 100),
    lambda a: jnp.cumsum(a, 0) / SIDE,
    lambda a: jnp.sort(a, 1),
    lambda a: jnp.roll(a, 5, 0),
    lambda a: a + jnp.argmax(a, 0) / SIDE,
    lambda a: jnp.where((a > 0.9).any(0) & (a < 3).all(1), a, -a),
    lambda a: jnp.concatenate([a[7:], 2 * a[:7]]),
    lambda a: jnp.pad(a[1:-4, 2:], ((3, 2), (0, 2))),
    lambda a: a.reshape(4, 6, SIDE).transpose(2, 0, 1).reshape(SIDE, SIDE),
    lambda a: a[np.arange(SIDE) * 5 % SIDE],
    lambda a: a.at[np.arange(SIDE) // 2].add(a),
    lambda a: jax.nn.softmax(a, 0),
    lambda a: a + jnp.exp(1j * a).sum(0).imag / SIDE,
    lambda a: a + (a > 0).astype(jnp.int8).sum(0, dtype=jnp.int8) / SIDE,
    lambda a: jax.scipy.signal.convolve2d(a, jnp.ones((3, 3)) / 9, "same"),
]
BINARY = [
    jnp.add,
    jnp.multiply,
    jnp.maximum,
    lambda a, b: a @ b / SIDE,
    lambda a, b: a.T @ b / SIDE,
]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        count = sharded.COUNT if self.random.random() < 0.75 else sharded.COUNT - 1
        order = self.random.sample(range(sharded.COUNT), count)
        self.mesh = sharded.mesh_of(order, self.random.choice(SHAPES[count]))

    def axes(self):
        names = self.mesh.axis_names
        return tuple(self.random.sample(names, self.random.randint(1, len(names))))

    def spec(self):
        axes = self.axes() if self.random.random() < 0.9 else ()
        cut = self.random.randint(0, len(axes))
        return P(axes[:cut] or None, axes[cut:] or None)

    def function(self, depth, is_differentiated=False):
        """A function from a matrix to a matrix."""
        kinds = ["local", "local", "reshard", "manual"]
        if depth > 0:
            kinds += ["chain", "chain", "fork", "fork", "fork", "scan", "cond"]
            kinds += [] if is_differentiated else ["loop", "grad"]
        kind = self.random.choice(kinds)
        if kind == "local":
            return self.random.choice(LOCAL)
        if kind == "reshard":
            sharding = NamedSharding(self.mesh, self.spec())
            return lambda a: lax.with_sharding_constraint(jnp.sin(a), sharding)
        if kind == "manual":
            return self.manual()
        f, g = (self.function(depth - 1, is_differentiated or kind == "grad") for _ in range(2))
        join = self.random.choice(BINARY)
        return {
            "chain": lambda a: g(f(a)),
            "fork": lambda a: jnp.sin(join(f(a), g(busy(a)))),
            "scan": lambda a: g(lax.scan(lambda last, _: (jnp.sin(f(last)), None), a, length=3)[0]),
            # XLA refuses branches that end in different sharding constraints.
            "cond": lambda a: lax.cond(a.sum() > 0.123, lambda b: -f(b), lambda b: -g(b), a),
            "loop": lambda a: g(a) + until_small(f, a),
            "grad": lambda a: jnp.tanh(jax.grad(lambda b: jnp.sin(g(f(b))).sum())(a)),
        }[kind]

    def wide(self):
        """XLA changes the order of collectives only when many of them are ready at once."""
        branches = [(self.manual(), self.random.randint(1, 3)) for _ in range(12)]

        def function(a):
            results = []
            for number, (communicate, rounds) in enumerate(branches):
                value = a + number
                for _ in range(rounds):
                    value = jnp.sin(value @ value.T / SIDE)
                results.append(communicate(value))
            return sum(results)

        return function

    def manual(self):
        axes, spec = self.axes(), P(self.mesh.axis_names)
        size = int(np.prod([self.mesh.shape[name] for name in axes]))
        pairs = list(enumerate(self.random.sample(range(size), size)))[self.random.randint(0, 1) :]

        def there_and_back(a):
            moved = lax.all_to_all(a, axes, 1, 0, tiled=True)
            return lax.all_to_all(jnp.cumsum(moved, 0) / SIDE, axes, 0, 1, tiled=True)

        body = self.random.choice([
            lambda a: lax.psum(a * lax.axis_index(axes), axes) / size,
            # The newest JAX takes these axes only in the mesh's order.
            lambda a: a + lax.ppermute(a, tuple(sorted(axes)), pairs),
            lambda a: lax.all_gather(a, axes, axis=1, tiled=True)[:, ::size],
            lambda a: jnp.tile(lax.psum_scatter(a, axes, scatter_dimension=1, tiled=True), size),
            there_and_back,
        ])  # fmt: skip
        return jax.shard_map(body, mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False)


def until_small(f, a):
    """The loop's condition has a collective, which its body may lack."""

    def step(state):
        scale, last = state
        return scale / 3, jnp.sin(f(last))

    return lax.while_loop(lambda state: state[0] * jnp.abs(state[1]).sum() > 20, step, (1.0, a))[1]


def run(seed):
    generator = Generator(seed)
    functions = [*(generator.function(depth) for depth in (3, 2, 1)), generator.wide()]
    inputs = np.random.default_rng(seed).normal(size=(2, SIDE, SIDE))
    in_specs = [generator.spec() for _ in inputs]
    shardings = [NamedSharding(generator.mesh, generator.spec()) for _ in functions]
    if not generator.mesh.local_devices:
        return

    def program(a, b):
        return [f(x) for f, x in zip(functions, [a, b, a + b, a - b], strict=True)]

    donated = generator.random.choice([(), (0,), (0, 1)])
    compiled = jax.jit(program, out_shardings=shardings, donate_argnums=donated)
    # Calls that are not ordered change their order only now and then.
    for turn in range(40):
        arrays = [
            sharded.place(x, generator.mesh, s) for x, s in zip(inputs, in_specs, strict=True)
        ]
        sharded.record(f"seed {seed}, turn {turn}", compiled(*arrays))


for seed in range(*map(int, sys.argv[2:])):
    run(seed)
sharded.save()
