"""The GPU bundle, run on the stand-ins from a copy in another folder."""

import functools
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import standin
from jobs import BUILT, ROOT, execute, failed, succeeded

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("bundle")]

MPICH_5 = ROOT / "target/mpich5"
ISOLATE = ["unshare", "--mount", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
ROW = re.compile(r"^([\w-]+/\S+) +(right|not run|[A-Z]+) +[\d.]+ s  (.+?)(?:  +(.*))?$", re.M)
# The stand-in builds each kernel with a C++ compiler, on a machine that may be busy.
PATIENT = ["--patience=300", "--budget=900"]


class Row(NamedTuple):
    verdict: str
    route: str
    note: str


class Run(NamedTuple):
    status: int
    report: str
    rows: dict[str, Row]

    def section(self, name):
        prefix = f"{name}/"
        return {key.removeprefix(prefix): row for key, row in self.rows.items() if key.startswith(prefix)}  # fmt: skip

    def verdicts(self):
        return {name: row.verdict for name, row in self.rows.items()}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Nothing is left where it was built."""
    folder = tmp_path_factory.mktemp("bundle")
    succeeded(execute([sys.executable, ROOT / "benches/gpu/bundle.py", folder / "first"], deadline=600))  # fmt: skip
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def bundle(built, tmp_path):
    """A copy that a test may change. As some ways of copying do, it drops the permissions."""
    return shutil.copytree(built, tmp_path / "a copy", copy_function=shutil.copyfile)


@functools.cache
def bare_machine():
    """A prefix for a command that has no network, no other MPI and none of our tools."""
    if execute([*ISOLATE, "true"]).returncode != 0:
        pytest.skip("no namespace is allowed here, so the system's MPI cannot be hidden")
    patterns = ["lib/*/libmpi*.so*", "lib/*/libuc[pstm].so*", "lib/*/libfabric.so*", "bin/mpi*", "bin/hydra*"]  # fmt: skip
    files = {file.resolve() for one in patterns for file in Path("/usr").glob(one) if file.is_file()}  # fmt: skip
    mounts = [f"mount --bind /dev/null {shlex.quote(str(file))}" for file in files]
    mounts += [f"mount -t tmpfs none {shlex.quote(str(folder))}" for folder in [MPICH_5, BUILT]]
    return [*ISOLATE, "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"]


def check(bundle, *flags, gpus=1, env=None):
    env = standin.environment("nccl") | {"STANDIN_DEVICES": str(gpus)} | (env or {})
    command = [*bare_machine(), sys.executable, bundle / "check.py", *PATIENT, *flags]
    done = execute(command, env, deadline=960, cwd=bundle.parent)
    report = (bundle.parent / "report.txt").read_text()
    assert "Traceback" not in done.stderr, done.stderr
    rows = {name: Row(*columns) for name, *columns in ROW.findall(report)}
    return Run(done.returncode, report, rows)


def passed(run):
    assert run.status == 0 and "\nPASSED" in run.report, run.report
    return run


def call_instead(bundle, job, module, symbol):
    """Has a case of one f32 tensor call a function of the C library."""
    file = bundle / "modules" / module
    tensor = re.search(r"@main\(%\w+: (tensor<\w+>)", file.read_text())[1]
    source = f"""kernel.extern @{symbol} {{library = "libc.so.6"}}
    func.func @main(%x: {tensor}) -> {tensor} {{
      %y = kernel.call @{symbol}(%x) : ({tensor}) -> {tensor}
      return %y : {tensor}
    }}"""
    file.write_text(job.lower(source, "platform=cuda"))


def processes_of(bundle):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file] if os.fsencode(bundle) in file.read_bytes() else []
        except OSError:
            continue
    return found


def test_it_is_small_calls_every_target_and_assembles(built, tmp_path):
    assert sum(path.stat().st_size for path in built.rglob("*")) < 50e6
    lowered = "".join(path.read_text() for path in built.rglob("*.mlir"))
    runtime = (built / "site/hlolink/lib/libhlolink_runtime.so").resolve()
    script = f"""import ctypes, jaxlib_host
runtime, count = ctypes.CDLL({str(runtime)!r}), ctypes.c_size_t()
runtime.hlolink_targets.restype = ctypes.POINTER(jaxlib_host.Target)
print(*(t.name.decode() for t in runtime.hlolink_targets(ctypes.byref(count))[:count.value] if t.platform == b"CUDA"))"""
    targets = succeeded(execute([sys.executable, "-c", script])).split()
    assert set(re.findall(r"custom_call @(\w+)", lowered)) == set(targets)
    images = standin.images(lowered)
    assert len(images) > 8
    for ptx in images:
        assert standin.assemble(ptx, "sm_90", tmp_path)


def test_all_of_it_with_two_ranks_on_one_gpu(bundle):
    # More variables than the launcher takes.
    many = {f"VARIABLE_{index}": "it's $here" for index in range(300)}
    run = passed(check(bundle, "--timing=small", env=many))
    assert all(str(bundle) in file for file in re.findall(r"loaded: (.*lib(?:mpi|hlolink).*)", run.report))  # fmt: skip
    assert f"loaded: {bundle}/mpi/lib/libmpi.so.12" in run.report and "ranks per node: 2" in run.report  # fmt: skip

    staged = run.section("staged")
    assert len(staged) > 50 and {row.verdict for row in staged.values()} == {"right"}
    assert {name for name, row in staged.items() if row.route != "staged"} == {"rank_size_barrier"}
    for route, reason in [("nccl", "two ranks share a GPU"), ("direct", "CUDA-aware")]:
        rows = run.section(route)
        assert rows.keys() == staged.keys() and f"route {route}: no row took it" in run.report
        assert all(row.verdict == "not run" and reason in row.note for row in rows.values())
    assert "which are local copies and test no route" in run.report
    assert {row.route for row in run.section("one-rank").values()} == {"none (one rank)"}
    # A call that had been lowered for the CPU would name one of the host's routes.
    assert {row.route for row in run.section("python").values()} == {"staged"}

    others = {name for name, row in run.rows.items() if row.verdict != "right"}
    assert {name for name in others if not name.startswith(("nccl/", "direct/"))} == {
        "examples/train",
        "examples/numba_operator",
        "examples/sharded",
        "python-kernels/taichi_operator",
        "legacy-kernels/taichi",
    }
    for results in ["zeroed", "uninitialized"]:
        assert re.search(r"times XLA's own .* aim of 1.2 (met|missed)", run.rows[f"timing/launch_{results}"].note)  # fmt: skip
        assert re.search(r"of a copy's .* aim of 85% (met|missed)", run.rows[f"timing/bandwidth_{results}"].note)  # fmt: skip


def test_the_other_routes_with_two_gpus_and_a_cuda_aware_mpi(bundle, compile_c):
    libraries = [f"-L{bundle}/mpi/lib", "-l:libmpi.so.12", f"-Wl,-rpath,{bundle}/mpi/lib", standin.build() / "libcuda.so.1"]  # fmt: skip
    flags = ["-w", "-shared", "-fPIC", f"-I{MPICH_5}/include", *libraries]
    aware = compile_c(standin.HERE / "aware_mpi.c", "libaware.so", *flags)
    only = "--only=^(nccl|direct)/(?!heat|spiking)"
    run = passed(check(bundle, only, "--timing=none", f"--mpi-library={aware}", gpus=2))
    assert set(run.verdicts().values()) == {"right"}
    for route in ["nccl", "direct"]:
        assert run.rows[f"{route}/allgather"].route == route
        # Neither has a sum of 16-bit integers, and the row must not claim it.
        assert run.rows[f"{route}/allreduce_sum_i16"].route == "staged"
    assert run.rows["nccl/allreduce"].route == "nccl"


def test_each_fault_gets_its_row_and_the_rest_still_run(bundle, job):
    modules = bundle / "modules/calls/2"
    call_instead(bundle, job, "calls/2/allreduce.mlir", "abort")
    shutil.copy(modules / "bcast.mlir", modules / "scan.mlir")
    (modules / "gather.mlir").write_text("no module")
    run = check(bundle, "--only=^staged/(allreduce|scan|bcast|gather|scatter)$")
    assert run.verdicts() == {
        "staged/allreduce": "CRASHED",
        "staged/scan": "WRONG",
        "staged/bcast": "right",
        "staged/gather": "FAILED",
        "staged/scatter": "right",
    }
    assert re.match(r"rank \d: result 0 differs in \d+ of", run.rows["staged/scan"].note)
    assert "Fatal Python error: Aborted" in run.rows["staged/allreduce"].note
    assert re.search(
        r"# What staged/allreduce printed\n(.+\n)*rank .: .*lowered_host.py", run.report
    )
    assert run.status == 1 and "NOT PASSED: 2 right, 1 WRONG, 1 FAILED, 1 CRASHED" in run.report


def test_a_wrong_kernel_gets_no_figure(bundle):
    only = "--only=^kernels/func_matmul|^timing/launch_zeroed|^python-kernels/body$"
    run = check(bundle, only, "--timing=small", env={"STANDIN_IGNORE": "cuLaunchKernel"})
    assert list(run.verdicts().values()) == ["WRONG"] * 3
    assert run.status == 1 and "aim of" not in run.report


def test_a_case_that_hangs_is_ended(bundle, job):
    call_instead(bundle, job, "calls/2/allreduce.mlir", "pause")
    run = check(bundle, "--only=^staged/allreduce(_sum_i8)?$", "--patience=8")
    assert run.verdicts() == {"staged/allreduce": "HUNG", "staged/allreduce_sum_i8": "right"}
    assert run.status == 1 and processes_of(bundle) == []


def test_the_budget_ends_a_run(bundle, job):
    call_instead(bundle, job, "calls/2/allreduce.mlir", "pause")
    run = check(bundle, "--only=^(staged|legacy)/allreduce$", "--budget=4")
    assert set(run.rows.values()) == {Row("not run", "-", "the run was out of time")}
    assert run.status == 1 and len(run.rows) == 2 and processes_of(bundle) == []


def test_an_mpi_that_does_not_start_leaves_the_rest(bundle):
    (bundle / "mpi/lib/mpich/libucp.so.0").unlink()
    run = check(bundle, "--only=^(staged|one-rank)/bcast$")
    assert run.verdicts() == {"staged/(start)": "FAILED", "staged/bcast": "not run", "one-rank/bcast": "right"}  # fmt: skip
    assert run.status == 1 and "route staged: no row took it" in run.report


def test_a_sanitizers_finding_is_a_fault(bundle, tmp_path):
    """This sanitizer only runs the rank as its child, and has a finding if the rank is alone."""
    sanitizer = tmp_path / "bin/compute-sanitizer"
    sanitizer.parent.mkdir()
    sanitizer.write_text("""#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
echo "========= COMPUTE-SANITIZER"
"$@"
status=$?
[ -n "$PMI_RANK" ] || { echo "========= Invalid __global__ write of size 4 bytes"; exit 99; }
echo "========= ERROR SUMMARY: 0 errors"
exit $status
""")
    sanitizer.chmod(0o755)
    env = {"PATH": f"{sanitizer.parent}:{os.environ['PATH']}"}
    run = check(bundle, "--sanitize", "--only=^timing|^kernels/func_dot|^staged/bcast$", env=env)
    [note] = [row.note for row in run.section("kernels").values() if row.verdict.isupper()]
    assert run.status == 1 and note == "compute-sanitizer: Invalid __global__ write of size 4 bytes"
    assert run.rows["staged/bcast"].verdict == "right" and not run.section("timing")


@pytest.mark.parametrize(
    ("flag", "env", "message"),
    [
        ("--only=nothing", {}, "no section/case matches nothing"),
        ("--only=(", {}, "is no regular expression"),
        ("--budget=nan", {}, "is not between 0 and"),
        ("--report=absent/report.txt", {}, "No such file or directory"),
        ("--sanitize", {"PATH": ""}, "compute-sanitizer is not on the PATH"),
        ("--ranks=2", {"PMI_SIZE": "2"}, "run it without mpirun"),
    ],
)
def test_bad_use_is_refused(built, tmp_path, flag, env, message):
    error = failed(execute([sys.executable, "-B", built / "check.py", flag], env, cwd=tmp_path))
    assert message in error and "Traceback" not in error
