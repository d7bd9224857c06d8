"""The package's kernels on a real GPU. test_gpu_real.py launches it with the name of a check."""

import sys
from pathlib import Path

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KERNELS = Path(__file__).parent.parent / "kernels"
BODIES = (KERNELS / "bodies.mlir").read_text()
X = np.random.default_rng(0).integers(-9, 9, 3_000_017).astype("f4")
same = np.testing.assert_array_equal


def like(x, *_, **__):
    return x


def between_xlas_kernels(twice):
    """Each call must wait for XLA's work before it, and the work after it for the call."""

    def step(x, _):
        return (twice(x + 1) - x) % 1000, None

    def model(x, trips):
        return (x + 2 * trips) % 1000

    for unroll in [1, 10]:
        run = jax.jit(lambda x, unroll=unroll: lax.scan(step, x, length=200, unroll=unroll)[0])
        # A recorded command buffer is given other addresses each time.
        results = [run(X + offset) for offset in range(4)]
        for offset, result in enumerate(results):
            same(result, model(X + offset, 200))
    same(jax.vmap(twice)(np.stack([X, -X])), [2 * X, -2 * X])


def check_a_body():
    axpy = hlolink.kernel(hlolink.Body(BODIES, "axpy"), out=like)
    between_xlas_kernels(lambda x: axpy(x, a=2.0))


def check_a_source():
    source = hlolink.CudaSource(KERNELS / "kernels.cu", "scale<float>", lambda x, **_: x.size // 256 + 1, 256)  # fmt: skip
    scale = hlolink.kernel(gpu=source, out=like)
    between_xlas_kernels(lambda x: scale(x, count=np.int32(x.size), factor=np.float32(2)))


def check_taichi():
    import taichi as ti

    @ti.kernel
    def double(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in x:
            y[i] += 2 * x[i]

    @ti.kernel
    def total(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i, j in x:
            y[j] += x[i, j]

    between_xlas_kernels(hlolink.kernel(double, out=like))
    table = X[:3_000_000].astype("i4").reshape(-1, 3)
    same(hlolink.kernel(total)(table, out=table[0]), table.sum(0))


def check_a_failure_is_an_exception():
    absent = hlolink.kernel(gpu=hlolink.Symbol("libabsent.so", "k"), out=like)
    with np.testing.assert_raises_regex(Exception, "libabsent.so"):
        absent(X).block_until_ready()
    same(jnp.asarray(X) + 1, X + 1)


if __name__ == "__main__":
    assert jax.default_backend() == "gpu"
    globals()[f"check_{sys.argv[1]}"]()
