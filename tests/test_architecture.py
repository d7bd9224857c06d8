"""The invariants of docs/architecture.md, by their numbers there.

Invariants 5 and 7 need ranks, and are tested with their subjects in passes/ and runtime/abi/.
"""

import re
import subprocess

import pytest
from jobs import BUILT, HLOLINK, OPT, ROOT, RUNTIME, execute, succeeded


def code(*patterns):
    """Each matching file's text, without its comments and its Rust unit tests."""
    files = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert files, patterns
    return {
        str(path.relative_to(ROOT)): re.sub(
            r"(?m)^\s*(//|# ).*", "", path.read_text().split("#[cfg(test)]")[0]
        )
        for path in files
    }


def having(pattern, *files):
    return {name for name, text in code(*files).items() if re.search(pattern, text)}


def crates(package):
    command = ["cargo", "tree", "--locked", "-enormal", "--prefix=none", "-p", package]
    return {line.split()[0] for line in succeeded(execute(command, cwd=ROOT)).splitlines()}


def linked(path):
    """The libraries that a file needs, and the symbols that it leaves to them."""
    return subprocess.check_output(["readelf", "-dW", "--dyn-syms", path], text=True)


def test_1_only_the_contract_spells_a_call():
    spelling = r'"hlolink_(cpu_|cuda_(?!device)|\{\}_)|"hlolink:(\d|\{|")|"(group_ranks|amid_communication|_id)"'
    product = [
        "common/*/src/**/*.rs",
        "runtime/**/src/**/*.rs",
        "passes/src/**/*.rs",
        "dialect/src/**/*.rs",
        "tools/src/**/*.rs",
    ]
    found = having(spelling, *product, "python/src/*.rs", "python/hlolink/**/*.py")
    assert {name.rpartition("/")[0] for name in found} == {"common/contract/src"}


@pytest.mark.parametrize(
    ("package", "absent"),
    [
        ("hlolink-contract", "melior mlir-sys llvm-sys mpi mpi-sys cudarc"),
        ("hlolink-plans", "melior mlir-sys llvm-sys mpi mpi-sys hlolink-mpi-abi"),
        ("hlolink-runtime", "melior mlir-sys llvm-sys mpi mpi-sys"),
        ("hlolink-python", "melior mlir-sys llvm-sys mpi mpi-sys"),
        ("hlolink-passes", "mpi mpi-sys cudarc hlolink-runtime"),
        ("hlolink-dialect", "hlolink-passes hlolink-runtime"),
    ],
)
def test_2_what_a_crate_does_not_know(package, absent):
    known = crates(package)
    assert package in known and not known & set(absent.split())


def test_2_only_an_adapter_links_mpi_and_nothing_links_cuda_or_llvm():
    foreign = r"\[lib(mpi|cuda|nccl|nvrtc|LLVM|MLIR|taichi).*|UND (?:P?MPI_|cu[A-Z]|nccl|nvrtc|mlir|LLVM).*"
    for path in [RUNTIME, HLOLINK, OPT]:
        assert not re.search(foreign, linked(path)), path
    adapters = list(BUILT.glob("libhlolink_mpi_*.so"))
    assert adapters and all(re.search(foreign, linked(adapter)) for adapter in adapters)


def test_3_an_abi_only_decodes():
    """test_layers.py checks that no handler knows an ABI, and test_unsafe.py that none is unsafe."""
    entries = [f"runtime/src/abi/{name}.rs" for name in ["ffi", "legacy", "legacy_gpu", "original"]]
    assert having(r"\bhandlers::", *entries) == set(entries)
    assert having(r"\b(comm|transport|mpi|reduce)::(?!abort)", *entries) == set()


@pytest.mark.parametrize("options", ["", "abi=legacy", "platform=cuda"])
def test_4_lowered_modules_are_the_same_anywhere_and_lower_to_themselves(job, options):
    source = (ROOT / "tests/compat/0.1.0/source.mlir").read_text()
    lowered = []
    for name in ["here", "there"]:
        (job.folder / name).mkdir()
        cache = {
            "HLOLINK_CACHE_DIR": str(job.folder / name),
            "OMPI_COMM_WORLD_RANK": str(len(name)),
        }
        path = job.write(source, f"{name}/main.mlir")
        lowered.append(succeeded(execute([OPT, f"--hlolink-lower={options}", path], cache)))
    assert lowered[0] == lowered[1] == job.lower(lowered[0], options)


def test_6_lowering_loads_and_runs_nothing(job, compile_c):
    marker = job.folder / "ran"
    text = f"""#include <stdio.h>
    __attribute__((constructor)) static void mark(void) {{ fopen("{marker}", "w"); }}
    int f(void *call) {{ return 0; }}"""
    library = compile_c(job.write(text, "f.c"), "libf.so", "-shared", "-fPIC")
    for declaration in [f'extern @f {{library = "{library}"}}', 'source @f {file = "f.c"}']:
        call = "kernel.call @f() {side_effect} : () -> ()"
        lowered = job.lower(f"kernel.{declaration}\nfunc.func @main() {{ {call}\nreturn }}")
        assert not marker.exists()
        succeeded(job.launch(lowered))
        marker.unlink()


def test_8_cpp_is_only_a_bridge_to_mlir():
    folders = ["common", "dialect", "passes", "runtime", "tools", "python"]
    others = code(
        *(f"{folder}/**/*.{suffix}" for folder in folders for suffix in ["c", "cc", "cpp"])
    )
    assert all(re.search(r'#include "(mlir|llvm|Dialects)', text) for text in others.values())
    assert not any(name.startswith(("runtime", "python")) for name in others)
    assert having(r"RewritePattern\b|Rewriter|OpBuilder \w+\(", *others) == set()
    # A panic that reaches a plain `extern "C"` stops there.
    assert having("-unwind", *(f"{folder}/**/*.rs" for folder in folders)) == set()
