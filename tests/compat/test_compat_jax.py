"""A JAX export that a release serialized still runs."""

import platform

import pytest
from jobs import ROOT, digest_of_folder, script, succeeded

EXPORTS = {"0.1.0-jax": "c217397a9dcdde55e2f2c0c1224ee0e689afbc1f44c1ef539ce85f6a6f4f3477"}
RUN = """import json, pathlib
expected = json.loads(pathlib.Path("expected.json").read_text())
x, y = (expected[name][hlolink.rank()] for name in "xy")
export = jax.export.deserialize(bytearray(pathlib.Path("export.bin").read_bytes()))
assert export.call(jnp.float32(x)).tolist() == y
print("right")"""

pytestmark = [pytest.mark.parametrize("name", EXPORTS), pytest.mark.jax_version]


def test_nothing_was_edited(name):
    assert digest_of_folder(ROOT / "tests/compat" / name) == EXPORTS[name]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the frozen kernel is x86-64 code")
def test_the_export_runs_with_no_compiler(name):
    folder, bare = ROOT / "tests/compat" / name, {"HLOLINK_OPT": "absent"}
    assert succeeded(script("openmpi", 2, RUN, cwd=folder, env=bare)).count("right") == 2
