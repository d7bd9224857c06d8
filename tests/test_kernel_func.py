"""Kernels with a body in upstream MLIR."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from jobs import DOORS, ELEMENTS, HOSTS, failed, function, kernel_call, kernel_calls

BODIES = (Path(__file__).parent / "kernels/bodies.mlir").read_text()


def elementwise(name, element, body, result=None):
    """A kernel that makes each %r from a %v."""
    x, y = f"memref<?x{element}>", f"memref<?x{result or element}>"
    return f"""kernel.func @{name}(%x: {x}) outs(%y: {y}) {{
      %c0 = arith.constant 0 : index
      %n = memref.dim %x, %c0 : {x}
      scf.forall (%i) in (%n) {{
        %v = memref.load %x[%i] : {x}
        {body}
        memref.store {"%r" if body else "%v"}, %y[%i] : {y}
      }}
      kernel.return
    }}\n"""


# The largest size is shared among threads, and no piece of it is even.
@pytest.mark.parametrize("size", [0, 1, 67, 300_007])
@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_loops_of_every_dialect(job, host, abi, size):
    random = np.random.default_rng(size)
    whole = random.integers(0, 9, size)
    x, i32, i64 = whole.astype(np.float32), whole.astype(np.int32), whole.astype(np.int64)
    side = min(size, 131)
    a, b = (random.integers(0, 9, shape).astype(float) for shape in [(side, 70), (70, side)])
    differences = np.zeros_like(i64)
    differences[1::3] = np.diff(i64)[::3]
    m = np.arange(8, dtype=np.float32).reshape(2, 4)
    drawn = [np.arange(size), np.int64(size), x.max(initial=0), x.sum()]
    calls = kernel_calls(
        ("axpy", [x], [2 * x], "constants = [2.0 : f32]"),
        ("matmul", [a, b], [a @ b]),
        ("row_sums", [np.int32([whole] * 3)], [np.int32([whole.sum()] * 3)]),
        ("differences", [i64, np.uint32(size)], [differences]),
        ("histogram", [i32], [np.bincount(i32, minlength=9).astype(np.int32)]),
        ("tickets", [x], drawn),
        ("statistics", [whole * 1.0], [1000.0 + whole.sum(), 1.0 * whole.min(initial=1000)]),
        ("rotate", [np.complex64(x + 2j)], [np.complex64(x * 1j - 2)]),
        ("vectors", [x, m], [x * x + x, m.sum(1)]),
        ("look_up", [i32], [10 * np.minimum(i32, 2) + 10]),
    )
    job.check(*calls, BODIES, abi, host=host)


@pytest.mark.parametrize("host", HOSTS)
def test_layouts_aliases_and_scratch_memory(job, host):
    m, x = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([1, 2, 3])
    columns, counts = np.arange(12, dtype=np.int32).reshape(4, 3), np.int32([1, 2, 3])
    line = np.arange(100_000, dtype=np.int32)
    relayed = start = np.arange(1000) + 1
    for number in range(1, 7):
        relayed = np.roll(relayed, -1) + relayed[0] * number
    calls = kernel_calls(
        ("relay", [start], [relayed - relayed.sum()]),
        ("copy", [m], [m], "operand_layouts = [[0, 1]]"),
        ("copy", [m], [m], "result_layouts = [[0, 1]], uninitialized"),
        ("axpy", [x], [3 * x], "constants = [2.0 : f32], aliases = [[0, 0]]"),
        ("first_column", [m], [m[:, 0]], "operand_layouts = [[0, 1]]"),
        ("first_row", [m], [np.float32([0, 1, 0])], "operand_layouts = [[0, 1]]"),
        ("delay", [line], [np.maximum(line - 1, 0)], "aliases = [[0, 0]]"),
        ("squared_product", [counts, np.int32(5)], [np.int32(180), np.True_]),
        ("reverse", [counts], [np.int32([3, 2, 3])], "aliases = [[0, 0]]"),
        ("scratch", [columns], [columns[:, 1] * 500_000], "constants = [2000000, 4]"),
    )
    job.check(*calls, BODIES, host=host)


@pytest.mark.parametrize("host", HOSTS)
def test_an_operand_that_is_also_aliased_keeps_its_value(job, host):
    t = "tensor<3xi32>"
    body = f"""%x = stablehlo.add %x0, %x0 : {t}
    %y0 = kernel.call @reverse_first(%x, %x) {{aliases = [[0, 1]]}} : ({t}, {t}) -> {t}"""
    job.check(body, [[np.int32([1, 2, 3])]], [[np.int32([6, 4, 2])]], BODIES, host=host)


@pytest.mark.parametrize("cpu", ["x86-64", "auto", "native"])
def test_every_element_type(job, cpu):
    prelude, calls = "", []
    for index, (name, dtype) in enumerate(ELEMENTS.items()):
        x = np.array([0, 1, 2, 3] * 17).astype(dtype)
        dialect = "complex.add" if "complex" in name else f"arith.add{'f' if 'f' in name else 'i'}"
        adds, signless = name not in ("i1", "f8E4M3FN"), name.removeprefix("u")
        prelude += elementwise(f"k{index}", signless, f"%r = {dialect} %v, %v : {signless}" * adds)
        calls.append((f"k{index}", [x], [x + x if adds else x]))
    for name in ["f16", "bf16"]:
        prelude += elementwise(name, "f64", f"%r = arith.truncf %v : f64 to {name}", name)
        calls.append((name, [np.float64([1.5, -3])], [np.array([1.5, -3], ELEMENTS[name])]))
    body, [inputs], [expected] = kernel_calls(*calls)
    lowered = job.lower(function(body, inputs, expected, prelude), f"cpu={cpu}")
    [results] = job.run(lowered, [inputs], len(expected))
    assert [got.tobytes() for got in results] == [wanted.tobytes() for wanted in expected]


@pytest.mark.parametrize("host", HOSTS)
def test_results_that_bypass_the_cache(job, host):
    x = np.arange(4_200_007, dtype=np.float32)
    wide, odd = x[: 2048 * 2048].reshape(2048, -1), x[: 2047 * 2051].reshape(2047, -1)
    calls = [("twice", [x], [2 * x]), ("copy", [wide], [wide]), ("copy", [odd], [odd])]
    prelude = BODIES + elementwise("twice", "f32", "%r = arith.addf %v, %v : f32")
    job.check(*kernel_calls(*calls), prelude, host=host)


def test_math_is_as_exact_as_the_c_library(job):
    x = np.float64([1e-20, 1e-9, 0.25, 0.9])
    names = "sin cos tan tanh exp exp2 expm1 log log1p log2 sqrt cbrt erf erfc asin atanh floor"
    exact = {f"math.{name} %v": getattr(math, name) for name in names.split()}
    exact |= {"math.powf %v, %v": lambda v: v**v, "math.atan2 %v, %v": lambda v: math.pi / 4}
    exact |= {"math.clampf %v to [%v, %v]": float, "arith.remf %v, %v": lambda v: 0.0}
    prelude = "".join(elementwise(f"k{i}", "f64", f"%r = {op} : f64") for i, op in enumerate(exact))
    body, [inputs], _ = kernel_calls(*((f"k{i}", [x], [x]) for i in range(len(exact))))
    [results] = job.run(function(body, inputs, inputs, prelude), [inputs], len(exact))
    for (op, reference), got in zip(exact.items(), results, strict=True):
        np.testing.assert_allclose(got, list(map(reference, x)), 1e-15, err_msg=op)


def test_a_sum_does_not_depend_on_the_threads(job):
    x = np.random.default_rng(0).normal(size=1_000_003)
    results = [np.float64(0)] * 2
    source = function(kernel_call("statistics", [x], results), [x], results, BODIES)
    shared = job.run(source, [[x]], 2)
    assert job.run(job.lower(source, "abi=legacy"), [[x]], 2, host="jaxlib") == shared
    assert shared[0][0] == pytest.approx(1000 + x.sum())


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%j = arith.index_cast %v : i32 to index\n%r = memref.load %x[%j] : memref<?xi32>", "out-of-bounds access"),
        ("%j = arith.addi %i, %c0 : index\n%w = vector.load %x[%j] : memref<?xi32>, vector<2xi32>\n%r = vector.reduction <add>, %w : vector<2xi32> into i32", "out-of-bounds access"),
        ("%one = arith.constant 1 : i32\n%r = arith.divsi %one, %v : i32", "division by zero"),
        ("%w = vector.broadcast %v : i32 to vector<2x2xi32> %c = arith.constant dense<9> : vector<2x2xi32>\n%q = arith.remsi %c, %w : vector<2x2xi32> %r = vector.extract %q[0, 0] : i32 from vector<2x2xi32>", "division by zero"),
        ("%j = arith.index_cast %v : i32 to index\n%q = index.divs %n, %j %r = arith.index_cast %q : index to i32", "division by zero"),
        ('%r = arith.constant 0 : i32 %fine = arith.cmpi sge, %v, %r : i32\ncf.assert %fine, "a \\"negative\\" count"', 'a "negative" count'),
    ],
)  # fmt: skip
def test_a_checked_kernel_fails_at_the_line(job, size, body, message):
    x = np.ones(size, np.int32)
    x[-2:] = 0, -1
    source = function(kernel_call("k", [x], [x]), [x], [x], elementwise("k", "i32", body))
    error = failed(job.launch(source, [[x]], "--checked"))
    assert re.search(rf"kernel.call at main.mlir:.* 'k' failed: {message} at main.mlir:7:", error)


def test_checks_leave_right_kernels_alone(job):
    x, m = np.float32(range(11)), np.ones((2, 4), np.float32)
    calls = [("vectors", [x, m], [x * x + x, m.sum(1)]), ("copy", [m[:0]], [m[:0]])]
    body, [inputs], [expected] = kernel_calls(*calls)
    lowered = job.lower(function(body, inputs, expected, BODIES), "checked")
    np.testing.assert_array_equal(job.run(lowered, [inputs], 3)[0][0], expected[0])


def test_each_specialisation_is_embedded_once_and_needs_no_tools(job):
    calls = [("reverse", [x], [x[::-1]]) for x in [np.int32(range(5 + i % 2)) for i in range(9)]]
    body, [inputs], [expected] = kernel_calls(*calls)
    source = function(body, inputs, expected, BODIES)
    bare = {"PATH": "", "CC": "absent", "HLOLINK_CACHE_DIR": "/dev/null/cache"}
    lowered = job.lower(source, **bare)
    assert lowered.count("7F454C46") == 2 and "memref" not in lowered
    assert job.lower(source) == job.lower(lowered) == lowered
    [results] = job.run(lowered, [inputs], 9, env=bare)
    assert list(map(list, results)) == list(map(list, expected))


def test_code_that_cannot_run_here_is_refused(job):
    x = np.int32([1, 2])
    lowered = job.lower(function(kernel_call("reverse", [x], [x]), [x], [x], BODIES), "cpu=znver4")
    assert "avx512vl" in lowered
    newer = lowered.replace('features = "', 'features = "avx9000,')
    assert re.search("'reverse' needs avx9000.*this CPU lacks", failed(job.launch(newer, [[x]])))
    assert "is damaged" in failed(job.launch(lowered.replace("7F454C46", "7F454C47"), [[x]]))
