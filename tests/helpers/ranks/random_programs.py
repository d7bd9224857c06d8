"""Random compositions of JAX's transformations, as data, and what each means.

A node is a tuple of a kind, its options and its children. It stands for a function `f(x, c)` of two
vectors, whose result is like `x`. `function` builds that from the parts that a `world` supplies:
on_ranks.py has hlolink's, and simulation.py has plain JAX's.
"""

import random
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

# Two devices divide it.
LENGTH = 6
LINEAR = [
    *["allreduce", "in_groups", "bcast", "allgather", "reduce", "scan", "gather", "scatter"],
    *["reduce_scatter", "alltoall", "ring", "shift"],
    *["uneven_blocks", "uneven_sums", "pencils", "moving_root", "pipeline", "requests"],
]
OTHERS = [
    *["pytree", "relay", "barrier", "product_with_effect", "keys", "sum_in_flight"],
    *["maximum", "running_minimum", "multiplied", "composed", "running_composition"],
]
KERNELS = ["product", "batched_product"]
WRAPPERS = ["jit", "checkpoint", "scan", "while_loop", "cond", "custom_vjp", "custom_jvp"]
# These are at the root of most faults, so they come twice.
TRANSFORMATIONS = WRAPPERS + 2 * ["vmap", "jvp", "grad"]


@dataclass(frozen=True)
class Place:
    """What surrounds a node."""

    is_mapped: bool = False
    # The kinds of derivative, from the outermost in.
    derivatives: tuple = ()
    in_shard_map: bool = False


@dataclass
class Program:
    seed: int
    # Parts of the messages that may refuse it. Most programs have none, and must run.
    refusals: set = field(default_factory=set)

    def __post_init__(self):
        self.random = random.Random(self.seed)
        # JAX refuses ordered effects on two devices, so such a program has only pure kernels.
        self.is_sharded = self.chance(0.15)
        # With "mixed", only rank 0 is without the outermost `jit`.
        self.route = self.random.choices(["jit", "eager", "mixed"], [18, 1, 1])[0]
        # Without `jit`, a rank could wait for one that has been refused.
        self.is_daring = self.route == "jit" and self.chance(0.15)
        self.is_one_sided = not self.is_daring and not self.is_sharded and self.chance(0.03)
        self.spare_leaves = self.random.choice([0, 1, 1, 2])
        depth = self.random.choice([2, 3, 3, 4])
        levels_above_shard_map = self.random.randrange(depth) if self.is_sharded else None
        self.root = self.node(Place(), depth, levels_above_shard_map)

    def inputs(self, ranks):
        """Every rank's `x`, and every rank's `c`."""
        return np.random.default_rng(self.seed).uniform(-1, 1, (2, ranks, LENGTH))

    def chance(self, probability):
        return self.random.random() < probability

    def dares(self, refusal):
        if self.is_daring:
            self.refusals.add(refusal)
        return self.is_daring

    def node(self, place, depth, until_shard_map=None):
        if until_shard_map == 0:
            inner = self.node(replace(place, in_shard_map=True), depth - 1)
            return "shard_map", {"check_vma": self.chance(0.75)}, inner
        if depth == 0:
            return self.leaf(place)
        if self.spare_leaves and self.chance(0.4):
            self.spare_leaves -= 1
            parts = [self.node(place, depth, until_shard_map), self.leaf(place)]
            return "chain", {}, *self.random.sample(parts, 2)
        kind = self.random.choice(TRANSFORMATIONS)
        if kind == "while_loop" and "grad" in place.derivatives:
            kind = kind if self.dares("Reverse-mode differentiation does not work") else "scan"
        if kind == "custom_vjp" and place.derivatives[-1:] == ("jvp",):
            kind = kind if self.dares("forward-mode autodiff (jvp) to a custom_vjp") else "jit"
            # What JAX says instead, if that `jvp` is itself differentiated.
            self.dares("Differentiation rule for 'custom_lin' not implemented")
        if kind == "vmap":
            place = replace(place, is_mapped=True)
        if kind in ("jvp", "grad") or (kind == "custom_vjp" and place.derivatives):
            derivative = "jvp" if kind == "jvp" else "grad"
            place = replace(place, derivatives=(*place.derivatives, derivative))
        options = self.options(kind, place)
        children = [self.node(place, depth - 1, until_shard_map and until_shard_map - 1)]
        if kind == "cond" and not options["is_local"] and self.chance(0.6):
            children.append(self.leaf(place))
        return kind, options, *children

    def options(self, kind, place):
        choice = self.random.choice
        match kind:
            case "vmap":
                return {"axes": choice([(0, 0), (0, None), (1, 0), (1, None), (None, 0)])}
            case "jvp":
                return {"by": choice(["x", "c", "xc"]), "linearizes": self.chance(0.2)}
            case "grad":
                # The simulation has no devices, over which the gradient by `c` would be summed.
                by = "x" if place.in_shard_map else choice(["x", "c", "xc"])
                return {"by": by, "pulls_back": self.chance(0.3)}
            case "checkpoint":
                return {"saves": self.chance(0.2)}
            case "while_loop":
                return {"is_counted": self.chance(0.3)}
            case "cond":
                return {"is_local": not self.is_sharded and self.chance(0.25)}
        return {}

    def leaf(self, place):
        kind = self.random.choice(KERNELS if self.is_sharded else 2 * KERNELS + LINEAR + OTHERS)
        options = {"of": self.random.choice(["x", "x", "c", "xc"])}
        if self.is_daring and place.derivatives and self.chance(0.2):
            if self.is_sharded or self.chance(0.5):
                kind = "product_without_rules"
                self.dares("has no jvp rule")
            else:
                kind = "from_anyone"
                self.dares("has no derivative when it receives from any source")
        if self.is_one_sided and place.derivatives and kind in LINEAR:
            options["is_one_sided"] = True
            self.refusals.add("only some ranks differentiate")
        return "leaf", options | {"kind": kind}


def counts(ranks):
    """They add up to `LENGTH`. From three ranks on, one is zero."""
    ends = [*np.minimum([2, 2, 3, 5, 6, 6][: ranks - 1], LENGTH), LENGTH]
    return np.diff(ends, prepend=0).tolist()


def compose(first, second):
    """An associative function that is not commutative: each pair maps y to `a * y + b`."""
    return first[0] * second[0], second[0] * first[1] + second[1]


def function(node, world):
    kind, options, *children = node
    return MEANINGS[kind](world, *(function(child, world) for child in children), **options)


def leaf(world, kind, of, is_one_sided=False):
    def f(x, c):
        operand = x * c if of == "xc" else {"x": x, "c": c}[of]
        if is_one_sided:
            operand = world.constant_off_rank_0(operand)
        if "product" in kind:
            result = world.kernel(kind, operand, c)
        elif kind == "pytree":
            result = world.pytree(operand, c)
        else:
            result = getattr(world, kind)(operand)
        return jnp.sin(result) + 0.5 * x

    return f


def chain(world, first, second):
    return lambda x, c: second(first(x, c), c)


def vmap(world, f, axes):
    def mapped(x, c):
        batches = [
            v if axis is None else jnp.stack([v, 0.4 - v], axis - 2)
            for v, axis in zip([x, c], axes, strict=True)
        ]
        first, second = world.vmap(f, axes, *batches)
        return first - 0.5 * second

    return mapped


def partly(f, by, x, c):
    """`f` as a function of only some arguments, and their values."""
    given = {"x": x, "c": c}
    return lambda *some: f(*(given | dict(zip(by, some, strict=True))).values()), [given[k] for k in by]  # fmt: skip


def jvp(world, f, by, linearizes):
    def forward(x, c):
        g, primals = partly(f, by, x, c)
        tangents = [jnp.cos(primal) for primal in primals]
        value, tangent = (world.linearize if linearizes else jax.jvp)(g, primals, tangents)
        return value + 0.3 * tangent

    return forward


def grad(world, f, by, pulls_back):
    def reverse(x, c):
        g, primals = partly(f, by, x, c)
        if pulls_back:
            value, pull_back = jax.vjp(g, *primals)
            return value + 0.3 * sum(pull_back(jnp.cos(value)))
        gradients = jax.grad(lambda some: jnp.sin(g(*some)).sum())(primals)
        return x + 0.3 * sum(gradients)

    return reverse


def scan(world, f):
    def scanned(x, c):
        def step(carry, factor):
            return f(carry, c), carry * factor

        last, steps = world.scan_loop(step, x, np.array([0.3, -0.2]))
        return last + steps[0] + steps[1]

    return scanned


def coin(total):
    """Hardly predictable from the data, so that it differs between the members of a batch."""
    return jnp.sin(9 * total) > -0.3


def while_loop(world, f, is_counted):
    def loop(x, c):
        if is_counted:
            trips = 1 + coin(world.total(x)).astype(int)
            return world.fori_loop(0, trips, lambda _, y: f(y, c), x)
        count, last = world.while_loop(
            lambda state: (state[0] < 2) & coin(world.total(state[1])),
            lambda state: (state[0] + 1, f(state[1], c)),
            (0, x),
        )
        return last + 0.1 * count

    return loop


def cond(world, f, other=lambda x, c: x * c, *, is_local):
    if is_local:
        # The ranks take different branches, which make the same calls.
        return lambda x, c: world.local_cond(x[..., :1] > 0, f, x, c)
    return lambda x, c: world.cond(coin(world.total(x)), f, other, x, c)


MEANINGS = {
    **{one.__name__: one for one in [leaf, chain, vmap, jvp, grad, scan, while_loop, cond]},
    # These change how a function is run, and not what it gives.
    "jit": lambda world, f: world.jit(f),
    "checkpoint": lambda world, f, saves: world.checkpoint(f, saves),
    "custom_vjp": lambda world, f: world.custom_vjp(f),
    "custom_jvp": lambda world, f: world.custom_jvp(f),
    "shard_map": lambda world, f, check_vma: world.shard_map(f, check_vma),
}
