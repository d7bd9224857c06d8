"""Runs `hlolink-opt`."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path


def lower(source: str | os.PathLike[str], **options: str | int | os.PathLike[str]) -> str:
    """Lowers the `mpi` and `kernel` ops of a module, and gives the result as StableHLO text.

    `source` is the module's text, or as a path object its file. The keywords are the options of
    `--hlolink-lower`, with `_` for `-`, such as `platform="cuda"` or `fuse_bytes=4096`. A module
    that cannot be lowered raises `ValueError`.
    """
    # MLIR would split a folder's name at its spaces.
    dump = options.pop("dump", None)
    variables = {} if dump is None else {"HLOLINK_KERNEL_DUMP": str(dump)}
    spelled = " ".join(_spell(name, value) for name, value in options.items())
    check_is_text_or_path(source)
    done = run(spelled, source, **variables)
    if done.returncode != 0:
        raise ValueError(f"the module cannot be lowered:\n{done.stderr}")
    if done.stderr:
        warnings.warn(done.stderr, stacklevel=2)
    return done.stdout


def check_is_text_or_path(code: object) -> None:
    if not isinstance(code, str | os.PathLike):
        raise TypeError(f"code is a str or a pathlib.Path, not {type(code).__name__}")
    if isinstance(code, str) and re.fullmatch(r"\S+\.\w+", code):
        raise ValueError(f"a str is the source itself; for a file, pass pathlib.Path({code!r})")


def run(
    options: str, source: str | os.PathLike[str], **variables: str
) -> subprocess.CompletedProcess[str]:
    file, text = ("-", source) if isinstance(source, str) else (os.path.abspath(source), "")
    return subprocess.run(
        [_find(), f"--hlolink-lower={options}", file],
        input=text,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )


def _spell(name: str, value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if not re.fullmatch(r"\w+=[\w.-]+", f"{name}={text}"):
        raise ValueError(f"{name}={value!r} is not an option of the lowering")
    return f"{name.replace('_', '-')}={text}"


def _find() -> str:
    """Beside Python, on the path, or in the checkout whose `.venv` this is."""
    checkouts = (folder / "target/release" for folder in Path(sys.prefix).parents[:2])
    folders = [Path(sys.executable).parent, os.environ.get("PATH", ""), *checkouts]
    named = os.environ.get("HLOLINK_OPT")
    if found := shutil.which(named or "hlolink-opt", path=os.pathsep.join(map(str, folders))):
        return found
    raise FileNotFoundError(
        f"C, CUDA and MLIR kernels are compiled by {named or 'hlolink-opt'}, which was not found; "
        "pip install 'hlolink[compiler]', put hlolink-opt on the PATH, "
        "or set HLOLINK_OPT to its file"
    )
