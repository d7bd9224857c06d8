"""The docs are current: their links lead somewhere, and their commands and snippets run."""

import re

import numpy as np
import pytest
import reference
from jobs import BUILT, ROOT, execute, function, kernel_call, mpirun, succeeded
from oracle import opt

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# A command that holds one of these is not run here.
NOT_RUN = {
    r"^make |demo\.sh": "CI runs these targets, and test_install.py the script",
    r"^tar |pip install|cargo install": "test_install.py runs these",
    r"check\.py": "test_gpu_bundle.py runs this script",
    r"--platform cuda|--collectives": "test_gpu_*.py and test_shard_map.py run these flags",
    r"srun|stablehlo-opt": "test_launchers.py runs srun, and stablehlo-opt is not installed",
}


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())
    return [(language, text) for language, text in found if language in languages]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_generated_pages_are_not_stale():
    for path, page in reference.pages().items():
        assert path.read_text() == page, f"{path.name} is stale; run `make docs`"


@each_page
def test_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name}" in PAGES[0].read_text()
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


@each_page
def test_modules_lower(page):
    modules = [text for _, text in blocks(page, "mlir") if "func.func" in text]
    modules = [module for module in modules if "dense<...>" not in module]
    lower = "--hlolink-lower" + "=platform=cuda" * (page.name == "gpu.md")
    assert [opt(module, lower).stderr for module in modules] == [""] * len(modules)


@pytest.mark.long
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name
)
def test_commands_run_and_print_what_is_shown(job, page):
    """In a folder with the page's own files, whose first line is their name, and a few stock ones."""
    x = np.ones(4, "f4")
    for name in ["in.mlir", "prog.mlir"]:
        job.write(function("%y0 = mpi.allreduce sum %x0 : tensor<4xf32>", [x], [x]), name)
    # A newcomer's pages must make their own.
    for rank in range(2 * (page.name not in ["README.md", "getting-started.md"])):
        np.save(job.folder / f"x{rank}.npy", x)
    for name in ["examples", "target"]:
        (job.folder / name).symlink_to(ROOT / name)
    for _, text in blocks(page, "mlir", "python"):
        if named := re.match(r"(?://|#) (\w+\.\w+)\n", text):
            job.write(text, named[1])

    start = f'PATH={BUILT}:$VIRTUAL_ENV/bin:$PATH; mpirun() {{ {mpirun("openmpi", 1)[0]} "$@"; }}\n'
    printed = ""
    for language, text in blocks(page, "sh", "text"):
        if language == "text":
            assert sorted(printed.splitlines()) == sorted(text.splitlines())
            continue
        commands = re.split(r"(?<![|\\])\n", text)
        script = "\n".join(one for one in commands if not re.search("|".join(NOT_RUN), one))
        shell = ["bash", "-eo", "pipefail", "-c", start + script]
        printed = succeeded(execute(shell, {"HLOLINK_CACHE_DIR": "cache"}, cwd=job.folder))


def test_the_c_kernel(job):
    [(_, text)] = blocks(ROOT / "docs/kernels.md", "c")
    job.write(text, "scale.c")
    x = np.float32([1, 2])
    body = kernel_call("scale", [x], [x], "constants = [3.0 : f32]")
    job.check(body, [[x]], [[3 * x]], 'kernel.source @scale {file = "scale.c"}\n')


def test_each_message_in_troubleshooting_is_in_the_source():
    folders = ["build", "common", "dialect", "passes", "python", "runtime", "tools"]
    files = [
        path
        for name in folders
        for suffix in ["rs", "py"]
        for path in (ROOT / name).rglob(f"*.{suffix}")
    ]
    source = re.sub(r"\\\n\s*", "", "".join(path.read_text() for path in files))
    rows = re.findall(r"(?m)^\| (`.*?`) \|", (ROOT / "docs/troubleshooting.md").read_text())
    messages = re.findall("`(.*?)`", "".join(rows))
    assert len(messages) > 25
    patterns = {text: ".*".join(map(re.escape, text.split("…"))) for text in messages}
    assert [text for text, pattern in patterns.items() if not re.search(pattern, source)] == []


def test_every_variable_and_c_function_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    files = [
        *ROOT.glob("*/src/**/*.rs"),
        *ROOT.glob("runtime/*/src/*.rs"),
        *ROOT.glob("python/**/*.py"),
    ]
    source = "".join(path.read_text() for path in files if path.parts[-3] != "build")
    variables = set(re.findall(r'(?<!env!\()(?<!c)"(HLOLINK_(?!LIBDIR)[A-Z_]+)"', source))
    header = (ROOT / "runtime/include/hlolink.h").read_text()
    functions = set(re.findall(r"(?m)^(?!typedef|static)\w.*\b(hlolink_\w+)\(", header))
    assert min(len(variables), len(functions)) > 8
    assert [name for name in variables | functions if name not in manual] == []


def test_the_lists_of_packages_agree():
    names = r"(?<![\w-])(?:[\w-]+-(?:dev|tools)|g\+\+)(?![\w-])"
    build, setup, page = (
        set(re.findall(names, (ROOT / path).read_text()))
        for path in ["build/build.rs", "scripts/setup.sh", "docs/getting-started.md"]
    )
    assert len(build) > 8 and build <= setup & page
