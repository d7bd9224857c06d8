"""Steps Veros's ACC model, and saves each rank's times and fields in a folder.

usage: veros_steps.py mpi4jax|hlolink FOLDER
"""

import sys
import time
from pathlib import Path

import jax
import numpy as np
from mpi4py import MPI
from veros import runtime_settings

# The first steps compile.
WARM_UP, STEPS = 12, 100
FIELDS = ["u", "v", "temp", "salt", "psi"]
WORLD = MPI.COMM_WORLD

library, folder = sys.argv[1], Path(sys.argv[2])
if library == "hlolink":
    import hlolink

    hlolink.compat.install()
runtime_settings.update(backend="jax", num_proc=(WORLD.size, 1), diskless_mode=True)

# Veros fixes its settings when this is imported.
from veros.setups.acc import ACCSetup  # noqa: E402

model = ACCSetup()
model.setup()
seconds = []
for _ in range(WARM_UP + STEPS):
    start = time.perf_counter()
    model.step(model.state)
    fields = jax.block_until_ready({name: getattr(model.state.variables, name) for name in FIELDS})
    seconds.append(time.perf_counter() - start)
np.savez(folder / f"{library}{WORLD.rank}.npz", seconds=seconds[WARM_UP:], **fields)
