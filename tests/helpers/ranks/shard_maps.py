"""Exports `shard_map` programs into the working folder, with the shards that JAX takes and gives."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 4)
DEVICES = np.array(jax.devices())
LINE, SQUARE = Mesh(DEVICES[:2], ("x",)), Mesh(DEVICES.reshape(2, 2), ("x", "y"))
X = np.random.default_rng(0).integers(-9, 9, (8, 8)).astype("f4")


def save(name, program, mesh, specs):
    placed = [jax.device_put(X + i, NamedSharding(mesh, spec)) for i, spec in enumerate(specs)]
    Path(f"{name}.mlir").write_text(jax.export.export(jax.jit(program))(*placed).mlir_module())
    saved = np.empty((2, mesh.size), object)
    for side, arrays in enumerate([placed, jax.tree.leaves(jax.jit(program)(*placed))]):
        for rank, device in enumerate(mesh.devices.flat):
            shards = (shard for array in arrays for shard in array.addressable_shards)
            saved[side, rank] = [np.asarray(one.data) for one in shards if one.device == device]
    np.save(f"{name}.npy", saved)


def every_collective(axes):
    def program(x):
        results = [op(x, axes) for op in (lax.psum, lax.pmax, lax.pmin, lax.pmean)]
        results += [lax.all_gather(x, axes, axis=1, tiled=True), lax.all_gather(x, axes)[-1]]
        results += [lax.psum_scatter(x, axes, scatter_dimension=1, tiled=True)]
        results += [lax.all_to_all(x, axes, 1, 0, tiled=True)]
        # Newer JAX wants these in the mesh's order.
        results += [lax.ppermute(x, tuple(sorted(axes)), [(1, 0)])]
        results += [x * lax.axis_index(axes), *lax.psum((x * 1j, x.astype(int)), axes)]
        return [*results, lax.fori_loop(0, 3, lambda _, x: x + lax.psum(x, axes), x)]

    return program


def manual(program, mesh, specs, out, **options):
    return jax.shard_map(program, mesh=mesh, in_specs=specs, out_specs=out, check_vma=False, **options)  # fmt: skip


def training(w, x):
    def loss(w):
        return lax.pmean(jnp.tanh(x @ w / 99 + np.arange(8, dtype="f4")).sum(), "x")

    return w - lax.pmean(jax.grad(loss)(w), "x")


ROWS, BOTH = P("x"), P("x", "y")
save("line", manual(every_collective("x"), LINE, ROWS, ROWS), LINE, [ROWS])
on_all = [every_collective(axes) for axes in ["x", "y", ("x", "y"), ("y", "x")]]
save("square", manual(lambda x: [f(x) for f in on_all], SQUARE, BOTH, BOTH), SQUARE, [BOTH])
save("training", manual(training, LINE, (P(), ROWS), P()), LINE, [P(), ROWS])
total = manual(lambda x: lax.psum(x, "x"), LINE, ROWS, P())
save("nested", lambda x: jax.jit(total)(x), LINE, [ROWS])
solve = manual(lambda x: lax.psum(jnp.linalg.solve(x[:, :4] + 50 * jnp.eye(4), x), "x"), LINE, ROWS, P())  # fmt: skip
save("lapack", solve, LINE, [ROWS])
double = manual(lambda x: 2 * x, LINE, ROWS, ROWS)
save("constrained", lambda x: lax.with_sharding_constraint(double(x), NamedSharding(LINE, ROWS)), LINE, [ROWS])  # fmt: skip
save("columns_in", double, LINE, [P(None, "x")])
save("columns_out", jax.jit(double, out_shardings=NamedSharding(LINE, P(None, "x"))), LINE, [ROWS])
save("automatic", lambda x: x.sum(0), LINE, [ROWS])
save("outside", lambda x: total(x) + 1, LINE, [ROWS])
partial = manual(lambda x: lax.psum(x, "x"), SQUARE, ROWS, P(), axis_names={"x"})
save("partial", partial, SQUARE, [BOTH])
