"""What only a real GPU can run: JAX itself, machine code, and Taichi's CUDA modules."""

import re
import sys

import numpy as np
import pytest
from cuda_cases import DOORS, SOURCES, X, module
from jobs import ROOT, execute, mpirun, succeeded

pytestmark = pytest.mark.real_gpu
# Without it a product of floats keeps ten bits.
JAX = {"JAX_PLATFORMS": "cuda", "JAX_DEFAULT_MATMUL_PRECISION": "highest", "HLOLINK_TIMEOUT": "100"}


def python(gpu, ranks, *arguments):
    launcher = mpirun("openmpi", ranks) if ranks > 1 else []
    env = gpu.environment("openmpi") | JAX
    return succeeded(execute([*launcher, sys.executable, *arguments], env, cwd=gpu.folder))


@pytest.mark.parametrize(
    ("route", "ranks"), [("staged", 1), ("staged", 2), ("direct", 2), ("nccl", 2)]
)
@pytest.mark.parametrize("name", ["ops", "compat"])
def test_the_packages_ops(gpu, name, route, ranks):
    gpu.route = route
    assert python(gpu, ranks, ROOT / f"tests/helpers/ranks/{name}.py").count("done") == ranks


@pytest.mark.parametrize("name", ["a_body", "a_source", "taichi", "a_failure_is_an_exception"])
def test_the_packages_kernels(gpu, name):
    python(gpu, 1, ROOT / "tests/helpers/ranks/gpu_kernels.py", name)


@pytest.mark.parametrize(
    ("name", "ranks", "most"),
    [("data_parallel", 2, 0.1), ("conjugate_gradient", 2, 1e-4), ("taichi_operator", 1, 1e-4)],
)
def test_the_examples(gpu, name, ranks, most):
    printed = python(gpu, ranks, ROOT / f"examples/jax/{name}.py")
    assert float(re.search(r"error (\S+)", printed)[1]) < most


def test_a_cubin(gpu):
    asked = execute(["nvidia-smi", "-i", "0", "--query-gpu=compute_cap", "--format=csv,noheader"])
    architecture = "sm_" + succeeded(asked).strip().replace(".", "")
    gpu.compare(gpu.lower(module(SOURCES, "scale"), f"gpu={architecture}"), [[X]], [[2 * X]])


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_a_taichi_module(gpu, host, abi):
    python(gpu, 1, ROOT / "tests/helpers/kernels/taichi_on_cuda.py")
    lowered = gpu.lower(module('kernel.taichi @k {path = "aot"}\n', attributes=""), f"abi={abi}")
    x = np.random.default_rng(0).normal(size=X.shape).astype("f4")
    gpu.compare(lowered, [[x]], [[2 * x]], host=host)
