"""The runtime under valgrind, in real jobs. `make memcheck` runs these."""

import pytest
from frozen import COMPAT, check
from jobs import FAMILIES, ROOT, execute, mpirun, succeeded

pytestmark = pytest.mark.memcheck

VALGRIND = [
    "valgrind",
    "-q",
    "--error-exitcode=99",
    f"--suppressions={ROOT}/tests/helpers/valgrind.supp",
]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_c_host(c_host, family):
    printed = succeeded(execute([*mpirun(family, 2), *VALGRIND, c_host]))
    assert "rank 1 of 2: 5 200" in printed


@pytest.mark.parametrize("plan", ["", "mpi", "ring"])
def test_every_op_and_embedded_kernels(job, plan):
    launcher = [*mpirun("openmpi", 2), *VALGRIND]
    check(job, COMPAT / "0.1.0", "cpu-ffi.mlir", launcher=launcher, env={"HLOLINK_PLAN": plan})


def test_that_it_sees_a_kernel_write_past_its_buffer(job):
    text = "int f(void *call) { volatile char *p = malloc(1); p[1] = 0; return 0; }"
    job.write(f"#include <stdlib.h>\n{text}", "f.c")
    source = 'kernel.source @f {file = "f.c"} func.func @main() { kernel.call @f() {side_effect} : () -> ()\nreturn }'
    done = job.launch(job.lower(source, "cpu=x86-64"), launcher=VALGRIND)
    assert done.returncode == 99 and "Invalid write of size 1" in done.stderr
