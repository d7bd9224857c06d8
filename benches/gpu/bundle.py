"""Writes the GPU bundle: check.py with all that it runs, and an MPI. usage: bundle.py FOLDER"""

import importlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import carried_mpi
import layout
from layout import HERE
from sections import RANKS

ROOT = HERE.parent.parent
OPT = ROOT / "target/release/hlolink-opt"
KERNELS = ROOT / "tests/helpers/kernels"
PRELUDE = (KERNELS / "bodies.mlir").read_text() + (HERE / "cases/kernels.mlir").read_text()
EXAMPLES = ["heat", "jax", "spiking"]


def copy_files(bundle: Path) -> None:
    for_building = ["__pycache__", "bundle.py", "duplicate.c", "kernels.mlir", "opt.sh"]
    shutil.copytree(HERE, bundle, ignore=shutil.ignore_patterns(*for_building), dirs_exist_ok=True)
    for name in EXAMPLES:
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "examples" / name, bundle / "examples" / name, ignore=caches)
    wheels = list(ROOT.glob("target/wheels/hlolink-*.whl"))
    if len(wheels) != 1:
        raise FileNotFoundError("target/wheels must hold one wheel; run `make package`")
    with zipfile.ZipFile(wheels[0]) as wheel:
        wheel.extractall(bundle / "site")
    carried_mpi.copy(ROOT / "target/mpich5", bundle)


def compile_host_function(bundle: Path) -> None:
    (bundle / "lib").mkdir()
    flags = ["-O2", "-Wall", "-shared", "-fPIC", f"-I{ROOT / 'runtime/include'}"]
    output = bundle / "lib/libduplicate.so"
    subprocess.run(["cc", *flags, HERE / "duplicate.c", "-o", output, "-ldl"], check=True)


def rank_counts(group: str) -> tuple[int, ...]:
    if group.endswith("kernels"):
        return (1,)
    return (1, *RANKS) if group == "calls" else RANKS


def sources() -> Iterator[tuple[str, int, str, str]]:
    """Each module's group, number of ranks, name and text."""
    from cases.case import World
    from cases.groups import CHECKED, TIMED

    worlds = {size: World(0, size, seed=0) for size in (1, *RANKS)}
    for group, cases in CHECKED.items():
        for size in rank_counts(group):
            for name, build in cases.items():
                yield group, size, name, build(worlds[size]).source
    for group, contests in TIMED.items():
        for size in rank_counts(group):
            for name, contest in contests.items():
                for contender, module in contest(worlds[size]).contenders.items():
                    yield group, size, f"{name}.{contender}", module.source


def lower(source: str, abi: str) -> str:
    command = [str(OPT), f"--hlolink-lower=platform=cuda abi={abi}"]
    prelude = PRELUDE if "kernel.call" in source else ""
    return subprocess.check_output(command, input=prelude + source, text=True, cwd=KERNELS)


def write_modules(bundle: Path) -> dict[str, list[str]]:
    """Gives the names of each group's cases."""
    from cases.groups import CHECKED, TIMED, module_file

    files: dict[tuple[str, str], list[Path]] = {}
    for group, size, name, source in sources():
        abi = "legacy" if group.startswith("legacy") else "ffi"
        files.setdefault((source, abi), []).append(module_file(bundle, group, size, name))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        lowered = list(pool.map(lambda key: lower(*key), files))
    for text, copies in zip(lowered, files.values(), strict=True):
        for file in copies:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    checked = {group: list(cases) for group, cases in CHECKED.items()}
    return checked | {group: list(contests) for group, contests in TIMED.items()}


def record_kernels(bundle: Path) -> dict[str, list[str]]:
    """Has the package lower its kernels through opt.sh. Gives the names of each group's cases."""
    import jax
    from cases.case import World

    recorder = bundle / layout.RECORDED_OPT
    recorder.parent.mkdir()
    shutil.copy(HERE / "opt.sh", recorder)
    os.environ.update(HLOLINK_OPT=str(recorder), RECORD_FROM=str(OPT))
    host = importlib.import_module("package_host")
    for build in host.FUNCTIONS["package_kernels"].values():
        case = build(World(0, 1, seed=0))
        jax.jit(case.function).trace(*case.inputs).lower(lowering_platforms=("cuda",))
    groups = host.FUNCTIONS | host.SCRIPTS | host.LEFT_OUT
    return {group: list(cases) for group, cases in groups.items()}


def main(bundle: Path) -> None:
    if bundle.exists() and any(bundle.iterdir()):
        raise FileExistsError(f"{bundle} is not empty")
    copy_files(bundle)
    compile_host_function(bundle)
    # The cases import the bundle's own examples and package, so they can be imported only now.
    sys.path[:0] = layout.import_path(bundle)
    sys.dont_write_bytecode = True
    os.environ["JAX_PLATFORMS"] = "cpu"
    index = write_modules(bundle) | record_kernels(bundle)
    (bundle / layout.INDEX).write_text(json.dumps(index, indent=1))
    megabytes = sum(file.stat().st_size for file in bundle.rglob("*")) / 1e6
    print(f"wrote {bundle} ({megabytes:.0f} MB); copy it to a machine with a GPU, and run check.py")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]).resolve())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bundle.py: {error}")
