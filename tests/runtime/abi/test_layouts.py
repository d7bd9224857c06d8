"""The structs and codes that Rust spells out agree with the C headers that they mirror."""

import importlib.util
import re
from pathlib import Path

import jax
import pytest
from jobs import ROOT, RUNTIME, execute, succeeded
from xla_plugins import xla_cpu_pjrt


@pytest.fixture
def holds(job):
    def holds(header, conditions, *folders):
        assert len(conditions) > 10
        checks = "".join(f"static_assert({condition});\n" for condition in conditions)
        source = job.write(f'#include <cstddef>\n#include "{header}"\n{checks}', "check.cc")
        includes = [f"-I{folder}" for folder in folders]
        succeeded(
            execute(["c++", "-std=c++17", "-fpermissive", "-fsyntax-only", *includes, source])
        )

    return holds


def rows(path, pattern):
    return re.findall(pattern, (ROOT / path).read_text())


def xla_name(dtype):
    return "PRED" if dtype == "I1" else re.sub("^UI", "U", re.sub("^I", "S", dtype))


@pytest.mark.jax_version
def test_xla_ffi(holds):
    offsets = rows("runtime/src/abi/xla.rs", r"= (XLA_\w+)\.(\w+) @ (\d+)")
    codes = rows("common/contract/src/dtype.rs", r"\n    (\w+) = (\d+),")
    conditions = [f"offsetof({name}, {field}) == {offset}" for name, field, offset in offsets]
    conditions += [f"XLA_FFI_DataType_{xla_name(name)} == {code}" for name, code in codes]
    holds("xla/ffi/api/c_api.h", conditions, jax.ffi.include_dir())
    holds("hlolink.h", [f"HLOLINK_{n} == {code}" for n, code in codes], ROOT / "runtime/include")


def test_pjrt(holds):
    functions = rows("tools/src/host/pjrt/api.rs", r"(PJRT_\w+) @ (\d+), (\d+):")
    codes = rows("tools/src/dtypes.rs", r'DType::(\w+) => \(.*", (\d+)\)')
    conditions = [
        f"offsetof(PJRT_Api, {name}) == 40 + 8 * {place} && sizeof({name}_Args) == {size}"
        for name, place, size in functions
    ]
    conditions += [f"PJRT_Buffer_Type_{xla_name(name)} == {code}" for name, code in codes]
    holds("pjrt_c_api.h", conditions, Path(xla_cpu_pjrt.__file__).parent / "include")


def test_taichi(holds):
    offsets = rows("runtime/src/kernel/taichi/api.rs", r"= (Ti\w+)\.(\w+) @ (\d+)")
    conditions = [f"offsetof({name}, {field}) == {offset}" for name, field, offset in offsets]
    [names] = rows("common/taichi/src/signature.rs", r"\[(F16, .*)\]")
    names = names.replace("I1,", "U1,").replace("UI", "U").split(", ")
    conditions += [f"TI_DATA_TYPE_{name} == {code}" for code, name in enumerate(names)]
    wheel = Path(importlib.util.find_spec("taichi").origin).parent
    conditions += ["sizeof(TiArgument) == 160"]
    holds("taichi/taichi_core.h", conditions, wheel / "_lib/c_api/include")


def test_the_runtime_exports_the_header_and_links_only_the_system():
    declared = set(
        rows("runtime/include/hlolink.h", r"\n(?!static|typedef)\w.*\b(hlolink_\w+)\(.*;")
    )
    assert set(re.findall(r" T (\w+)", succeeded(execute(["nm", "-D", RUNTIME])))) == declared
    needed = re.findall(r"NEEDED\s+(\S+)", succeeded(execute(["objdump", "-p", RUNTIME])))
    assert needed and all(re.match(r"lib(c|m|dl|pthread|gcc_s)\.|ld-", name) for name in needed)
