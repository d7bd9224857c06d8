"""Which Python files may import which."""

import ast

from jobs import HELPERS, ROOT


def imported(path):
    """Each dotted name that a file imports, in functions too. `from a import b` gives `a.b`."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            names |= {start + alias.name for alias in node.names}
    return names


def module_names(folder):
    """The names by which the files under a folder could be imported, from it or from the root."""
    files = [path.relative_to(folder).with_suffix("") for path in folder.rglob("*.py")]
    return {folder.name} | {part for file in files for part in file.parts}


def test_no_test_or_helper_imports_a_test_or_a_benchmark():
    benchmarks = module_names(ROOT / "benches")
    helpers = {path.stem for path in HELPERS.glob("*.py")}
    assert "harness" in benchmarks and not helpers & benchmarks
    forbidden = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in (ROOT / "tests").rglob("*.py")
        for name in imported(path)
        if name.split(".")[0] in benchmarks
        or any(part.startswith("test_") or part == "conftest" for part in name.split("."))
    ]
    assert forbidden == []


def test_helpers_are_kept_apart_from_tests():
    frozen = set(ROOT.glob("tests/compat/*/*.py"))
    files = set(ROOT.glob("tests/**/*.py")) - frozen - {ROOT / "tests/conftest.py"}
    tests = {path for path in files if path.name.startswith("test_")}
    assert files - tests == set(HELPERS.rglob("*.py"))
