"""C that lowering compiles, and the cache that spares it the work."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jobs import (
    DOORS,
    HLOLINK,
    HOSTS,
    OPT,
    ROOT,
    execute,
    failed,
    function,
    kernel_call,
    kernel_calls,
    succeeded,
)

ONE = np.int32(1)
TIMES = '#include "factor.h"\nvoid f(void *y, void **in) { *(int *)y = FACTOR * *(int *)in[0]; }\n'
FROM_FILE = 'kernel.source @f {language = "c", file = "src/f.c", convention = "xla"}\n'
BODY = "kernel.func @g(%x: i32) outs(%y: memref<i32>) { %r = func.call @h(%x) : (i32) -> i32\nmemref.store %r, %y[] : memref<i32>\nkernel.return }\n"
HELPER = "func.func private @h(%x: i32) -> i32 { %k = arith.constant 2 : i32\n%r = arith.muli %k, %x : i32\nreturn %r : i32 }\n"


def calling(name, prelude):
    return function(kernel_call(name, [ONE], [ONE]), [ONE], [ONE], prelude)


class Project:
    """A source with a header, a cache of its own, and a compiler that counts its runs."""

    def __init__(self, job):
        self.job, self.cache, self.log = job, job.folder / "cache", job.write("", "log")
        (job.folder / "src").mkdir()
        job.write(TIMES, "src/f.c")
        job.write("#define FACTOR 2\n", "src/factor.h")
        self.cc = job.write(f'#!/bin/sh\necho >>{shlex.quote(str(self.log))}\nexec cc "$@"', "c c")
        self.cc.chmod(0o755)
        self.env = {"CC": str(self.cc), "HLOLINK_CACHE_DIR": str(self.cache)}

    def value(self, source=None):
        return self.job.run(source or calling("f", FROM_FILE), [[ONE]], 1, env=self.env)[0][0]

    def compilations(self):
        return len(self.log.read_text())

    def command(self, *words):
        return succeeded(execute([HLOLINK, "cache", *words], self.env))


@pytest.fixture
def project(job):
    job.folder /= "odd $name #1; -o"
    job.folder.mkdir()
    return Project(job)


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_files_text_and_variants(job, host, abi):
    library = ROOT / "tests/helpers/kernels/library.c"
    prelude = f"""
    kernel.source @histogram {{file = "{library}"}}
    kernel.source @parallel {{file = "{library}", symbol = "parallel_histogram"}}
    kernel.source @step {{convention = "xla", text = "#include <math.h>\\nvoid step(double *y, double **in) {{ *y = cbrt(**in); }}"}}
    kernel.source @gpu {{language = "cuda", file = "absent.cu"}}
    kernel.variants @either {{cpu = @histogram, cuda = @gpu}}\n"""
    values = np.arange(1_000_003, dtype=np.int32) % 7
    calls = kernel_calls(
        ("either", [np.int32([0, 0, 2])], [np.int32([2, 0, 1])], "grid = [1, 1, 1]"),
        ("parallel", [values], [np.bincount(values).astype(np.int32)]),
        ("step", [np.float64(8)], [np.float64(2)]),
    )
    job.check(*calls, prelude, abi, host=host)


@pytest.mark.parametrize("host", HOSTS)
def test_a_long_loop_gets_more_of_xlas_threads(job, kernels, host):
    calls = kernel_calls(("count_threads", [], [np.int32(2)]))
    job.check(*calls, kernels, host=host)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int f(void) {\\n  return oops;\\n}", "text:2:10: error"),
        ("int g(void);\\nint f(void) { return g(); }", "undefined reference to `g'"),
        ("static int f;\\nint g(void) { return f; }", "has no function 'f'; it exports g"),
    ],
)
def test_the_compilers_errors_are_at_the_op(job, text, message):
    error = failed(job.try_lower(calling("f", f'\nkernel.source @f {{text = "{text}"}}\n')))
    assert "main.mlir:2:1: error: 'kernel.source' op" in error and message in error


TEMPLATES = """#include <stdexcept>
#include <vector>
#include "hlolink.h"
#include "factor.h"
namespace ops {
template <class T> int times(const hlolink_call *call) {
  std::vector<T> x{*static_cast<const T *>(call->inputs[0].data)};
  if (x[0] < 0) throw std::domain_error(WHY);
  *static_cast<T *>(call->outputs[0].data) = FACTOR * x[0] + MORE + FLAG;
  return 0;
}
}
void both(void **out, const void **in) noexcept { *(int *)out[0] = *(int *)out[1] = *(const int *)in[0]; }
"""


def test_cpp_with_macros_and_folders(project):
    job = project.job
    job.write(TEMPLATES, "k.cc")
    options = 'language = "c++", file = "k.cc", include_dirs = ["src"]'
    options += ', defines = {MORE = 10, FLAG, WHY = "\\"$(no) -o x\\""}'
    prelude = f'kernel.source @f {{{options}, symbol = "ops::times<int>"}}\n'
    prelude += f'kernel.source @both {{{options}, convention = "xla"}}\n'
    job.check(*kernel_calls(("f", [ONE], [13 * ONE]), ("both", [ONE], [ONE, ONE])), prelude)
    assert "failed: $(no) -o x" in failed(job.launch(calling("f", prelude), [[-ONE]]))
    assert job.run(calling("f", prelude.replace("= 10", "= 20")), [[ONE]], 1) == [[23]]


@pytest.mark.parametrize("library", ["factor", "lib/libfactor.a", "lib/libfactor.so"])
def test_a_library_is_linked_and_is_in_the_key(project, library):
    job, folder = project.job, project.job.folder / "lib"
    folder.mkdir()
    text = "int factor(void); void f(int *y, int **in) { *y = factor() * **in; }"
    source = calling("f", f'kernel.source @f {{text = "{text}", convention = "xla", libraries = ["{library}"]}}\n')  # fmt: skip
    project.env["LIBRARY_PATH"] = str(folder)
    for factor in [5, 6]:
        code = job.write(f"int factor(void) {{ return {factor}; }}", "lib/factor.c")
        if library.endswith(".so"):
            succeeded(execute(["cc", "-shared", "-fPIC", code, "-o", folder / "libfactor.so"]))
        else:
            succeeded(execute(["cc", "-c", "-fPIC", code], cwd=folder))
            succeeded(execute(["ar", "r", "libfactor.a", "factor.o"], cwd=folder))
        assert project.value(source) == project.value(source) == factor
    assert project.compilations() == 2


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ("", "void f(float *y, float **in) {}", 'the convention "hlolink"'),
        (', convention = "xla"', "#include <hlolink.h>\\nint f(const hlolink_call *c) { return 0; }", 'the convention "xla"'),
        (', language = "c++"', "void f(void *y, void **in) {}", 'the convention "hlolink"'),
        (', language = "c++", convention = "xla"', "int f(void *) { return 0; }", 'the convention "xla"'),
        (', language = "c++", symbol = "f); int g("', "", "which is no C++ name"),
        (', libraries = ["absent"]', "int f(void) { return 0; }", "-labsent"),
        (', libraries = ["-fplugin=x.so"]', "", "cannot find the library '/"),
        (', include_dirs = ["-fplugin=x"]', "", "cannot find the folder '/"),
        ("", "#include <absent.h>", "absent.h"),
    ],
)  # fmt: skip
def test_what_is_missing_or_does_not_match_is_an_error_at_the_op(job, options, text, message):
    error = failed(job.try_lower(calling("f", f'kernel.source @f {{text = "{text} "{options}}}\n')))
    assert "main.mlir:1:1: error: 'kernel.source' op" in error and message in error


def test_no_shell_runs_and_a_missing_compiler_is_named(project):
    marker, source = project.job.folder.parent / "ran", calling("f", FROM_FILE)
    error = failed(project.job.try_lower(source, CC=f"$(touch {marker})"))
    assert "cannot start the C compiler '$(touch'" in error and not marker.exists()


def test_a_warm_cache_starts_no_compiler_and_the_module_needs_neither(project):
    job, source = project.job, calling("f", FROM_FILE)
    lowered = job.lower(source, **project.env)
    assert job.lower(source, **project.env) == lowered and project.compilations() == 1
    assert job.lower(source, HLOLINK_CACHE_DIR="/dev/null/unwritable") == lowered
    assert job.lower(source, "cpu=x86-64", **project.env) != lowered
    project.cc.write_text(project.cc.read_text() + "\n# A new version.")
    job.lower(source, **project.env)
    assert project.compilations() == 3
    project.command("clear")
    project.cc.unlink()
    assert project.value(lowered) == 2


def test_nothing_goes_stale(project):
    job = project.job
    assert project.value() == 2
    job.write("#define FACTOR 3\n", "src/factor.h")
    assert project.value() == 3
    # A header that was found on the search path, and one that then appears in front of it.
    (job.folder / "src/factor.h").rename(job.folder / "factor.h")
    project.env["CPATH"] = str(job.folder)
    assert project.value() == 3
    job.write("#define FACTOR 4\n", "src/factor.h")
    assert project.value() == 4
    (job.folder / "src/factor.h").unlink()
    job.write(
        TIMES.replace('#include "factor.h"', '#define NAME "factor.h"\n#include NAME'), "src/f.c"
    )
    assert project.value() == 3
    job.write("#define FACTOR 5\n", "src/factor.h")
    assert project.value() == 5
    assert project.value(calling("g", BODY + HELPER)) == 2
    assert project.value(calling("g", BODY + HELPER.replace("constant 2", "constant 3"))) == 3


def test_eight_processes_on_an_empty_cache_and_then_damaged_entries(project):
    calls = kernel_calls(("f", [ONE], [ONE]), ("g", [ONE], [ONE]))[0]
    path = project.job.write(function(calls, [ONE] * 2, [ONE] * 2, FROM_FILE + BODY + HELPER))

    def lower(_=None):
        return succeeded(execute([OPT, "--hlolink-lower", path], project.env))

    with ThreadPoolExecutor(8) as pool:
        [lowered] = set(pool.map(lower, range(8)))
    whole = {entry: entry.read_bytes() for entry in project.cache.iterdir()}
    assert project.command("count") == "2\n" and len(whole) == 3
    for entry, stored in whole.items():
        entry.write_bytes(stored[: len(stored) // 2])
        assert lower() == lowered and entry.read_bytes() == stored


def test_listing_and_clearing(project):
    assert (project.command("count"), project.command("list")) == ("0\n", "")
    odd = BODY.replace("@g", '@"../../up\\0A"')
    assert project.value(calling('"../../up\\0A"', odd + HELPER)) == project.value() == 2
    assert [line.split()[0] for line in project.command("list").splitlines()] == [
        "../../up\\n",
        "f",
    ]
    (project.cache / "notes.txt").write_text("mine")
    assert project.command("clear", "f", "notes.txt") == "deleted 1\n"
    assert project.command("count") == "1\n"
    assert project.command("clear") == "deleted 1\n"
    assert [path.name for path in project.cache.iterdir()] == ["notes.txt"]


@pytest.mark.long
def test_more_kernels_than_descriptors(job):
    """Each is a library of its own with the same symbol, so one taken for another gives a wrong value."""
    count = 70
    code = "void f(void *y, void **in) {{ *(int *)y = {}; }}"
    prelude = ""
    for i in range(count):
        job.write(code.format(i), f"k{i}.c")
        prelude += f'kernel.source @k{i} {{file = "k{i}.c", symbol = "f", convention = "xla"}}\n'
    body, inputs, expected = kernel_calls(*((f"k{i}", [], [np.int32(i)]) for i in range(count)))
    for host in HOSTS:
        job.check(body, inputs, expected, prelude, host=host, launcher=["prlimit", "--nofile=64"])
