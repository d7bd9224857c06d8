"""jaxlib's real StableHLO verifier accepts every lowering that is snapshotted."""

import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jobs import ROOT

pytestmark = pytest.mark.jax_version
SNAPSHOTS = sorted((ROOT / "tests/tests/snapshots").glob("lowering__*.snap"))


def test_every_source_has_four_snapshots():
    assert len(SNAPSHOTS) == 4 * len(list((ROOT / "tests/lowering").glob("*.mlir"))) > 0


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.stem)
def test_jaxlib_verifies(snapshot):
    text = snapshot.read_text().split("---\n", 2)[2]
    assert "stablehlo.custom_call @hlolink_" in text
    with mlir.make_ir_context():
        assert ir.Module.parse(text).operation.verify()
