"""A JAX export that a release serialized still runs."""

import platform
from pathlib import Path

import pytest
from jobs import ROOT, digest_of_folder, script, succeeded

EXPORTS = {
    "0.1.0-jax": "c217397a9dcdde55e2f2c0c1224ee0e689afbc1f44c1ef539ce85f6a6f4f3477",
    "0.1.0-baseline-jax": "221f7ac362a08c8d587ee51cea77974a2bebd98a6f09d7623b147d84bad69a6c",
    "contract-2-jax": "5673bb4f8ea3c25e90d9835b55cfc8140b2fa6381fb255601d616fb344348ce7",
}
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
    if name == "0.1.0-jax" and "avx512vl" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("its kernel needs AVX-512; 0.1.0-baseline-jax has the same program without")
    folder, bare = ROOT / "tests/compat" / name, {"HLOLINK_OPT": "absent"}
    assert succeeded(script("openmpi", 2, RUN, cwd=folder, env=bare)).count("right") == 2
