"""Steps Veros's ACC model, and saves each rank's fields in the current folder.

usage: veros_fields.py NAME
"""

import sys

import numpy as np
from mpi4py import MPI
from veros import runtime_settings

STEPS = 20
FIELDS = ["u", "v", "w", "temp", "salt", "psi", "tke", "eke"]
WORLD = MPI.COMM_WORLD

runtime_settings.update(backend="jax", num_proc=(WORLD.size, 1), diskless_mode=True)

# Veros fixes its settings when this is imported.
from veros.setups.acc import ACCSetup  # noqa: E402

model = ACCSetup()
model.setup()
for _ in range(STEPS):
    model.step(model.state)
fields = {name: getattr(model.state.variables, name) for name in FIELDS}
np.savez(f"{sys.argv[1]}{WORLD.rank}.npz", **fields)
