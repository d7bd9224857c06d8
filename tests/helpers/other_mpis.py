"""Puts the MPI that `HLOLINK_TEST_MPI` names in the place of both of the system's, for `make test-mpis`."""

import os
from pathlib import Path

import pytest

TARGET = Path(__file__).parents[2] / "target"
# Each one's folder, mpi4py's name for its ABI, and the variables that it needs. Their traffic stays on this machine.
MPIS = {
    "openmpi5": (
        "openmpi5",
        "openmpi",
        {
            "OMPI_MCA_btl": "self,sm",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
            "PRTE_MCA_hwloc_default_binding_policy": "none",
        },
    ),
    "mpich5": ("mpich5", "mpich", {"FI_TCP_IFACE": "lo"}),
    "mpich5-abi": (
        "mpich5",
        None,
        {"FI_TCP_IFACE": "lo", "HLOLINK_MPI_LIBRARY": str(TARGET / "mpich5/lib/libmpi_abi.so.1")},
    ),
    "intel": (
        "intel",
        "mpich",
        {"I_MPI_FABRICS": "shm", "I_MPI_PIN": "off", "I_MPI_HYDRA_IFACE": "lo"},
    ),
}
CHOSEN = os.environ.get("HLOLINK_TEST_MPI")


def launcher():
    return CHOSEN and str(TARGET / MPIS[CHOSEN][0] / "bin/mpiexec")


def adapt(env):
    if not CHOSEN:
        return env
    folder, abi, own = MPIS[CHOSEN]
    if "MPIR_CVAR_NUM_CLIQUES" in env and folder != "mpich5":
        pytest.skip(f"{CHOSEN} cannot treat one machine as two nodes")
    libraries = f"{TARGET / folder / 'lib'}:{env.get('LD_LIBRARY_PATH', '')}"
    path = f"{TARGET / folder / 'bin'}:{env['PATH']}"
    return env | own | {"LD_LIBRARY_PATH": libraries, "PATH": path, "MPI4PY_MPIABI": abi}
