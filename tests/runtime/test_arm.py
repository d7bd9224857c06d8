"""The runtime for AArch64 links the code that is lowered for it, and communicates. QEMU runs it."""

import arm
import kernel_cases
import numpy as np
import pytest
from jobs import HELPERS, ROOT, each_route, kernel_call, succeeded

pytestmark = pytest.mark.arm


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return arm.compile_c(HELPERS / "arm_host.c", tmp_path_factory.mktemp("arm") / "host")


@pytest.fixture(params=[4096, 65536])
def on_arm(request, tmp_path, host):
    return arm.ArmJob(tmp_path, host, request.param)


def test_loops(on_arm):
    kernel_cases.check_loops_of_every_dialect(on_arm, None, "ffi", 50_000)


def test_element_types(on_arm):
    kernel_cases.check_every_element_type(on_arm, "aarch64")


def test_math(on_arm):
    kernel_cases.check_math(on_arm)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_source(on_arm, language):
    text = "static int calls; int count(const hlolink_call *call) { *(int *)call->outputs[0].data = calls += 7; return 0; }"
    prelude = f'kernel.source @count {{language = "{language}", text = "#include <hlolink.h>\\n{text}"}}\n'
    seven = np.int32(7)
    on_arm.check(kernel_call("count", [], [seven]), [[]], [[seven]], prelude)


@each_route
def test_two_ranks(tmp_path, host, env):
    inputs = [[np.arange(100_000, dtype="f4") * (rank + 1)] for rank in range(2)]
    t = "tensor<100000xf32>"
    body = f"%y0 = mpi.allreduce sum %x0 : {t}\n%y1 = mpi.allreduce max %x0 : {t}"
    expected = [[3 * inputs[0][0], inputs[1][0]]] * 2
    arm.ArmJob(tmp_path, host).check(body, inputs, expected, env=env)


def test_the_example_host(tmp_path):
    host = arm.compile_c(ROOT / "examples/host/host.c", tmp_path / "host")
    assert "rank 1 of 2: 5 200" in succeeded(arm.emulate([host], ranks=2))
