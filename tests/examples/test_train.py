"""The training example reaches the weights that JAX alone reaches on the whole batch."""

import shutil

import export
import jax
import model
import numpy as np
import pytest
from jobs import ROOT

pytestmark = pytest.mark.jax_version
EXAMPLE = ROOT / "examples/train"


@pytest.fixture(scope="module")
def reference():
    def step(weight, velocity, gradient):
        velocity = model.MOMENTUM * velocity + gradient
        return [weight - model.RATE * velocity, velocity]

    train = jax.jit(lambda x, y, weights: model.train(x, y, weights, list, step))
    results = train(*model.batch(), model.initial_weights())
    before, after = results[0]
    assert after < before / 50
    return results


@pytest.fixture
def train(job, compile_c, reference):
    shutil.copy(compile_c(EXAMPLE / "momentum.c", "libmomentum.so", "-shared", "-fPIC"), job.folder)

    def train(source, ranks, **options):
        shares = zip(*(np.split(whole, ranks) for whole in model.batch()), strict=True)
        inputs = [[*share, *model.initial_weights()] for share in shares]
        first, *others = job.run(source, inputs, len(reference), ranks=ranks, **options)
        for index, wanted in enumerate(reference):
            np.testing.assert_allclose(first[index], wanted, rtol=1e-4, atol=1e-5)
            assert all(other[index].tobytes() == first[index].tobytes() for other in others)

    return train


@pytest.mark.long
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_any_rank_count(train, ranks):
    train(export.export(ranks), ranks, host="jaxlib")


@pytest.mark.parametrize(
    ("host", "abi", "family"),
    [("jaxlib", "ffi", "mpich"), ("pjrt", "ffi", "openmpi"), ("jaxlib", "legacy", "openmpi")],
)
def test_the_saved_program_lowered(job, train, host, abi, family):
    lowered = job.lower((EXAMPLE / "train.mlir").read_text(), f"abi={abi}")
    train(lowered, 2, host=host, family=family)
