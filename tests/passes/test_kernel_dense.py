"""Dense bodies give the same values however they are fused and tiled."""

import re

import ml_dtypes
import numpy as np
import pytest
import random_bodies
from jobs import HELPERS, ROOT, ROUNDS, failed, function, kernel_calls
from kernel_cases import LEVELS, elementwise

DENSE = (ROOT / "benches/kernels/dense.mlir").read_text()
OPTIONS = [f"cpu={level}" for level in LEVELS] + ["optimize=false"]
RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RANDOM.normal(size=shape).astype(dtype)


def results(job, prelude, calls, options="", **more):
    body, [inputs], [like] = kernel_calls(*calls)
    lowered = job.lower(function(body, inputs, like, prelude), options)
    [got] = job.run(lowered, [inputs], len(like), **more)
    return [one.view(other.dtype) for one, other in zip(got, like, strict=True)]


def check_random_bodies(job, seeds, options):
    calls, prelude = random_bodies.module(seeds)
    body, inputs, expected = kernel_calls(*calls)
    job.compare(
        job.lower(function(body, inputs[0], expected[0], prelude), options), inputs, expected
    )


@pytest.mark.parametrize("options", OPTIONS)
def test_random_bodies(job, options):
    check_random_bodies(job, range(8), options)


@pytest.mark.long
@pytest.mark.parametrize("first", range(8, 8 + 30 * ROUNDS, 15))
@pytest.mark.parametrize("options", OPTIONS)
def test_more_random_bodies(job, options, first):
    check_random_bodies(job, range(first, first + 15), options)


def test_random_bodies_through_the_gpu_mapping(gpu):
    calls, prelude = random_bodies.module(range(4))
    gpu.check(*kernel_calls(*calls), prelude)


def test_loops_without_flags_keep_their_bits(job):
    a, b = normal(50, 300), normal(300, 70)
    in_order = np.zeros((50, 70), np.float32)
    for k in range(300):
        in_order += a[:, k, None] * b[k]
    assert results(job, DENSE, [("in_scf", [a, b], [in_order])])[0].tobytes() == in_order.tobytes()


def test_the_benchmarks_bodies_on_any_number_of_threads(job):
    q, k, v, x = normal(100, 24), normal(100, 24), normal(100, 24), normal(1024, 1024)
    weights = np.exp(q @ k.T / 8)
    scaled = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    a, b = normal(70, 2100), normal(2100, 256)
    calls = [
        ("attention", [q, k, v], [weights / weights.sum(1, keepdims=True) @ v]),
        ("chain", [x], [(np.diff(scaled, 2) ** 2).sum(1)]),
        ("matmul", [a, b], [a @ b]),
    ]
    shared, alone = (
        results(job, DENSE, calls),
        results(job, DENSE, calls, "abi=legacy", host="jaxlib"),
    )
    for got, other, (*_, [wanted]) in zip(shared, alone, calls, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())
        assert got.tobytes() == other.tobytes()


@pytest.mark.parametrize("options", ["", "optimize=false", "checked"])
def test_a_named_sum_of_bf16_is_kept_in_f32(job, options):
    ones = np.ones((3, 1024), ml_dtypes.bfloat16)
    [sums] = results(job, DENSE, [("transposed", [ones, ones], [ones[:, :3]])], options)
    assert sums.astype(float).tolist() == [[1024] * 3] * 3


def test_products_as_people_write_them_are_tiled(job):
    a, b = normal(50, 40).round(), normal(40, 70).round()
    tiled = {"as_in_c": 2 * a @ b, "with_scf_reduce": a @ b, "in_uneven_tiles": a @ b}
    wanted = tiled | {"with_an_early_load": a @ b + 2}
    calls = [(name, [a, b], [result]) for name, result in wanted.items()]
    prelude = (HELPERS / "kernels/products.mlir").read_text()
    got = results(job, prelude, calls, f"dump={job.folder}")
    np.testing.assert_array_equal(got, list(wanted.values()))
    for name in wanted:
        [report] = [path.read_text() for path in job.folder.glob(f"{name}-*.txt")]
        assert ("results in registers" if name in tiled else "not tiled") in report


def test_the_report_says_what_became_of_each_loop(job):
    ordered = """kernel.func @ordered(%x: memref<9000xf32>) outs(%y: memref<f32>) {
      %zero = arith.constant 0.0 : f32
      %total = affine.for %i = 0 to 9000 iter_args(%sum = %zero) -> f32 {
        %v = affine.load %x[%i] : memref<9000xf32>
        %next = arith.addf %sum, %v : f32
        affine.yield %next : f32
      }
      memref.store %total, %y[] : memref<f32>
      kernel.return
    }\n"""
    x, m = normal(9000), normal(96, 96)
    calls = [("ordered", [x], [x[0]]), ("exp", [x], [x]), ("matmul", [m, m], [m])]
    body, [inputs], [like] = kernel_calls(*calls)
    source = function(body, inputs, like, ordered + elementwise("exp", "f32", "%r = math.exp %v : f32") + DENSE)  # fmt: skip
    folder = job.folder / "a {dump}"
    assert job.lower(source, HLOLINK_KERNEL_DUMP=str(folder)) == job.lower(source)
    files = {re.sub(r"-\w+", "", path.name): path.read_text() for path in folder.iterdir()}
    assert "main.mlir:3:16: runs on one thread: it is not a parallel loop" in files["ordered.txt"]
    assert "not vectorised: that would reorder a sum" in files["ordered.txt"]
    assert re.search(
        r"14:7: shared among threads.*\n.*14:7: vectorised, \d+ lanes", files["exp.txt"]
    )
    assert "results in registers" in files["matmul.txt"] and "not vec" not in files["matmul.txt"]
    assert "vector.transfer_read" in files["matmul.mlir"] and " x float>" in files["exp.ll"]
    assert "mulps" in files["exp.s"] and "expf" not in files["exp.s"]

    job.lower(source, f"platform=cuda dump='{folder}'")
    assert len(list(folder.glob("*.ptx"))) == 3
    assert "cannot be dumped into '/dev/null/x'" in failed(
        job.try_lower(source, "dump=/dev/null/x")
    )
