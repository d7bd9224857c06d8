"""Other people's libraries run on ranks, unchanged, and agree with one process."""

import re

import numpy as np
import pytest
from jobs import HELPERS, ROOT, execute, mpirun, succeeded

pytestmark = pytest.mark.apps
PYTHON = ROOT / ".venv/apps/bin/python"


def result(done):
    return [float(word) for word in re.search(r"(?m)^result (.*)", succeeded(done))[1].split()]


@pytest.mark.parametrize(
    ("name", "family", "ranks"),
    [
        ("netket_ground_state", "openmpi", 2),
        ("flax_training", "mpich", 4),
        ("lineax_solve", "openmpi", 3),
        ("diffrax_solve", "mpich", 2),
    ],
)
def test_it_agrees_with_one_process(name, family, ranks):
    script = HELPERS / f"apps/{name}.py"
    command = [*mpirun(family, ranks), PYTHON, "-m", "hlolink", "--distributed", script]
    on_ranks = execute(command, {"HLOLINK_LOG": "1"}, deadline=600)
    assert "mpi.allreduce at" in on_ranks.stderr
    np.testing.assert_allclose(
        result(on_ranks), result(execute([PYTHON, script], deadline=600)), 1e-6
    )
