"""What a release stored still opens, and what a later one stores is refused by name."""

import platform
import shutil

import numpy as np
import pytest
from frozen import COMPAT, check
from jobs import DOORS, HLOLINK, digest_of_folder, execute, failed, succeeded

RELEASES = {"0.1.0": "9d5af765a13256d7f2b3d865769fc94c72f0f01f776a7dda20855a3c4be42c13"}

pytestmark = [
    pytest.mark.parametrize("folder", [COMPAT / name for name in RELEASES], ids=list(RELEASES)),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the frozen kernels are x86-64 code"),
]


def test_nothing_was_edited(folder):
    assert digest_of_folder(folder) == RELEASES[folder.name]


def test_the_source(job, folder):
    check(job, folder, "source.mlir")


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_lowered_for_the_cpu(job, folder, host, abi):
    nothing = {"CC": "false", "HLOLINK_CACHE_DIR": str(job.folder / "empty")}
    check(job, folder, f"cpu-{abi}.mlir", host=host, env=nothing)


@pytest.mark.parametrize("abi", ["ffi", "legacy"])
def test_lowered_for_cuda(gpu, folder, abi):
    check(gpu, folder, f"cuda-{abi}.mlir")


@pytest.mark.parametrize("name", ["plan.json", "frozen"])
def test_the_plan_from_its_file_and_from_the_cache(job, folder, name):
    shutil.copytree(folder, job.folder, dirs_exist_ok=True)
    env = {"HLOLINK_PLAN": name, "HLOLINK_CACHE_DIR": "cache", "HLOLINK_LOG": "1"}
    check(job, folder, "cpu-ffi.mlir", env=env)
    assert "plan frozen" in job.log


def test_the_cache_lists_whole_entries(folder):
    listed = succeeded(
        execute([HLOLINK, "cache", "list"], {"HLOLINK_CACHE_DIR": str(folder / "cache")})
    )
    names = sorted(line.split()[:2] for line in listed.splitlines())
    assert names == [["axpy", "kernel"], ["axpy", "kernel"], ["frozen", "plan"]]


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_a_newer_contract_is_refused(job, folder, host, abi):
    lowered = (folder / f"cpu-{abi}.mlir").read_text()
    newer = lowered.replace("version = 1 : i64", "version = 9 : i64")
    newer = newer.replace(b"hlolink:1:".hex().upper(), b"hlolink:9:".hex().upper())
    error = failed(job.launch(newer, [[np.zeros(4, "f4")]], host=host))
    assert "the call has contract version 9, but this runtime knows versions up to 2" in error
