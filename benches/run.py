"""Runs each benchmark in turn. usage: run.py [NAME...]"""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def on_ranks(ranks: int, script: str, *arguments: str) -> list[str]:
    return ["mpirun", "-n", str(ranks), sys.executable, str(HERE / script), *arguments]


BENCHMARKS = {
    "allreduce": on_ranks(2, "allreduce.py"),
    "crowded": on_ranks(4, "allreduce.py"),
    "ops": on_ranks(2, "ops.py"),
    "kernels": [sys.executable, str(HERE / "kernel_calls.py")],
    "lowering": [sys.executable, str(HERE / "lowering.py")],
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"unknown benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    for name in names:
        print(f"\n== {name}", flush=True)
        subprocess.run(BENCHMARKS[name], check=True, timeout=1800)
