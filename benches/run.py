"""Runs each benchmark in turn. usage: run.py [NAME...]"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import plot
from sizes import HEADLINE

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests/helpers"))
import two_hosts  # noqa: E402

RESULTS = HERE.parent / "target/bench"
OPS = ["allreduce", "allgather", "bcast", "alltoall"]


def script(launcher: list[str], name: str, *arguments: str | Path) -> None:
    subprocess.run([*launcher, sys.executable, HERE / name, *arguments], check=True, timeout=1800)


def on_ranks(ranks: int) -> list[str]:
    return ["mpirun", "-n", str(ranks)]


def built(compiler: str, source: str) -> Path:
    program = RESULTS / f"{source}.{compiler}"
    subprocess.run([compiler, "-O2", "-pthread", HERE / source, "-o", program], check=True)
    return program


def collectives() -> None:
    saved = RESULTS / "sweep.json"
    script(on_ranks(2), "collectives.py", "--sweep", "--json", saved, *OPS, "many")
    (RESULTS / "sweep.svg").write_text(plot.svg(json.loads(saved.read_text())))


def others() -> None:
    """The allreduces that cannot share a process with hlolink's, and the machine's limits."""
    sizes = list(map(str, HEADLINE))
    commands: dict[str, list[str | Path]] = {
        f"plain {family}": [f"mpirun.{family}", "-n", "2", built(mpicc, "plain_mpi.c"), *sizes]
        for family in ["openmpi", "mpich"]
        if shutil.which(mpicc := f"mpicc.{family}")
    }
    commands["psum over gloo"] = [*on_ranks(2), sys.executable, HERE / "gloo.py"]
    print(f"{'us at bytes':16}", *(f"{size:>10}" for size in sizes))
    for name, command in commands.items():
        output = subprocess.check_output(command, text=True, timeout=600)
        times = output.split("microseconds")[-1].split()[: len(sizes)]
        print(f"{name:16}", *(f"{float(time):10.2f}" for time in times), flush=True)
    subprocess.run([built("cc", "floor.c")], check=True, timeout=600)


def crowded() -> None:
    for ranks in [4, 8]:
        script(on_ranks(ranks), "collectives.py", "allreduce")


def hosts() -> None:
    for ranks_each in [1, 2]:
        with (
            tempfile.TemporaryDirectory() as folder,
            two_hosts.launcher(Path(folder), ranks_each) as launcher,
        ):
            if launcher is None:
                return print(f"skipped: {two_hosts.NEEDS}")
            script(launcher, "collectives.py", "allreduce")


def netket() -> None:
    """A process has one kind of collectives, so the two do not take turns."""
    python = HERE.parent / ".venv/apps/bin/python"
    rows = []
    for name in ["gloo", "hlolink"]:
        command: list[str | Path] = [*on_ranks(2), python, HERE / "netket_step.py", name]
        output = subprocess.check_output(command, text=True, timeout=900)
        rows.append(list(map(float, output.split("milliseconds")[-1].split()[:2])))
    (gloo_ms, gloo_energy), (ms, energy) = rows
    print(f"gloo {gloo_ms:.1f} ms, hlolink {ms:.1f} ms: {gloo_ms / ms:.1f} times as fast")
    if not math.isclose(energy, gloo_energy, rel_tol=1e-6):
        sys.exit(f"the energies differ: {energy} and gloo's {gloo_energy}")


def veros() -> None:
    """A process has one module named mpi4jax, so the two do not take turns."""
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        for library in ["mpi4jax", "hlolink"]:
            command = [*on_ranks(2), sys.executable, str(HERE / "veros_steps.py"), library, folder]
            # Veros logs much, and XLA warns of each of its tridiagonal solves.
            done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
            if done.returncode != 0:
                sys.exit(f"Veros failed with {library}:\n{done.stdout}{done.stderr}")
            ranks = [dict(np.load(f"{folder}/{library}{rank}.npz")) for rank in range(2)]
            runs.append({name: np.stack([rank[name] for rank in ranks]) for name in ranks[0]})
    peer_ms, ms = (1000 * np.median(run.pop("seconds").max(axis=0)) for run in runs)
    print(f"Veros's ACC, a step: mpi4jax {peer_ms:.1f} ms, hlolink {ms:.1f} ms: ", end="")
    print(f"{peer_ms / ms:.2f} times as fast")
    theirs, ours = runs
    for name, field in theirs.items():
        if not np.allclose(ours[name], field, rtol=0, atol=1e-9 * np.abs(field).max()):
            sys.exit(f"Veros's {name} differs from that with mpi4jax")


def programs() -> None:
    script(on_ranks(2), "heat_steps.py")
    veros()


BENCHMARKS: dict[str, Callable[[], None]] = {
    "programs": programs,
    "steps": lambda: script(on_ranks(2), "steps.py"),
    "collectives": collectives,
    "others": others,
    "crowded": crowded,
    "hosts": hosts,
    "ops": lambda: script(on_ranks(2), "ops.py"),
    "kernels": lambda: script([], "kernel_calls.py"),
    "jax": lambda: script(on_ranks(2), "from_jax.py"),
    "sharded": lambda: script(on_ranks(2), "from_shard_map.py"),
    "netket": netket,
    "lowering": lambda: script([], "lowering.py"),
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"unknown benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    # A rank cannot tell, since its launcher stands between it and the terminal.
    os.environ["BENCH_PROGRESS"] = "1" * sys.stderr.isatty()
    for number, name in enumerate(names, 1):
        print(f"\n== {name} ({number} of {len(names)})", flush=True)
        BENCHMARKS[name]()
