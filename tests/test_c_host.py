"""examples/host: a C program that hosts the runtime through its header alone."""

import sys

import pytest
from jobs import FAMILIES, ROOT, RUNTIME, execute, mpirun, succeeded


def test_alone(c_host):
    assert succeeded(execute([c_host])) == "rank 0 of 1: 1 100\n"


@pytest.mark.parametrize("family", FAMILIES)
def test_on_three_ranks(c_host, family):
    lines = succeeded(execute([*mpirun(family, 3), c_host])).splitlines()
    assert sorted(lines) == [f"rank {rank} of 3: 14 300" for rank in range(3)]


def test_the_header_is_also_cpp(job):
    source = job.write("#include <hlolink.h>\n", "empty.cc")
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only"]
    succeeded(execute(["c++", *flags, f"-I{ROOT}/runtime/include", source]))


def test_a_lone_rank_does_not_call_an_mpi_that_has_ended():
    script = f"""import ctypes
runtime, text = ctypes.CDLL("{RUNTIME}"), ctypes.create_string_buffer(4096)
print(runtime.hlolink_init(), runtime.hlolink_finalize(), runtime.hlolink_describe(text, 4096))"""
    run = [*mpirun("openmpi", 1), sys.executable, "-c", script]
    assert succeeded(execute(run, {"HLOLINK_MPI_LIBRARY": "libmpi.so.40"})) == "0 0 0\n"
