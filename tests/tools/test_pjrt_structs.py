"""The host's PJRT structs agree, field by field, with the header in the CPU plugin's wheel.

Each Rust struct is `repr(C)`, so a C++ struct with the same fields has its layout. The C++ compiler
compares that one with the header's.
"""

import re
from pathlib import Path
from typing import NamedTuple

from jobs import ROOT, execute, succeeded
from xla_plugins import xla_cpu_pjrt

SOURCE = (ROOT / "tools/src/host/pjrt/structs.rs").read_text()
INTEGERS = {"usize": "size_t", "c_int": "int", "i64": "int64_t"}


class Struct(NamedTuple):
    """A Rust struct under the header's name for it, with each field's name and Rust type."""

    name: str
    fields: list[tuple[str, str]]


def fields(body):
    return re.findall(r"(?m)^ *(?:pub )?(?:r#)?(\w+): (.*),$", body)


def header_fields():
    [body] = re.findall(r"(?s)pub struct Headed<T> \{(.*?)\}", SOURCE)
    return [field for field in fields(body) if field[1] != "T"]


def functions():
    """Each function's name, its place in the table, and its arguments."""
    rows = re.findall(r"(?s)(PJRT_\w+) @ (\d+), \d+: \w+ \{(.*?)\}", SOURCE)
    assert len(rows) == len(re.findall(r"@ \d", SOURCE)) > 0
    return [
        (name, place, Struct(f"{name}_Args", header_fields() + fields(body)))
        for name, place, body in rows
    ]


def other_structs():
    """All but `Headed` and the table of functions."""
    pattern = r"/// `(PJRT_\w+)`(.*)\n#\[repr\(C\)\]\npub struct \w+ \{([^}]*)\}"
    found = re.findall(pattern, SOURCE)
    assert len(found) == len(re.findall(r"(?m)^pub struct", SOURCE)) - 2
    return [
        Struct(name, (header_fields() if "after its header" in note else []) + fields(body))
        for name, note, body in found
    ]


def cpp_type(rust):
    return "void *" if rust == "Handle" or rust.startswith("*") else INTEGERS[rust]


def mirror(struct):
    members = "".join(f"  {cpp_type(rust)} {name};\n" for name, rust in struct.fields)
    return f"struct Rust_{struct.name} {{\n{members}}};\n"


def agreement(struct):
    theirs, ours = struct.name, f"Rust_{struct.name}"
    conditions = [f"sizeof({theirs}) == sizeof({ours})"]
    for name, _ in struct.fields:
        their_type, our_type = f"decltype({theirs}::{name})", f"decltype({ours}::{name})"
        conditions += [
            f"offsetof({theirs}, {name}) == offsetof({ours}, {name})",
            f"sizeof({their_type}) == sizeof({our_type})",
            f"std::is_pointer_v<{their_type}> == std::is_pointer_v<{our_type}>",
        ]
    return conditions


def check(job, conditions, declarations=""):
    includes = '#include <cstddef>\n#include <type_traits>\n#include "pjrt_c_api.h"\n'
    checks = "".join(f"static_assert({condition});\n" for condition in conditions)
    source = job.write(includes + declarations + checks, "check.cc")
    folder = Path(xla_cpu_pjrt.__file__).parent / "include"
    succeeded(
        execute(["c++", "-std=c++17", "-fpermissive", "-fsyntax-only", f"-I{folder}", source])
    )


def test_each_field_has_the_headers_place_size_and_kind(job):
    structs = other_structs() + [arguments for _, _, arguments in functions()]
    conditions = [condition for struct in structs for condition in agreement(struct)]
    check(job, conditions, "".join(map(mirror, structs)))


def test_each_function_has_its_place_in_the_table(job):
    [body] = re.findall(r"(?s)pub struct Table \{(.*?)\}", SOURCE)
    types = {"pjrt_api_version": "PJRT_Api_Version", "functions": "void *"}
    members = [f"{cpp_type(rust)} {name};" for name, rust in header_fields()]
    members += [f"{types[name]} {name};" for name, _ in fields(body)]
    conditions = ["offsetof(PJRT_Api, pjrt_api_version) == offsetof(Table, pjrt_api_version)"]
    conditions += [
        f"offsetof(PJRT_Api, {name}) == offsetof(Table, functions) + {place} * sizeof(void *)"
        for name, place, _ in functions()
    ]
    check(job, conditions, f"struct Table {{ {' '.join(members)} }};\n")


def test_each_code_is_the_headers(job):
    codes = re.findall(r"/// `(PJRT_\w+)`\n(?:pub )?const \w+: c_int = (\d+);", SOURCE)
    assert len(codes) == SOURCE.count(": c_int = ") > 0
    check(job, [f"{name} == {code}" for name, code in codes])


def test_the_zeroed_options_cover_the_headers(job):
    [words] = re.findall(r"pub type ExecuteOptions = \[usize; (\d+)\];", SOURCE)
    words = int(words) + len(header_fields())
    check(job, [f"sizeof(PJRT_ExecuteOptions) <= {words} * sizeof(size_t)"])
