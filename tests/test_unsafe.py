"""Each crate and module that needs no `unsafe` forbids it."""

import re

import pytest
from jobs import ROOT

FORBID = "#![forbid(unsafe_code)]"


def children(file):
    """The files of the modules that a file declares."""
    names = re.findall(r"(?m)^(?:pub(?:\(\w+\))? )?mod (\w+);", file.read_text())
    folder = file.with_suffix("") if file.with_suffix("").is_dir() else file.parent
    candidates = [folder / path for name in names for path in [f"{name}.rs", f"{name}/mod.rs"]]
    candidates += [file.parent / path for path in re.findall(r'#\[path = "(.*)"', file.read_text())]
    return [path for path in candidates if path.exists()]


def needs_unsafe(file):
    code = re.sub(r"//.*", "", file.read_text())
    # The runtime's `call!` is a call of MPI.
    return bool(re.search(r"\b(unsafe\b|call!)", code)) or any(map(needs_unsafe, children(file)))


def lacking(file):
    """The outermost modules from this one down that could forbid `unsafe`, and do not."""
    if needs_unsafe(file):
        return [found for child in children(file) for found in lacking(child)]
    return [] if FORBID in file.read_text() else [str(file.relative_to(ROOT))]


MANIFESTS = [*ROOT.glob("*/Cargo.toml"), *ROOT.glob("*/*/Cargo.toml")]
CRATES = sorted(str(manifest.parent.relative_to(ROOT)) for manifest in MANIFESTS)


@pytest.mark.parametrize("crate", CRATES)
def test_what_needs_none_forbids_it(crate):
    patterns = ["build.rs", "src/lib.rs", "src/main.rs", "src/bin/*.rs"]
    roots = [file for pattern in patterns for file in (ROOT / crate).glob(pattern)]
    assert roots
    assert [found for root in roots for found in lacking(root)] == []
