"""Answers `import mpi4jax`, and questions about that package, with hlolink's functions.

It imports nothing of hlolink's or JAX's until then, so `_launch.py` can load it by its path before
a script has set JAX's variables.
"""

import importlib
import importlib.metadata
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

# The release of mpi4jax whose interface `mpi4jax.py` has.
VERSION = "0.9.1"

_FUNCTIONS = "hlolink.compat.mpi4jax"
_OPS = "allgather allreduce alltoall barrier bcast gather recv reduce scan scatter send sendrecv"
# Each module that is served, and the module of hlolink's whose `__all__` it has.
_SOURCES = {
    "mpi4jax": _FUNCTIONS,
    "mpi4jax._src": _FUNCTIONS,
    "mpi4jax._src.utils": "hlolink.compat._utils",
    "mpi4jax._src.collective_ops": None,
    **{f"mpi4jax._src.collective_ops.{op}": _FUNCTIONS for op in _OPS.split()},
}
_PACKAGES = ["mpi4jax", "mpi4jax._src", "mpi4jax._src.collective_ops"]


def install() -> None:
    """Has `import mpi4jax` give hlolink's functions, whether or not mpi4jax is installed.

    Call it before anything imports mpi4jax. A second call does nothing.
    """
    # The launcher has a copy of this module, so the importer's class does not tell.
    if any(hasattr(finder, "serves_mpi4jax") for finder in sys.meta_path):
        return
    imported = sys.modules.get("mpi4jax")
    if imported is not None and imported.__name__ != _FUNCTIONS:
        raise RuntimeError(
            "mpi4jax is already imported, and whatever imported it would go on using it; call "
            "hlolink.compat.install() first, or start the script with `python -m hlolink --mpi4jax`"
        )
    sys.modules.pop("mpi4jax", None)
    sys.meta_path.insert(0, _Importer())


class _Importer:
    """A finder and a loader for `sys.meta_path`."""

    serves_mpi4jax = True

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in _SOURCES:
            return ModuleSpec(name, self, origin=__file__, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        if name.startswith("mpi4jax._src."):
            raise ModuleNotFoundError(
                f"hlolink stands in for mpi4jax here, and does not have its private module {name}",
                name=name,
            )
        return None

    def create_module(self, _spec: ModuleSpec) -> None:
        """Python then makes an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        # As mpi4jax does. hlolink then finds mpi4py's MPI in the process, and uses that one.
        importlib.import_module("mpi4py.MPI")
        if source_name := _SOURCES[module.__name__]:
            source = importlib.import_module(source_name)
            names = ["__all__", "__doc__", "__file__", *source.__all__]
            vars(module).update({name: getattr(source, name) for name in names})
        if module.__name__ == "mpi4jax":
            vars(module)["__version__"] = VERSION
            # A program may reach these as attributes, without importing them.
            for name in _SOURCES:
                importlib.import_module(name)

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context
    ) -> list[importlib.metadata.Distribution]:
        return [_Distribution()] if (context.name or "").lower() == "mpi4jax" else []


class _Distribution(importlib.metadata.Distribution):
    """What `importlib.metadata.version("mpi4jax")` reads."""

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: mpi4jax\nVersion: {VERSION}\n"

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path
