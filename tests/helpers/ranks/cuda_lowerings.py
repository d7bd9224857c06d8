"""Lowers JAX programs for CUDA, which needs no GPU, and writes each to a file in the working folder.

usage: cuda_lowerings.py slices
       mpirun -n 2 python cuda_lowerings.py others EXAMPLE...
"""

import functools
import random
import runpy
import sys
from pathlib import Path
from unittest import mock

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from hlolink import _barriers, _sealed
from jax import lax

SEEDS = range(16)
TWICE = "__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"
WHOLE = np.zeros((8, 64), "f4")


def write(name, function, arguments, donated=(), is_sealed=False):
    """A sealed function is what a call of an `hlolink.jit` compiles."""

    def sealed(baton, *arguments):
        return _sealed.call(lambda: function(*arguments), baton)

    if is_sealed:
        jitted = jax.jit(sealed, donate_argnums=[index + 1 for index in donated])
        traced = jitted.trace(np.zeros(1, "u1"), *arguments)
    else:
        traced = jax.jit(function, donate_argnums=donated).trace(*arguments)
    Path(f"{name}.mlir").write_text(traced.lower(lowering_platforms=("cuda",)).as_text())


def like(x, *_):
    return x


def steps():
    """Functions from a slice to its update: those that are pure, and those that are ordered."""
    source = hlolink.CudaSource(TWICE, "twice", 1, 128)
    hosted = hlolink.Symbol("libkernels.so", "k")
    pure = [
        hlolink.kernel(gpu=source, out=like),
        hlolink.kernel(gpu=hosted, out=like),
        lambda x: hlolink.kernel(gpu=hosted, out=like, aliases={0: 0})(x, x),
    ]
    ordered = [
        hlolink.kernel(gpu=source, out=like, side_effect=True),
        *[hlolink.allreduce, hlolink.reduce, hlolink.scan, hlolink.bcast, hlolink.allgather],
        *[hlolink.gather, hlolink.scatter, hlolink.reduce_scatter, hlolink.alltoall],
        lambda x: hlolink.sendrecv(x, 0, 0),
        lambda x: hlolink.sendrecv((x[:1], x), 0, 0)[1],
        lambda x: hlolink.send(x, 0) or hlolink.recv(x, 0),
        lambda x: hlolink.wait(hlolink.isend(x, 0)) or hlolink.wait(hlolink.irecv(x, 0), after=x),
        lambda x: hlolink.wait(hlolink.iallreduce(x)),
    ]
    return pure, ordered


def updating(steps):
    """A function that updates an array with each step, once and then in a loop, and its arguments."""

    def update(at, arrays):
        return [
            lax.dynamic_update_slice_in_dim(x, step(lax.dynamic_slice_in_dim(x, at, 2)), at, 0)
            for step, x in zip(steps, arrays, strict=True)
        ]

    def once_and_in_a_loop(once, looped):
        return update(0, once), lax.fori_loop(0, 5, update, looped)

    return once_and_in_a_loop, 2 * [[WHOLE] * len(steps)]


def write_slices():
    pure, ordered = steps()
    function, arguments = updating(pure + ordered)
    write("python-slices", function, arguments, (0, 1))
    write("python-slices-sealed", function, arguments, (0, 1), is_sealed=True)

    # As an hlolink that wrote no barriers exported it.
    function, arguments = updating([pure[0], hlolink.allreduce])
    checks = hlolink.export_checks()
    with mock.patch.object(_barriers, "isolate", lambda call: list(call.results)):
        exporter = jax.export.export(jax.jit(function), platforms=["cuda"], disabled_checks=checks)
        old = jax.export.deserialize(exporter(*arguments).serialize())
    assert "optimization_barrier" not in old.mlir_module()
    write("python-old-export", old.call, arguments, (0, 1))


def write_gradient():
    """The hook into `scan` takes other arguments in JAX 0.11, which only these tests install."""

    def loss(x):
        def step(carry, _):
            return jnp.sin(carry) * hlolink.allreduce(x), None

        plain, _ = lax.scan(lambda carry, _: (jnp.sin(carry) * jnp.cos(x), None), x, length=3)
        return lax.scan(step, plain, length=3)[0].sum()

    write("python-gradient", jax.grad(loss), [WHOLE])


def write_example(path):
    """Runs an example on the CPU, and writes each of its `hlolink.jit` functions at its first call."""
    jit, written = hlolink.jit, set()

    def writing_jit(function=None, **options):
        if function is None:
            return functools.partial(writing_jit, **options)
        jitted = jit(function, **options)
        name = f"{path.stem}-{function.__name__}-rank{hlolink.rank()}"

        def call(*arguments):
            if name not in written:
                written.add(name)
                donated = [options["donate_argnums"]] if options else []
                write(f"example-{name}", function, arguments, donated, is_sealed=True)
            return jitted(*arguments)

        return call

    with mock.patch.object(hlolink, "jit", writing_jit), mock.patch.object(sys, "path", [str(path.parent), *sys.path]):  # fmt: skip
        runpy.run_path(str(path), run_name="__main__")


def write_random_programs():
    import c_kernels
    from on_ranks import Ranks
    from random_programs import LENGTH, Program, function

    for kernel in vars(c_kernels).values():
        if isinstance(kernel, hlolink.kernels.Kernel):
            kernel.implementations["cuda"] = kernel.implementations["cpu"]
    for program in map(Program, SEEDS[hlolink.rank() :: hlolink.size()]):
        if not program.is_sharded and not program.refusals:
            f = function(program.root, Ranks(False, random.Random(program.seed)))
            write(f"random-jax-{program.seed}", f, 2 * [jnp.zeros(LENGTH)], (0,))


if __name__ == "__main__":
    if sys.argv[1] == "slices":
        write_slices()
        write_gradient()
    else:
        jax.config.update("jax_num_cpu_devices", 2)
        for example in sys.argv[2:]:
            write_example(Path(example))
        write_random_programs()
