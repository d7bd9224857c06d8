"""Other people's libraries run on ranks, unchanged, and agree with one process or with mpi4jax."""

import re

import numpy as np
import pytest
from jobs import HELPERS, ROOT, execute, mpirun, python, succeeded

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


def test_veros_gives_the_bits_that_it_gives_on_mpi4jax(tmp_path):
    script = HELPERS / "apps/veros_fields.py"
    for name, launcher in [("theirs", []), ("ours", ["-m", "hlolink", "--mpi4jax"])]:
        options = {"env": {"HLOLINK_LOG": "1"}, "cwd": tmp_path, "deadline": 900}
        done = python("openmpi", 2, *launcher, script, name, **options)
        succeeded(done)
        assert ("mpi.sendrecv at" in done.stderr) == (name == "ours")
    for rank in range(2):
        theirs, ours = (np.load(tmp_path / f"{name}{rank}.npz") for name in ["theirs", "ours"])
        assert theirs.files == ours.files != []
        for name, field in theirs.items():
            assert np.isfinite(field).all() and np.ptp(field) > 0, name
            assert ours[name].tobytes() == field.tobytes(), name
