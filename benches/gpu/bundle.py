"""Writes the runtime, check.py and its lowered programs into a folder. usage: bundle.py FOLDER"""

import shutil
import subprocess
import sys
from pathlib import Path

from check import HERE, RANKS, Case, collectives, kernels, tensor, timed

ROOT = HERE.parent.parent
KERNELS = ROOT / "tests/helpers/kernels"
PRELUDE = (KERNELS / "bodies.mlir").read_text() + (HERE / "kernels.mlir").read_text()
CHANGES_TYPE = ("gather", "scatter", "alltoall", "sendrecv", "exchange")


def function(case: Case, body: str, results: list[str]) -> str:
    parameters = ", ".join(f"%x{i}: {tensor(array)}" for i, array in enumerate(case.inputs))
    values, types = ", ".join(f"%y{i}" for i in range(len(results))), ", ".join(results)
    main = f"func.func @main({parameters}) -> ({types}) {{\n{body}\nreturn {values} : {types}\n}}"
    return PRELUDE * ("kernel." in body) + main


def typed(op: str, operands: list[str], results: list[str]) -> str:
    if op.startswith("kernel."):
        return f"{op} : ({', '.join(operands)}) -> ({', '.join(results)})"
    if op.split()[0].endswith(CHANGES_TYPE):
        return f"{op} : {operands[0]} -> {results[0]}"
    return f"{op} : {', '.join(results)}"


def program(case: Case) -> str:
    if case.chain > 1:
        return chained(case)
    operands, results = (list(map(tensor, side)) for side in (case.inputs, case.expected))
    op = case.op.replace("{}", ", ".join(f"%x{i}" for i in range(len(operands))))
    defined = ", ".join(f"%y{i}" for i in range(len(results))) + " ="
    body = typed(op, operands, results)
    return function(case, body.replace("{y}", defined) if "{y}" in op else defined + body, results)


def chained(case: Case) -> str:
    """The barriers keep XLA from fusing its own ops, and from merging any."""
    types, length, lines = [tensor(case.inputs[0])], case.chain, []
    names = ["%x0", *(f"%v{link}" for link in range(1, length)), "%y0"]
    for link in range(length):
        lines.append(f"%w{link} = {typed(case.op.replace('{}', names[link]), types, types)}")
        lines.append(f"{names[link + 1]} = stablehlo.optimization_barrier %w{link} : {types[0]}")
    return function(case, "\n".join(lines), types)


def lower(sources: dict[str, str], folder: Path, options: str) -> None:
    command = [str(ROOT / "target/release/hlolink-opt"), f"--hlolink-lower={options}"]
    for name, source in sources.items():
        path = folder / f"{name}.mlir"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(subprocess.check_output(command, input=source, text=True, cwd=KERNELS))


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "target/release/libhlolink_runtime.so", folder)
    shutil.copy(HERE / "check.py", folder)
    groups = {str(size): collectives(0, size) for size in RANKS} | {"kernels": kernels()}
    sources = {f"{g}/{name}": program(case) for g in groups for name, case in groups[g].items()}
    for platform in ["cuda", "cpu"]:
        options = f"platform={platform} cpu=x86-64-v2"
        lower(sources, folder / platform / "legacy", f"{options} abi=legacy")
        ffi = {f"timed/{name}": program(case) for name, case in timed(platform).items()}
        # The typed call would embed a Taichi module, and only a GPU can build one.
        ffi |= {name: source for name, source in sources.items() if name != "kernels/taichi"}
        lower(ffi, folder / platform / "ffi", options)
    print(f"wrote {folder}; copy it to a machine with a GPU, and run check.py there")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
