"""The Python package's ops and kernels, under JAX's transformations and beside slices."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .case import Functions, Traced, World, extreme

BODY = """kernel.func @add_twice(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.map ins(%x : memref<?xf32>) outs(%y : memref<?xf32>) (%v: f32, %old: f32) {
    %twice = arith.addf %v, %v : f32
    %sum = arith.addf %twice, %old : f32
    linalg.yield %sum : f32
  }
  kernel.return
}"""
SOURCE = """extern "C" __global__ void twice(const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = 2 * x[i];
}"""
# A row is a multiple of 256 bytes, so XLA may fuse its slice with a call.
COLUMNS = 1024
LIBRARY = Path(__file__).parent.parent / "lib/libduplicate.so"


def like(x: Any) -> Any:
    return x


body = hlolink.kernel(gpu=hlolink.Body(BODY), out=like)
in_place = hlolink.kernel(gpu=hlolink.Body(BODY), out=like, aliases={0: 0})
source = hlolink.kernel(gpu=hlolink.CudaSource(SOURCE, "twice", COLUMNS // 256, 256), out=like)
symbol = hlolink.kernel(gpu=hlolink.Symbol(LIBRARY, "duplicate"), out=like)


def table(x: Any) -> Any:
    return x[:, :COLUMNS]


def pass_on(world: World, x: Any) -> Any:
    return hlolink.sendrecv(x, int(world.after), int(world.before))


def applied(kernel: hlolink.Kernel, factor: int, world: World) -> Traced:
    row = table(world.x)[0]
    return Traced(lambda x: kernel(x + 1) - 1, [row], [factor * (row + 1) - 1])


def in_a_scan(world: World) -> Traced:
    """Each call must wait for XLA's work before it, and the work after it for the call."""

    def function(x: Array) -> Array:
        return lax.scan(lambda x, _: (body(x + 1) - x, None), x, length=40, unroll=10)[0]

    return Traced(function, [table(world.x)[0]], [table(world.x)[0] + 80])


def on_a_slice(call: Callable[[Any], Any], world: World, outcome: Any) -> Traced:
    return Traced(lambda x: call(x[3]), [table(world.x)], [table(outcome)[3]])


def into_a_donated_slice(call: Callable[[Any], Any], world: World, outcome: Any) -> Traced:
    expected = table(world.x).copy()
    expected[3] = table(outcome)[3]
    return Traced(lambda x: x.at[3].set(call(x[3])), [table(world.x)], [expected], donated=(0,))


def row_by_row(call: Callable[[Any], Any], world: World, outcome: Any) -> Traced:
    def function(x: Array) -> Any:
        return lax.fori_loop(0, len(x), lambda row, x: x.at[row].set(call(x[row])), x)

    return Traced(function, [table(world.x)], [table(outcome)], donated=(0,))


def collectives(world: World) -> Traced:
    def function(x: Array) -> list[Array]:
        return [
            hlolink.allreduce(x),
            hlolink.reduce(x, root=world.root),
            hlolink.scan(x),
            hlolink.bcast(x, world.root),
            hlolink.allgather(x, 1),
            hlolink.gather(x, world.root),
            hlolink.scatter(x, world.root),
            hlolink.reduce_scatter(x),
            hlolink.alltoall(x, 1, 0),
        ]

    xs, total = [table(x) for x in world.xs], table(world.total)
    expected = [
        total,
        world.on_root(total),
        np.sum(xs[: world.rank + 1], 0),
        xs[world.root],
        np.hstack(xs),
        world.on_root(np.vstack(xs)),
        world.share(xs[world.root]),
        world.share(total),
        np.vstack([world.share(x, 1) for x in xs]),
    ]
    return Traced(function, [xs[world.rank]], expected)


def extremes(world: World) -> Traced:
    def function(x: Array) -> list[Array]:
        return [hlolink.allreduce(x, "min"), hlolink.allreduce(x, "max")]

    xs = [table(x) for x in world.awkward]
    return Traced(function, [xs[world.rank]], [extreme("min", xs), extreme("max", xs)])


def batch(world: World) -> Traced:
    expected = [world.received, world.received[0, :9]]
    return Traced(lambda *xs: pass_on(world, xs), [world.x, world.x[0, :9]], expected)


def requests(world: World) -> Traced:
    def function(x: Array) -> list[Array]:
        received = hlolink.irecv(x, int(world.before))
        sent, total = hlolink.isend(x, int(world.after)), hlolink.iallreduce(x)
        squares = hlolink.once_started(sent, x) ** 2
        results = [hlolink.wait(received, after=squares), hlolink.wait(total), squares]
        hlolink.wait(sent)
        return results

    return Traced(function, [world.x], [world.received, world.total, world.x**2])


def gradient(world: World) -> Traced:
    """The gradient of a message travels the other way."""
    function = jax.grad(lambda x, weights: jnp.sum(pass_on(world, x) * weights))
    x = table(world.x)
    return Traced(function, [x, x], [table(world.xs[int(world.after)])])


def mapped(call: Callable[[Any], Any], world: World, outcome: Any) -> Traced:
    # A recorded kernel call is known by its line, which must therefore be one of this file's.
    return Traced(jax.vmap(lambda row: call(row)), [table(world.x)], [table(outcome)])


KERNELS: Functions = {
    "body": functools.partial(applied, body, 2),
    "body_aliased": functools.partial(applied, in_place, 3),
    "source": functools.partial(applied, source, 2),
    "symbol": functools.partial(applied, symbol, 1),
    "body_in_a_scan": in_a_scan,
    "body_mapped": lambda w: mapped(body, w, 2 * w.x),
    "body_on_a_slice": lambda w: on_a_slice(body, w, 2 * w.x),
    "body_into_a_slice": lambda w: into_a_donated_slice(body, w, 2 * w.x),
    "body_row_by_row": lambda w: row_by_row(body, w, 2 * w.x),
    "symbol_into_a_slice": lambda w: into_a_donated_slice(symbol, w, w.x),
}
CALLS: Functions = {
    "collectives": collectives,
    "min_max_nan": extremes,
    "sendrecv_batch": batch,
    "requests": requests,
    "gradient": gradient,
    "allreduce_mapped": lambda w: mapped(hlolink.allreduce, w, w.total),
    "allreduce_on_a_slice": lambda w: on_a_slice(hlolink.allreduce, w, w.total),
    "allreduce_into_a_slice": lambda w: into_a_donated_slice(hlolink.allreduce, w, w.total),
    "sendrecv_on_a_slice": lambda w: on_a_slice(functools.partial(pass_on, w), w, w.received),
    "sendrecv_row_by_row": lambda w: row_by_row(functools.partial(pass_on, w), w, w.received),
}
