"""Kernels with a body, and the checks of them that run both on the CPU and on CUDA."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
from jobs import ELEMENTS, HELPERS, function, kernel_calls

BODIES = (HELPERS / "kernels/bodies.mlir").read_text()
FORMS = (HELPERS / "kernels/forms.mlir").read_text()

_FLAGS = Path("/proc/cpuinfo").read_text().split()
# The x86-64 levels that this machine can run, each known by its last flag.
LEVELS = [
    f"x86-64{level}"
    for level, flag in [("", "sse2"), ("-v2", "sse4_2"), ("-v3", "avx2"), ("-v4", "avx512vl")]
    if flag in _FLAGS
]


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


def check_loops_of_every_dialect(job, host, abi, size):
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


def check_layouts_aliases_and_scratch_memory(job, host, trips=2_000_000):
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
        ("scratch", [columns], [columns[:, 1] * (trips // 4)], f"constants = [{trips}, 4]"),
    )
    job.check(*calls, BODIES, host=host)


def check_an_aliased_operand(job, host):
    t = "tensor<3xi32>"
    body = f"""%x = stablehlo.add %x0, %x0 : {t}
    %y0 = kernel.call @reverse_first(%x, %x) {{aliases = [[0, 1]]}} : ({t}, {t}) -> {t}"""
    job.check(body, [[np.int32([1, 2, 3])]], [[np.int32([6, 4, 2])]], BODIES, host=host)


def check_every_element_type(job, cpu):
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


def check_math(job):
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


def check_tensors_generics_and_expanded_ops(job):
    x, y, m = np.float32([1, 2, 3]), np.float32([4, 5, 6]), np.float32(range(15)).reshape(3, 5)
    calls = [
        ("wrapped", [x], [np.float32([0, 2, 4, 6])]),
        ("swap", [x, y], [y, x], "aliases = [[0, 0], [1, 1]]"),
        ("both", [x, np.float32(9)], [np.float32([9, 2, 3]), x]),
        ("both", [x, np.float32(9)], [np.float32([9, 2, 3]), x], "aliases = [[0, 0]]"),
        ("running_sums", [m], [m[1:, 1:].cumsum(1)]),
        ("carried", [x[:2], np.int32(3)], [8 * x[:2], 4 * x[:2]]),
    ]
    packed = np.pad(m, [(0, 1), (0, 1)]).reshape(2, 2, 3, 2).transpose(0, 2, 1, 3)
    ones, high = np.ones((2, 1024), ml_dtypes.bfloat16), np.uint8([200, 1])
    calls += [
        ("blocks", [m], [packed, m]),
        ("narrow_sums", [ones, ones[0]], [1024 * ones[:, 0]]),
        ("larger", [high, high[::-1]], [np.uint8([200, 200]), np.float32([200, 200])]),
    ]
    for dtype in [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]:
        calls.append(("tenth", [x.astype(dtype)], [((x + 1) * np.float32(0.1)).astype(dtype)]))
    for dtype in [np.int8, np.uint16, np.int64]:
        calls.append(("plus_hundred", [np.array([1, 2], dtype)], [np.array([101, 102], dtype)]))
    job.check(*kernel_calls(*calls), FORMS)


def check_softmax(job):
    x = 30 * np.random.default_rng(0).normal(size=(9, 40, 33))
    x[0, :20] = -np.inf
    inputs = [x.astype(dtype) for dtype in [ml_dtypes.bfloat16, np.float32, np.float64]]
    body, _, _ = kernel_calls(*(("softmax", [one], [one]) for one in inputs))
    [results] = job.run(function(body, inputs, inputs, FORMS), [inputs], len(inputs))
    for one, got in zip(inputs, results, strict=True):
        powers = np.exp(one.astype(float) - one.astype(float).max(1, keepdims=True))
        bound = 2 * float(ml_dtypes.finfo(one.dtype).eps)
        exact = powers / powers.sum(1, keepdims=True)
        np.testing.assert_allclose(got.view(one.dtype).astype(float), exact, bound, bound)
