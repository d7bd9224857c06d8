"""Runs the cases and the examples that use the Python package."""

import hlolink
import jax
import layout
from cases import package, samples
from cases.case import NotRun, World, compare

FUNCTIONS = {"package_kernels": package.KERNELS, "package_calls": package.CALLS}
SCRIPTS = {"example_scripts": samples.SCRIPTS, "taichi_scripts": samples.TAICHI}
LEFT_OUT = {"examples_left_out": samples.LEFT_OUT}
RUNS = 3


def prepare() -> None:
    if not hlolink.__file__.startswith(str(layout.HERE)):
        raise RuntimeError(f"Python has imported {hlolink.__file__}, and not the bundle's package")


def run(group: str, name: str, world: World) -> str:
    # An example may have turned it on.
    jax.config.update("jax_enable_x64", False)
    if group in LEFT_OUT:
        raise NotRun(LEFT_OUT[group][name])
    if group in SCRIPTS:
        SCRIPTS[group][name].run(world)
        return ""
    cases = [FUNCTIONS[group][name](world.later(run)) for run in range(RUNS)]
    function, donated = cases[0].function, cases[0].donated
    # The first run goes through hlolink's own `jit`, and the others through JAX's.
    plain = jax.jit(function, donate_argnums=donated)
    jitted = [hlolink.jit(function, donate_argnums=donated), plain, plain]
    # A rank with a wrong value must still make all its calls.
    results = [
        jax.device_get(one(*map(jax.numpy.array, case.inputs)))
        for one, case in zip(jitted, cases, strict=True)
    ]
    jax.effects_barrier()
    for case, result in zip(cases, results, strict=True):
        compare(jax.tree.leaves(result), case.expected)
    return ""
