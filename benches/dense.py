"""Dense bodies beside XLA's own ops and numba, on the cores that this process may use.

usage: dense.py [CASE...]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import harness
import hlolink
import jax
import jax.numpy as jnp
import numba
import numpy as np
from harness import ROOT, Loop, show
from kernels import dense_in_numba
from kernels.in_numba import Array

jax.config.update("jax_enable_x64", True)
BODIES = ROOT / "benches/kernels/dense.mlir"


class Case(NamedTuple):
    kernel: str
    in_xla: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    dtype: Any = np.float32
    # Whether the body adds to its result, which must then start as zeros.
    adds: bool = True


def attention(q: Any, k: Any, v: Any) -> Any:
    return jax.nn.softmax(q @ k.T / 8) @ v


def chain(x: Any) -> Any:
    centred = x - x.mean(1, keepdims=True)
    normal = centred * jax.lax.rsqrt((centred**2).mean(1, keepdims=True))
    return ((normal[:, :-2] + normal[:, 2:] - 2 * normal[:, 1:-1]) ** 2).sum(1)


def exp_tanh(x: Any) -> Any:
    return jnp.exp(x) * jnp.tanh(x)


LINE, SQUARE = [(1 << 18,)], [(256, 256)] * 2
CASES = {
    "exp_tanh": Case("exp_tanh", exp_tanh, LINE, adds=False),
    "matmul": Case("matmul", jnp.matmul, SQUARE),
    "attention": Case("attention", attention, [(256, 64)] * 3),
    "chain": Case("chain", chain, [(1024, 1024)]),
    "exp_tanh_f64": Case("exp_tanh", exp_tanh, LINE, np.float64, adds=False),
    "sin_log": Case("sin_log", lambda x: jnp.sin(x) * jnp.log1p(abs(x)), LINE, adds=False),
    "matmul_odd": Case("matmul", jnp.matmul, [(251, 263), (263, 257)]),
    "matmul_1024": Case("matmul", jnp.matmul, [(1024, 1024)] * 2),
    "matmul_f64": Case("matmul", jnp.matmul, SQUARE, np.float64),
    "transposed": Case("transposed", lambda a, b: a @ b.T, SQUARE),
    "batched": Case("batched", jnp.matmul, [(16, 96, 96)] * 2),
    "in_scf": Case("in_scf", jnp.matmul, SQUARE, adds=False),
}


def from_python(function: Callable[..., Any], inputs: list[Array]) -> Loop:
    """A call takes microseconds, and each of these kernels a hundred or more."""
    jitted, placed = jax.jit(function), jax.device_put(inputs)

    def loop(trips: int) -> Any:
        for _ in range(trips):
            result = jitted(*placed).block_until_ready()
        return result

    return loop


def in_numba(name: str, inputs: list[Array], like: Array) -> Loop:
    function = getattr(dense_in_numba, name)
    is_parallel = "prange" in function.__code__.co_names and len(os.sched_getaffinity(0)) > 1
    kernel, result = numba.njit(function, parallel=is_parallel), np.zeros_like(like)

    def loop(trips: int) -> Array:
        for _ in range(trips):
            kernel(*inputs, result)
        return result

    return loop


def compare(name: str, case: Case) -> int:
    random = np.random.default_rng(0)
    inputs = [random.normal(size=shape).astype(case.dtype) for shape in case.shapes]
    exact = np.asarray(case.in_xla(*(jnp.asarray(one, np.float64) for one in inputs)))
    like = exact.astype(case.dtype)
    body = hlolink.Body(BODIES, case.kernel)
    kernel = hlolink.kernel(body, out=lambda *_: like, uninitialized=not case.adds)
    loops = [
        from_python(case.in_xla, inputs),
        in_numba(case.kernel, inputs, like),
        from_python(kernel, inputs),
    ]
    wrong, first_calls = 0, []
    for loop in loops:
        start = time.perf_counter()
        result = loop(1)
        first_calls.append(time.perf_counter() - start)
        error = np.abs(np.asarray(result) - exact)
        wrong += int(np.sum(~(error <= 100 * np.finfo(case.dtype).eps * np.abs(exact).max())))
    xla_us, numba_us, ours_us = harness.microseconds(loops)
    _, numba_s, ours_s = first_calls
    show(name, xla_us, numba_us, ours_us, ours_us / xla_us, numba_s, ours_s, wrong)
    return wrong


def main() -> int:
    harness.FEWEST_TRIPS, harness.SAMPLE_SECONDS, harness.PATIENCE_SECONDS = 2, 0.02, 3
    if len(os.sched_getaffinity(0)) > 1:
        # OpenBLAS's threads spin for about 0.1 s after a call.
        harness.REST_SECONDS = 0.15
    # Neither compiler's first call should count its own start.
    numba.njit(lambda x: x + 1)(np.ones(1))
    jax.jit(lambda x: x + 1)(np.ones(1))
    columns = ["xla_us", "numba_us", "ours_us", "cost_vs_xla", "numba_first_s", "ours_first_s"]
    show("kernel", *columns, "n_wrong")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["HLOLINK_CACHE_DIR"] = empty
        return int(sum(compare(name, CASES[name]) for name in sys.argv[1:] or CASES) > 0)


if __name__ == "__main__":
    sys.exit(main())
