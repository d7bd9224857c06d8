"""Sharded programs give on ranks what they give in one process.

HLOLINK_TEST_SEEDS=START:STOP chooses the random programs of `make test-sharded`.
"""

import os
import pickle
import re
import sys

import numpy as np
import pytest
import two_hosts
from jax_jobs import SCRIPTS
from jobs import FAMILIES, ROOT, each_family, execute, python, succeeded

pytestmark = pytest.mark.jax_version
START, STOP = map(int, os.environ.get("HLOLINK_TEST_SEEDS", "0:6").split(":"))
ENV = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}


def compare(folder, ranks, script, *arguments, family=None, launcher=None, env=ENV):
    command = [SCRIPTS / script, ranks, *arguments]
    options = {"env": env, "cwd": folder, "deadline": 180 + 10 * (STOP - START)}
    if launcher:
        succeeded(execute([*launcher, sys.executable, *command], **options))
    else:
        succeeded(python(family, ranks, *command, **options))
    succeeded(python(None, 1, *command, **options))

    expected, found = pickle.loads((folder / "alone.pickle").read_bytes()), {}
    for rank in range(ranks):
        found |= pickle.loads((folder / f"rank{rank}.pickle").read_bytes())
    assert expected and found.keys() == expected.keys()
    for key, wanted in expected.items():
        assert found[key].dtype == wanted.dtype, key
        got, wanted = found[key].astype(complex), wanted.astype(complex)
        np.testing.assert_allclose(got, wanted, 1e-8, 1e-8, False, str(key), strict=True)


@pytest.mark.long
def test_two_random_programs(tmp_path):
    compare(tmp_path, 2, "sharded_random.py", 100, 102, family="openmpi")


@pytest.mark.sharded
@each_family
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_random_programs(tmp_path, family, ranks):
    first = 10_000 * (2 * ranks + FAMILIES.index(family))
    compare(tmp_path, ranks, "sharded_random.py", first + START, first + STOP, family=family)


@pytest.mark.sharded
def test_random_programs_on_two_hosts(tmp_path):
    with two_hosts.launcher(tmp_path, 2) as launcher:
        launcher = launcher or pytest.skip(two_hosts.NEEDS)
        compare(tmp_path, 4, "sharded_random.py", START, STOP, launcher=launcher)


@pytest.mark.parametrize(
    ("family", "plan"),
    [
        pytest.param("openmpi", None, marks=pytest.mark.long),
        pytest.param("mpich", "mpi", marks=pytest.mark.sharded),
    ],
)
def test_each_form_of_collective(tmp_path, family, plan):
    compare(tmp_path, 4, "sharded_forms.py", family=family, env=ENV | {"HLOLINK_PLAN": plan})


@pytest.mark.sharded
def test_the_example_agrees_with_one_process():
    def error(*launch):
        example = ROOT / "examples/jax/sharded.py"
        printed = succeeded(python(*launch, "-m", "hlolink", "--distributed", example))
        return float(re.search(r"error (\S+)", printed)[1])

    assert error("openmpi", 2) == pytest.approx(error(None, 1), rel=1e-3)
    assert error("mpich", 4) < 0.01
