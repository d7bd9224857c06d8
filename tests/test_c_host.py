"""examples/host: a C program that hosts the runtime through its header alone."""

import pytest
from jobs import BUILT, FAMILIES, ROOT, execute, mpirun, succeeded


@pytest.fixture(scope="module")
def host(compile_c):
    flags = ["-std=c11", "-Wextra", f"-L{BUILT}", f"-Wl,-rpath,{BUILT}", "-lhlolink_runtime"]
    return compile_c(ROOT / "examples/host/host.c", "host", *flags)


def test_alone(host):
    assert succeeded(execute([host])) == "rank 0 of 1: 1 100\n"


@pytest.mark.parametrize("family", FAMILIES)
def test_on_three_ranks(host, family):
    lines = succeeded(execute([*mpirun(family, 3), host])).splitlines()
    assert sorted(lines) == [f"rank {rank} of 3: 14 300" for rank in range(3)]


def test_the_header_is_also_cpp(job):
    source = job.write("#include <hlolink.h>\n", "empty.cc")
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only"]
    succeeded(execute(["c++", *flags, f"-I{ROOT}/runtime/include", source]))
