"""Writes docs/ops.md, docs/passes.md and docs/python.md from the sources and from hlolink-opt."""

import json
import os
import re
import subprocess
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import python_reference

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
    "mpi-batch-messages": "lit/passes/mpi/batch.mlir",
    "mpi-expand-reducers": "lit/passes/mpi/reducers.mlir",
    "mpi-thread-tokens": "lit/passes/mpi/tokens.mlir",
    "kernel-compile": "lit/passes/kernel/compile.mlir",
    "mpi-to-stablehlo": "lit/passes/mpi/lower.mlir",
    "kernel-to-stablehlo": "lit/passes/kernel/lower.mlir",
}
SHARED_ATTRIBUTES = {"groups", "comm", "plan", "hints"}

Record = dict[str, Any]


class Field(NamedTuple):
    """An operand, an attribute or a result."""

    name: str
    role: str
    type: str
    constraints: list[str]


def code(text: str) -> str:
    return f"```mlir\n{text.strip()}\n```"


def prose(record: Record) -> list[str]:
    return [f"{record['summary']}.", textwrap.dedent(record["description"]).strip()]


def ods(name: str) -> Record:
    """Every TableGen record of a dialect, by its name."""
    folder = ROOT / "dialect/ods"
    command: list[str | Path] = [
        LLVM / "bin/llvm-tblgen",
        "--dump-json",
        folder / f"{name.title()}.td",
    ]
    dump = subprocess.check_output([*command, "-I", folder, "-I", LLVM / "include"])
    records: Record = json.loads(dump)
    return records


def table(*rows: list[str]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def numbers(record: Record) -> list[str]:
    return [cited["def"] for cited in record.get("cited", [])]


def in_order(constraints: list[str]) -> list[str]:
    return sorted(set(constraints), key=lambda name: int(name.removeprefix("C")))


def fields(op: Record, records: Record) -> list[Field]:
    """An op's operands, attributes and results, apart from its token."""
    found = []
    for side in ["arguments", "results"]:
        for reference, name in op[side]["args"]:
            record = records[reference["def"]]
            if "declared" in record:
                record = records[record["declared"]["def"]]
            classes = record["!superclasses"]
            if side == "results":
                role = "result"
            else:
                role = "attribute" if "Attr" in classes else "operand"
            if "Variadic" in classes:
                role += "s"
            if "Optional" in classes or "OptionalAttr" in classes:
                role = f"optional {role}"
            if base := record.get("baseType") or record.get("baseAttr"):
                record = records[base["def"]]
            if record["!name"] != "Token":
                found.append(Field(name, role, record["summary"], numbers(record)))
    return found


def signature(op: Record, records: Record) -> list[str]:
    """The table of an `mpi` op's own fields. The dialect's description has those that ops share."""
    own = [field for field in fields(op, records) if field.name not in SHARED_ATTRIBUTES]
    rows = [[f"`{field.name}`", field.role, field.type] for field in own]
    return [table(["Name", "Kind", "Type"], *rows)] if rows else []


def constraints_on(op: Record, records: Record) -> list[str]:
    cited = numbers(op) + [number for field in fields(op, records) for number in field.constraints]
    return [f"[Constraints](#constraints): {', '.join(in_order(cited))}."] if cited else []


def dialect(name: str) -> list[str]:
    records = ods(name)
    uses = (ROOT / f"lit/dialect/{name}.mlir").read_text()
    ops = [records[op] for op in records["!instanceof"]["Op"]]
    sections = [f"## The `{name}` dialect", *prose(records[f"{name.title()}_Dialect"])]
    for op in sorted(ops, key=lambda op: int(op["!locs"][0].split(":")[1])):
        full = f"{name}.{op['opName']}"
        # An op with a region ends at the brace that is indented as it is.
        use = rf"^( *)(?:%.* = )?{re.escape(full)}\b(?:.*{{\n(?s:.*?)\n\1}}|.*)"
        examples = [textwrap.dedent(found[0]) for found in re.finditer(use, uses, re.MULTILINE)]
        if not examples:
            raise ValueError(f"lit/dialect/{name}.mlir has no use of {full}")
        sections += [f"### `{full}`", *prose(op)]
        # A kernel op's description has a table of its own.
        if name == "mpi":
            sections += signature(op, records)
        sections += [*constraints_on(op, records), code("\n".join(examples))]
    return sections


def constraints() -> list[str]:
    records = ods("mpi")
    rows = [[name, records[name]["text"]] for name in in_order(records["!instanceof"]["Numbered"])]
    introduction = (
        "The verifier refuses an op that breaks one of these. To find a constraint's check and\n"
        "its test cases, search for its number: `grep -rnw C12 dialect lit`."
    )
    return ["## Constraints", introduction, table(["Number", "Constraint"], *rows)]


def options(name: str, listing: str) -> list[str]:
    lines = re.search(rf"^( +)--{name} .*\n((?:\1 +--.*\n)*)", listing, re.MULTILINE)
    rows = re.findall(r"--([\w-]+)\[?=\S+ +- +(.*)", lines[2] if lines else "")
    return [table(["Option", "Meaning"], *([f"`{a}`", b] for a, b in rows))] if rows else []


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
        *constraints(),
    ]
    passes = ["# Passes", NOTICE.format("lit/passes")]
    passes += [section for name in PASSES for section in one_pass(name, listing)]
    python = ["# The Python API", NOTICE.format("python/hlolink"), *python_reference.page()]
    texts = {"ops.md": ops, "passes.md": passes, "python.md": python}
    return {ROOT / "docs" / name: "\n\n".join(text) + "\n" for name, text in texts.items()}


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page)
