"""The runtime in a process that it does not own: beside mpi4py, on other threads, and at exit."""

import glob
import sys

import pytest
from jobs import ROOT, RUNTIME, each_family, execute, failed, mpirun, succeeded

pytestmark = each_family


@pytest.fixture
def launch(tmp_path):
    # mpi4py's wheel asks for MPICH by its usual name, and Debian gives it another.
    for library in glob.glob("/usr/lib/*/libmpich.so.12"):
        (tmp_path / "libmpi.so.12").symlink_to(library)

    def launch(scenario, family, ranks=2, **env):
        env |= {"LD_LIBRARY_PATH": str(tmp_path)}
        env["MPI4PY_LIBMPI"] = {"openmpi": "libmpi.so.40", "mpich": "libmpi.so.12"}[family]
        guest = [sys.executable, ROOT / "tests/helpers/guest.py", scenario]
        return execute([*mpirun(family, ranks), *guest], env)

    return launch


def test_mpi4py_hands_over_a_communicator(launch, family):
    succeeded(launch("mpi4py_first", family, ranks=4))


@pytest.mark.parametrize(
    "scenario",
    [
        "mpi4py_second",
        "mpi4py_finalizes",
        "second_thread",
        "forked_child",
        "original_sum",
        "kernel_error_alone",
    ],
)
def test_what_works(launch, family, scenario):
    succeeded(launch(scenario, family))


def test_work_that_is_queued_at_exit_is_done(launch, family):
    done = launch("unread", family, HLOLINK_LOG="1")
    succeeded(done)
    assert done.stderr.count("mpi.allreduce") == 6


@pytest.mark.parametrize("scenario", ["funneled", "kernel_error_skips_a_call"])
def test_a_rank_that_skipped_a_call_ends_the_job_though_the_host_caught_the_error(
    launch, family, scenario
):
    error = failed(launch(scenario, family))
    assert "refused\n" in error and "ending the job" in error and "Traceback" not in error


def test_a_lone_rank_does_not_call_an_mpi_that_has_ended(family):
    script = f"""import ctypes
runtime, text = ctypes.CDLL("{RUNTIME}"), ctypes.create_string_buffer(4096)
print(runtime.hlolink_init(), runtime.hlolink_finalize(), runtime.hlolink_describe(text, 4096))"""
    run = [*mpirun(family, 1), sys.executable, "-c", script]
    library = {"openmpi": "libmpi.so.40", "mpich": "libmpich.so.12"}[family]
    assert succeeded(execute(run, {"HLOLINK_MPI_LIBRARY": library})) == "0 0 0\n"
