"""examples/host: a C program that hosts the runtime through its header alone."""

import pytest
from jobs import FAMILIES, ROOT, execute, mpirun, succeeded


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
