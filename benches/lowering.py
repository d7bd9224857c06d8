"""Lowering a large module, beside stock mlir-opt only parsing and printing it in generic form."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLES = 15
TYPE = "tensor<8x8xf32>"
LLVM = Path(os.environ.get("MLIR_SYS_220_PREFIX", "/usr/lib/llvm-22"))
STOCK = [str(LLVM / "bin/mlir-opt"), "--allow-unregistered-dialect", "--mlir-print-op-generic"]
OURS = ["hlolink-opt", "--hlolink-lower"]

# Twenty ops, in about the mix that JAX exports. {x} is the value before, and {c} an earlier one.
PLAIN = [
    "stablehlo.constant dense<{n}.5> : tensor<f32>",
    f"stablehlo.broadcast_in_dim {{x}}, dims = [] : (tensor<f32>) -> {TYPE}",
    *(f"stablehlo.{name} {{x}}, {{c}} : {TYPE}" for name in ["add", "multiply", "subtract"] * 4),
    *(f"stablehlo.{name} {{x}} : {TYPE}" for name in ["tanh", "negate", "exponential"]),
    f"stablehlo.transpose {{x}}, dims = [1, 0] : ({TYPE}) -> {TYPE}",
    f"stablehlo.dot_general {{x}}, {{c}}, contracting_dims = [1] x [0] : "
    f"({TYPE}, {TYPE}) -> {TYPE}",
]
CALLS = [
    f"mpi.allreduce sum {{x}} : {TYPE}",
    f"kernel.call @scale({{x}}) {{{{constants = [2.0 : f32]}}}} : ({TYPE}) -> {TYPE}",
]


def function(name: str, groups: range, callees: list[str]) -> str:
    """Each group is nineteen StableHLO ops and one of our calls."""
    ops = [(group, op) for group in groups for op in [*PLAIN, CALLS[group % 2]]]
    ops += [(0, f"func.call @{callee}({{x}}) : ({TYPE}) -> {TYPE}") for callee in callees]
    lines = [
        f"  %v{index + 1} = " + op.format(x=f"%v{index}", c=f"%v{index // 20 * 20}", n=group)
        for index, (group, op) in enumerate(ops)
    ]
    body, visibility = "\n".join(lines), "public" if name == "main" else "private"
    head = f"func.func {visibility} @{name}(%v0: {TYPE}) -> {TYPE}"
    return f"{head} {{\n{body}\n  return %v{len(ops)} : {TYPE}\n}}\n"


def module(ops: int, functions: int) -> str:
    groups = ops // 20
    if functions == 1:
        bodies = [function("main", range(groups), [])]
    else:
        names = [f"f{index}" for index in range(functions)]
        bodies = [function(n, range(i, groups, functions), []) for i, n in enumerate(names)]
        bodies.append(function("main", range(0), names))
    return 'kernel.extern @scale {library = "libscale.so"}\n' + "".join(bodies)


def measure(command: list[str]) -> tuple[float, float]:
    """Milliseconds, and peak megabytes. `time` forks the child, so Python's size is not counted."""
    start = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%M", *command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return 1e3 * (time.perf_counter() - start), int(done.stderr) / 1024


def show(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(" ".join(f"{text:>10}" for text in texts), flush=True)


def compare(folder: Path, ops: int, functions: int) -> int:
    """Prints a row, and returns how many calls went missing."""
    custom, generic = folder / "custom.mlir", folder / "generic.mlir"
    custom.write_text(module(ops, functions))
    text = subprocess.check_output(["hlolink-opt", "--mlir-print-op-generic", custom], text=True)
    # Upstream has an `mpi` dialect of its own, which would reject ours.
    generic.write_text(text.replace('"mpi.', '"our_mpi.'))
    lowered = subprocess.check_output([*OURS, custom], text=True)
    wrong = abs(lowered.count("custom_call @hlolink_") - ops // 20)

    commands = [[*STOCK, str(generic)], [*OURS, str(custom)]]
    samples = [[x for command in commands for x in measure(command)] for _ in range(SAMPLES)]
    stock_ms, stock_mb, ms, mb = map(statistics.median, zip(*samples, strict=True))
    show(ops, functions, stock_ms, ms, ms / stock_ms, stock_mb, mb, mb / stock_mb, wrong)
    return wrong


def main() -> int:
    times, sizes = ["stock_ms", "ours_ms", "ratio"], ["stock_mb", "ours_mb", "ratio"]
    show("ops", "functions", *times, *sizes, "n_wrong")
    cases = [(20, 1), (10_000, 1), (100_000, 1), (10_000, 500), (100_000, 5_000)]
    with tempfile.TemporaryDirectory() as folder:
        return int(sum(compare(Path(folder), *case) for case in cases) > 0)


if __name__ == "__main__":
    sys.exit(main())
