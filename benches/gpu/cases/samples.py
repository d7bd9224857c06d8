"""The project's examples, as they are: two as modules, and the others as scripts."""

import contextlib
import functools
import io
import re
import runpy
from dataclasses import dataclass
from pathlib import Path

import heat
import numpy as np
import spiking

from .case import Module, Modules, NotRun, World, Wrong
from .native import save_taichi_module

FOLDER = Path(heat.__file__).parent.parent
# The JAX programs test for the end only after every tenth step.
HEAT_ERROR = 10 * heat.TOLERANCE
LEFT_OUT = {
    "train": "its kernel is C for the CPU",
    "numba_operator": "its kernel is numba's, for the CPU",
    "sharded": "on GPUs its collectives are XLA's own",
}


@dataclass(frozen=True)
class Script:
    """An example whose rank 0 prints its error."""

    file: str
    most_error: float
    needs_ranks: int | None = None
    needs_taichi: bool = False

    def run(self, world: World) -> None:
        if self.needs_ranks not in (None, world.size):
            raise NotRun(f"it needs {self.needs_ranks} ranks")
        if self.needs_taichi:
            save_taichi_module()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_path(str(FOLDER / self.file), run_name="__main__")
        if world.rank == 0:
            error = re.search(r"(?:error|difference) (\S+)", printed.getvalue())
            if not (error and float(error[1]) <= self.most_error):
                line = printed.getvalue().strip()
                raise Wrong(f"it prints '{line}', but the error may be {self.most_error:g}")


solved_plate = functools.cache(lambda: heat.solve_with_numpy(heat.heaters()))
simulated_network = functools.cache(spiking.simulate_with_numpy)


def heat_module(world: World) -> Module:
    plate, steps = solved_plate()
    expected = [plate * (world.rank == 0), np.array(steps, "i4")]
    inputs = [world.share(heat.heaters())]
    return Module(heat.program(world.size), inputs, expected, tolerance=1e-9, runs=1)


def spiking_module(world: World) -> Module:
    counts, voltage = simulated_network()
    expected = [counts, voltage.astype("f4")]
    if world.rank != 0:
        expected = [np.zeros_like(array) for array in expected]
    inputs = spiking.share(world.rank, world.size)
    return Module(spiking.program(world.size), inputs, expected, runs=1)


MODULES: Modules = {"spiking": spiking_module, "heat": heat_module}
SCRIPTS = {
    "conjugate_gradient": Script("jax/conjugate_gradient.py", 1e-4),
    "data_parallel": Script("jax/data_parallel.py", 0.1),
    "pencil_fft": Script("jax/pencil_fft.py", 1e-4),
    "pipeline": Script("jax/pipeline.py", 1e-4, needs_ranks=2),
    "heat_in_jax": Script("heat/heat_in_jax.py", HEAT_ERROR),
    "heat_overlapped": Script("heat/heat_overlapped.py", HEAT_ERROR),
}
TAICHI = {"taichi_operator": Script("jax/taichi_operator.py", 1e-4, needs_taichi=True)}
