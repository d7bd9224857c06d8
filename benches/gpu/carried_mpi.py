"""The MPI that the bundle carries: the parts of MPICH's wheel that one node needs."""

import os
import shlex
import shutil
from pathlib import Path

# It forks the ranks and talks to them through socket pairs. Hydra would listen on every interface.
LAUNCHER = "bin/mpiexec.gforker"
LIBRARY = "lib/libmpi.so.12"
# The library finds the others by a path relative to its own. Their plugins are for networks.
PARTS = [LAUNCHER, LIBRARY, "lib/mpich/lib*.so.*"]
LICENCES = "lib/python*/site-packages/mpich-*.dist-info/licenses"
LOCAL_TRAFFIC = {
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "UCX_TLS": "self,sm",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}
# UCX would patch the C library's functions, as a sanitizer does, and catch a crash's signal.
NO_HOOKS = {"UCX_MEM_EVENTS": "no", "UCX_MEMTYPE_CACHE": "no", "UCX_HANDLE_ERRORS": "none"}


def copy(installed: Path, bundle: Path) -> None:
    for pattern in PARTS:
        files = list(installed.glob(pattern))
        if not files:
            raise FileNotFoundError(f"{installed} has no {pattern}; run `scripts/setup.sh test`")
        for file in files:
            target = bundle / "mpi" / file.relative_to(installed)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    [licences] = installed.glob(LICENCES)
    shutil.copytree(licences, bundle / "mpi/licenses")


def launcher(bundle: Path) -> Path:
    return bundle / "mpi" / LAUNCHER


def launching(bundle: Path, ranks: int, env: dict[str, str], folder: Path) -> list[str]:
    """A prefix for a rank's command. Run it with no variables, since it refuses more than 193.

    The ranks read theirs from a file in `folder`.
    """
    exports = [
        f"export {name}={shlex.quote(value)}\n"
        for name, value in env.items()
        if name.isascii() and name.isidentifier() and not name.startswith("PMI_")
    ]
    file = folder / "environment.sh"
    file.write_bytes(os.fsencode("".join(exports)))
    return [
        str(launcher(bundle)),
        "-n",
        str(ranks),
        "/bin/sh",
        "-c",
        '. "$0"; exec "$@"',
        str(file),
    ]


def environment(bundle: Path, library: Path | None) -> dict[str, str]:
    """`library` takes the place of the carried one."""
    named = {"HLOLINK_MPI_LIBRARY": str(library or bundle / "mpi" / LIBRARY)}
    return named | LOCAL_TRAFFIC | NO_HOOKS
