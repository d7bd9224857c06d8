"""The GPU bundle's script, on the CPU and on the stand-in driver."""

import re
import sys

import pytest
import standin
from jobs import ROOT, execute, failed, mpirun, succeeded

pytestmark = pytest.mark.xdist_group("bundle")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    succeeded(execute([sys.executable, ROOT / "benches/gpu/bundle.py", folder]))
    return folder


def test_it_is_small_calls_every_target_and_assembles(bundle, tmp_path):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50e6
    lowered = "".join(path.read_text() for path in bundle.glob("cuda/**/*.mlir"))
    assert len(set(re.findall(r"custom_call @(\w+)", lowered))) == 2 * 22 + 1
    images = standin.images(lowered)
    assert len(images) > 8
    for ptx in images:
        assert standin.assemble(ptx, "sm_80", tmp_path) != standin.assemble(ptx, "sm_90", tmp_path)


def test_its_cpu_mode(bundle):
    printed = succeeded(execute([sys.executable, bundle / "check.py", "--platform=cpu"]))
    assert printed.count(" right\n") == 61 and "of a copy's bandwidth" in printed


@pytest.mark.long
def test_on_the_stand_in_and_that_it_can_fail(bundle):
    script = [sys.executable, bundle / "check.py", "--abi=ffi", "--no-timing"]
    printed = succeeded(execute([*mpirun("openmpi", 2), *script], standin.environment("nccl")))
    assert printed.count(" right\n") == 30 and "GPU route: NCCL" in printed
    done = execute(script, standin.environment() | {"STANDIN_IGNORE": "cuLaunchKernel"})
    assert re.search("func_matmul +WRONG", done.stdout), failed(done)
    assert done.returncode == 1
