"""Exports the named sharded programs into the working folder, with what JAX takes and gives.

For each it writes NAME.bin, NAME.mlir, NAME.in.npz and NAME.expected.npz, and each rank's shards as
NAME.in{rank}.npz and NAME.expected{rank}.npz. Arrays are in order.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
DEVICES = np.array(jax.devices())
LINE, TRIO = Mesh(DEVICES[:2], ("x",)), Mesh(DEVICES[:3], ("x",))
SQUARE = Mesh(DEVICES.reshape(2, 2), ("x", "y"))
TURNED = Mesh(DEVICES[[3, 1, 0, 2]].reshape(2, 2), ("x", "y"))
EXPLICIT = Mesh(DEVICES.reshape(2, 2), ("x", "y"), axis_types=(AxisType.Explicit,) * 2)
WHOLE, ROWS, COLUMNS, BOTH = P(), P("x"), P(None, "x"), P("x", "y")


def manual(program, mesh, specs, out, **options):
    return jax.shard_map(program, mesh=mesh, in_specs=specs, out_specs=out, **options)


def constrain(x, mesh, spec):
    return lax.with_sharding_constraint(x, NamedSharding(mesh, spec))


def shift(x):
    return manual(lambda x: lax.ppermute(x, "x", [(0, 1), (1, 0)]), LINE, ROWS, ROWS)(x)


def total(x):
    return manual(lambda x: lax.psum(x, "x"), LINE, ROWS, WHOLE)(x)


def training(w, x):
    def loss(w):
        return jnp.mean(jnp.tanh(x @ w / 9) ** 2)

    value, gradient = jax.value_and_grad(loss)(w)
    return value, w - gradient, x @ w


def mixed(w, x):
    """Ops around shard_maps, several of them, one in a loop and one under `grad`."""
    looped = lax.fori_loop(0, 3, lambda i, x: shift(x) + i * x.sum(0), x)
    gradient = jax.grad(lambda w: jnp.sin(total(x @ w / 9)).sum())(w)
    return looped.T, gradient, total(x) + 1


def partly_manual(x):
    def body(x):
        return lax.psum(x @ x.T, "x") + x.sum(1)

    return manual(body, SQUARE, ROWS, ROWS, axis_names={"x"})(x) * 2


def one_shard_map(x, y):
    def body(x, y):
        return lax.psum(x, "y"), y * lax.axis_index("x"), lax.pmax(x, ("x", "y")), x > 0

    crossed = P(("y", "x"))
    return manual(body, SQUARE, (P("y", "x"), crossed), (P(None, "x"), crossed, WHOLE, P("y", "x")))(x, y)  # fmt: skip


def on_another_mesh(x):
    """Its mesh has the names of the argument's mesh, for other axes."""
    other = Mesh(SQUARE.devices, ("y", "x"))
    return constrain(
        manual(lambda x: x + 100 * lax.axis_index("x"), other, ROWS, ROWS)(x), SQUARE, ROWS
    )


def many_ops(x, y):
    """Ops for which the partitioner has rules of its own."""
    rows = jnp.abs(y[:, 0]).astype(int)
    image = lax.conv_general_dilated(x[None, None], y[None, None, :3, :3], (1, 1), "SAME")
    square = x @ x.T + 99 * jnp.eye(12)
    return [
        *(x.cumsum(0), x.sort(0), x.argmax(), x.max(0), (x > 0).any(0), (x > -9).all()),
        *(x[rows], x.at[rows].add(y), x[1:8], jnp.roll(x, 5, 0), x[::-1], jnp.pad(x, 1)),
        *(image, jnp.fft.fft(x, axis=0), jnp.linalg.solve(square, y), *lax.top_k(x + y / 99, 2)),
        *(x.reshape(8, 18), jnp.concatenate([x, y]), lax.erf(x), jnp.arcsinh(x), jnp.sinh(x)),
        x + jax.random.normal(jax.random.key(0), x.shape),
        x.astype(jnp.bfloat16).sum(0).astype("f4"),
        lax.cond(x.sum() > 0, lambda: x @ y, lambda: y @ x),
        lax.while_loop(lambda x: jnp.abs(x).sum() > 9, lambda x: x / 2, x),
        lax.scan(lambda carry, row: (carry / 2 + row, carry), y[0], x)[1],
        x[:0],
    ]


def uneven(x):
    odd = constrain(x[:7, :5], TRIO, ROWS)
    return odd * 2, odd.sum(0), constrain(odd @ odd.T, TRIO, COLUMNS).max(1)


def explicit(w, x):
    return jnp.dot(x, w, out_sharding=NamedSharding(EXPLICIT, P("y"))), x.sum(0)


# Each program, its mesh, and its arguments' specs. None is an argument with no sharding.
PROGRAMS = {
    "training": (training, LINE, [None, ROWS]),
    "mixed": (mixed, LINE, [WHOLE, ROWS]),
    "partly_manual": (partly_manual, SQUARE, [BOTH]),
    "one_shard_map": (one_shard_map, SQUARE, [P("y", "x"), P(("y", "x"))]),
    "resharded": (lambda x: shift(x), LINE, [COLUMNS]),
    "on_another_mesh": (on_another_mesh, SQUARE, [ROWS]),
    "many_ops": (many_ops, SQUARE, [BOTH, P("y")]),
    "many_ops_on_three": (many_ops, TRIO, [ROWS, COLUMNS]),
    "turned": (training, TURNED, [P("y", "x"), P(("y", "x"))]),
    "uneven": (uneven, TRIO, [ROWS]),
    "explicit": (explicit, EXPLICIT, [P("y"), BOTH]),
}


def shard(array, device):
    if isinstance(array, np.ndarray):
        return array
    return next(one.data for one in array.addressable_shards if one.device == device)


def save(name):
    program, mesh, specs = PROGRAMS[name]
    random = np.random.default_rng(0)
    arrays = [random.integers(-9, 9, (12, 12)).astype("f4") for _ in specs]
    placed = [
        array if spec is None else jax.device_put(array, NamedSharding(mesh, spec))
        for array, spec in zip(arrays, specs, strict=True)
    ]
    exported = jax.export.export(jax.jit(program))(*placed)
    Path(f"{name}.bin").write_bytes(exported.serialize())
    Path(f"{name}.mlir").write_text(exported.mlir_module())
    for side, values in [("in", placed), ("expected", jax.tree.leaves(jax.jit(program)(*placed)))]:
        np.savez(f"{name}.{side}.npz", *values)
        for rank, device in enumerate(mesh.devices.flat):
            np.savez(f"{name}.{side}{rank}.npz", *(shard(value, device) for value in values))


for name in sys.argv[1:]:
    save(name)
