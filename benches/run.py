"""Runs each benchmark in turn. usage: run.py [NAME...]"""

import functools
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import plot
from numpy.typing import NDArray

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests/helpers"))
import two_hosts  # noqa: E402

RESULTS = HERE.parent / "target/bench"
OPS = ["allreduce", "allgather", "bcast", "alltoall"]
VEROS_TURNS = 5


def script(launcher: list[str], name: str, *arguments: str | Path) -> None:
    subprocess.run([*launcher, sys.executable, HERE / name, *arguments], check=True, timeout=1800)


def on_ranks(ranks: int) -> list[str]:
    return ["mpirun", "-n", str(ranks)]


def on_two_hosts(ranks_each: int, name: str, *arguments: str, delay: float = 0) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        two_hosts.launcher(Path(folder), ranks_each, delay) as launcher,
    ):
        if launcher is None:
            print(f"skipped: {two_hosts.NEEDS}")
        else:
            script(launcher, name, *arguments)


@functools.cache
def floor_program() -> Path:
    program = RESULTS / "floor"
    subprocess.run(["cc", "-O2", "-pthread", HERE / "floor.c", "-o", program], check=True)
    return program


def show_distance(when: str) -> None:
    """A virtual machine's cores can move apart and together while a benchmark runs."""
    figures = subprocess.check_output([floor_program()], text=True, timeout=600)
    print(f"{when}: {figures}", end="", flush=True)


def collectives() -> None:
    saved = RESULTS / "sweep.json"
    script(on_ranks(2), "collectives.py", "--sweep", "--json", saved, *OPS, "many")
    (RESULTS / "sweep.svg").write_text(plot.svg(json.loads(saved.read_text())))


def ops() -> None:
    script(on_ranks(2), "ops.py")
    print("With an operand that each trip computes:", flush=True)
    script(on_ranks(2), "ops.py", "--fresh")


def halo() -> None:
    script(on_ranks(2), "halo.py")
    print("On two hosts:", flush=True)
    on_two_hosts(1, "halo.py")
    print("On two hosts that have a core each:", flush=True)
    on_two_hosts(1, "halo.py", "--own-core")


def overlap() -> None:
    """The link's delay is the time that a step computes for."""
    command: list[str | Path] = [*on_ranks(2), sys.executable, HERE / "overlap.py", "--alone"]
    seconds = float(subprocess.check_output(command, text=True, timeout=600))
    print(f"On two hosts, with a delay of {1e6 * seconds:.0f} us:", flush=True)
    on_two_hosts(1, "overlap.py", delay=seconds)


def mpis() -> None:
    """The system's MPI, and then Open MPI 5 and MPICH 5 from their makers' wheels."""
    script(on_ranks(2), "beside_mpi.py")
    for name in ["openmpi5", "mpich5"]:
        prefix = HERE.parent / "target" / name
        paths = [f"PATH={prefix}/bin:{os.environ['PATH']}", f"LD_LIBRARY_PATH={prefix}/lib"]
        script(["env", *paths, "mpiexec", "-n", "2"], "beside_mpi.py")


def dense() -> None:
    cores = sorted(os.sched_getaffinity(0))
    for count in [1, 2]:
        print(f"On {count} of the cores:", flush=True)
        script(["taskset", "-c", ",".join(map(str, cores[:count]))], "dense.py")


def crowded() -> None:
    for ranks in [4, 8]:
        script(on_ranks(ranks), "collectives.py", "allreduce")


def hosts() -> None:
    for ranks_each in [1, 2]:
        on_two_hosts(ranks_each, "collectives.py", "allreduce")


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


def veros_job(library: str) -> tuple[float, dict[str, NDArray[Any]]]:
    """The milliseconds of a step, and the fields at the end."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*on_ranks(2), sys.executable, str(HERE / "veros_steps.py"), library, folder]
        # Veros logs much, and XLA warns of each of its tridiagonal solves.
        done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
        if done.returncode != 0:
            sys.exit(f"Veros failed with {library}:\n{done.stdout}{done.stderr}")
        ranks = [dict(np.load(f"{folder}/{library}{rank}.npz")) for rank in range(2)]
    fields = {name: np.stack([rank[name] for rank in ranks]) for name in ranks[0]}
    return float(1000 * np.median(fields.pop("seconds").max(axis=0))), fields


def veros() -> None:
    """A process has one module named mpi4jax, so whole jobs take turns."""
    ratios = []
    for _ in range(VEROS_TURNS):
        (peer_ms, theirs), (ms, ours) = veros_job("mpi4jax"), veros_job("hlolink")
        print(f"Veros's ACC, a step: mpi4jax {peer_ms:.1f} ms, hlolink {ms:.1f} ms", flush=True)
        ratios.append(peer_ms / ms)
        for name, field in theirs.items():
            if not np.allclose(ours[name], field, rtol=0, atol=1e-9 * np.abs(field).max()):
                sys.exit(f"Veros's {name} differs from that with mpi4jax")
    print(f"The median is {np.median(ratios):.2f} times as fast")


def programs() -> None:
    script(on_ranks(2), "heat_steps.py")
    veros()


BENCHMARKS: dict[str, Callable[[], None]] = {
    "programs": programs,
    "steps": lambda: script(on_ranks(2), "steps.py"),
    "halo": halo,
    "overlap": overlap,
    "collectives": collectives,
    "ops": ops,
    "uneven": lambda: script(on_ranks(2), "uneven.py"),
    "mpis": mpis,
    "gloo": lambda: script(on_ranks(2), "gloo.py"),
    "crowded": crowded,
    "hosts": hosts,
    "kernels": lambda: script([], "kernel_calls.py"),
    "dense": dense,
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
        show_distance("before")
        BENCHMARKS[name]()
        show_distance("after")
