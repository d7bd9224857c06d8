"""Writes docs/ops.md and docs/passes.md from the ODS files, the lit tests and hlolink-opt."""

import json
import os
import re
import subprocess
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
LLVM = Path(os.environ.get("MLIR_SYS_220_PREFIX", "/usr/lib/llvm-22"))
OPT = ROOT / "target/release/hlolink-opt"
NOTICE = "<!-- `make docs` writes this page. Edit {} instead. -->"
# Each pass's test. Its lines that start with `///` describe the pass, and its first case shows it.
PASSES = {
    "hlolink-lower": "lit/passes/pipeline.mlir",
    "hlolink-upgrade": "lit/passes/upgrade.mlir",
    "stablehlo-collectives-to-mpi": "lit/passes/collectives.mlir",
    "mpi-fuse-allreduce": "lit/passes/mpi/fuse.mlir",
    "mpi-thread-tokens": "lit/passes/mpi/tokens.mlir",
    "kernel-compile": "lit/passes/kernel/compile.mlir",
    "mpi-to-stablehlo": "lit/passes/mpi/lower.mlir",
    "kernel-to-stablehlo": "lit/passes/kernel/lower.mlir",
}


def code(text: str) -> str:
    return f"```mlir\n{text.strip()}\n```"


def prose(record: dict[str, Any]) -> list[str]:
    return [f"{record['summary']}.", textwrap.dedent(record["description"]).strip()]


def dialect(name: str) -> list[str]:
    folder = ROOT / "dialect/ods"
    command: list[str | Path] = [
        LLVM / "bin/llvm-tblgen",
        "--dump-json",
        folder / f"{name.title()}.td",
    ]
    records = json.loads(subprocess.check_output([*command, "-I", folder, "-I", LLVM / "include"]))
    uses = (ROOT / f"lit/dialect/{name}.mlir").read_text()
    ops = [records[op] for op in records["!instanceof"]["Op"]]
    sections = [f"## The `{name}` dialect", *prose(records[f"{name.title()}_Dialect"])]
    for op in sorted(ops, key=lambda op: int(op["!locs"][0].split(":")[1])):
        full = f"{name}.{op['opName']}"
        examples = re.findall(
            rf"^ *((?:%.* = )?{re.escape(full)}\b(?:.*{{\n(?s:.*?)\n}}|.*))", uses, re.MULTILINE
        )
        if not examples:
            raise ValueError(f"lit/dialect/{name}.mlir has no use of {full}")
        sections += [f"### `{full}`", *prose(op), code("\n".join(examples))]
    return sections


def options(name: str, listing: str) -> list[str]:
    lines = re.search(rf"^( +)--{name} .*\n((?:\1 +--.*\n)*)", listing, re.MULTILINE)
    rows = re.findall(r"--([\w-]+)\[?=\S+ +- +(.*)", lines[2] if lines else "")
    table = ["| Option | Meaning |", "| --- | --- |", *(f"| `{a}` | {b} |" for a, b in rows)]
    return ["\n".join(table)] if rows else []


def one_pass(name: str, listing: str) -> list[str]:
    test = (ROOT / PASSES[name]).read_text()
    description = "\n".join(re.findall(r"^/// ?(.*)", test, re.MULTILINE))
    before = re.sub(r"^ *//.*\n", "", test.split("// -----")[0], flags=re.MULTILINE).strip()
    after = subprocess.check_output([OPT, f"--{name}"], input=before, text=True)
    after = textwrap.dedent("\n".join(after.strip().splitlines()[1:-1]))
    # Machine code differs from one machine to the next.
    after = re.sub(r'dense<"0x\w+"> : tensor<\d+', "dense<...> : tensor<...", after)
    after = re.sub(r'features = "[^"]*"', "features = ...", after)
    example = [code(before), "becomes", code(after)]
    return [f"## `--{name}`", description, *options(name, listing), *example]


def pages() -> dict[Path, str]:
    listing = subprocess.check_output([OPT, "--help-list"], text=True)
    ops = [
        "# Ops",
        NOTICE.format("dialect/ods and lit/dialect"),
        *dialect("mpi"),
        *dialect("kernel"),
    ]
    passes = ["# Passes", NOTICE.format("lit/passes")]
    passes += [section for name in PASSES for section in one_pass(name, listing)]
    texts = {"ops.md": ops, "passes.md": passes}
    return {ROOT / "docs" / name: "\n\n".join(text) + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page)
