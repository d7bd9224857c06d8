"""Runs a script or a module, with what the options of `python -m hlolink` ask for.

This file is run by its path, since an import of its package would import JAX. Its first argument
is the options, joined by commas.
"""

import importlib.util
import os
import runpy
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class JoinAfterImport:
    """Joins the job after the first import of JAX, or of hlolink, which imports JAX."""

    # A process that the program forks is not a rank.
    rank_process = os.getpid()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in ("jax", "hlolink") or os.getpid() != self.rank_process:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        # The program may only be asking whether the package is there.
        sys.meta_path.insert(0, self)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_join(module: ModuleType) -> None:
                if self not in sys.meta_path:
                    return execute(module)
                sys.meta_path.remove(self)
                execute(module)
                importlib.import_module("hlolink.distributed").initialize()

            spec.loader.exec_module = execute_and_join  # type: ignore[method-assign]
        return spec


def stand_in_for_mpi4jax() -> None:
    path = os.path.join(os.path.dirname(__file__), "compat", "_importer.py")
    spec = importlib.util.spec_from_file_location("hlolink.compat._importer", path)
    assert spec is not None and spec.loader is not None
    importer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(importer)
    importer.install()


def search_first(folder: str) -> None:
    """Python has put this file's folder where the program's belongs."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def main() -> None:
    options = sys.argv.pop(1).split(",")
    if "--mpi4jax" in options:
        stand_in_for_mpi4jax()
    if "--distributed" in options:
        sys.meta_path.insert(0, JoinAfterImport())
    if sys.argv[1] == "-m":
        sys.argv = sys.argv[2:]
        search_first(os.getcwd())
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = sys.argv[1:]
        search_first(os.path.dirname(os.path.realpath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
