"""Which Python files may import which."""

import ast
import graphlib
import importlib.util

import pytest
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


def import_graph(package):
    """For each module of a package, those of its modules that it imports."""
    files = {}
    for path in package.rglob("*.py"):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        files[name.removesuffix(".__init__")] = path
    # The extension module imports nothing.
    graph = {f"{package.name}._native": set()}
    known = {*files, *graph}
    for module, path in files.items():
        folder = ".".join(path.parent.relative_to(package.parent).parts)
        graph[module] = set()
        for name in imported(path):
            name = importlib.util.resolve_name(name, folder)
            source = name if name in known else name.rpartition(".")[0]
            # Python first runs each package above it, but those above the importer have started.
            above = {one for one in known if source.startswith(f"{one}.")}
            started = {one for one in known if f"{module}.".startswith(f"{one}.")}
            graph[module] |= ({source} & known) | (above - started)
    return graph


def test_the_python_package_has_no_cycle():
    graph = import_graph(ROOT / "python/hlolink")
    assert "hlolink._mpi" in graph["hlolink._ops"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "back",
    [
        "from .. import a",
        "from .. import name_in_init",
        "import p.a",
        "def f():\n    from ..a import name",
        "if TYPE_CHECKING:\n    from p.a import Name",
    ],
)
@pytest.mark.parametrize("file", ["sub/b.py", "sub/__init__.py"])
def test_a_cycle_is_found_however_it_is_spelled(tmp_path, file, back):
    texts = {"__init__.py": "from . import a", "a.py": "from .sub.b import name"}
    texts |= {"sub/__init__.py": "", "sub/b.py": "", file: back}
    (tmp_path / "p/sub").mkdir(parents=True)
    for name, text in texts.items():
        (tmp_path / "p" / name).write_text(text)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(tmp_path / "p")).prepare()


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
