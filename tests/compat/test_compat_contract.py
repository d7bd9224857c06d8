"""Modules that were lowered to a later version of the contract than the first still run."""

import pytest
from frozen import COMPAT, check
from jobs import DOORS, digest_of_folder

VERSIONS = {"contract-2": "65022911949a73ed43daf6664589272da8985b88a2bf5fc4c2cb16c772e83902"}

pytestmark = pytest.mark.parametrize(
    "folder", [COMPAT / name for name in VERSIONS], ids=list(VERSIONS)
)


def test_nothing_was_edited(folder):
    assert digest_of_folder(folder) == VERSIONS[folder.name]


def test_the_source(job, folder):
    check(job, folder, "source.mlir")


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_lowered_for_the_cpu(job, folder, host, abi):
    check(job, folder, f"cpu-{abi}.mlir", host=host)


@pytest.mark.parametrize("abi", ["ffi", "legacy"])
def test_lowered_for_cuda(gpu, folder, abi):
    check(gpu, folder, f"cuda-{abi}.mlir")
