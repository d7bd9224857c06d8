"""The error of a body's math functions, on each x86-64 level that this machine can run."""

import ctypes
import math
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from jobs import HELPERS, NAMES, ROOT, ROUNDS, function, kernel_calls
from kernel_cases import LEVELS, elementwise

# The bounds that docs/kernels.md states.
WITHIN_FOUR = """acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf exp exp2 expm1 log log10
log1p log2 powf rsqrt sin sinh tan tanh"""
ULPS = dict.fromkeys(WITHIN_FOUR.split(), 4) | {"erfc": 8}
BINARY = ["atan2", "powf"]
COUNT = 4000 * ROUNDS


@pytest.fixture(scope="module")
def ulps(tmp_path_factory):
    path = tmp_path_factory.mktemp("ulps") / "ulps.so"
    command = ["cc", "-O1", "-shared", "-fPIC", HELPERS / "kernels/ulps.c", "-o", path, "-lm"]
    subprocess.run(command, check=True)
    library = ctypes.CDLL(str(path))

    def measure(name, x, y, got):
        arrays = [*(np.float64(one) for one in (x, y, got)), np.empty(len(x))]
        exact, is_single = getattr(library, f"exact_{name}"), got.dtype == np.float32
        pointers = (ctypes.c_void_p(one.ctypes.data) for one in arrays)
        library.measure(exact, is_single, ctypes.c_long(len(x)), *pointers)
        return arrays[-1]

    return measure


def edges(dtype):
    """Where a function begins, ends, overflows or changes its method."""
    info = np.finfo(dtype)
    high, low = float(info.max), float(info.tiny)
    sizes = [0, math.inf, math.nan, high, low, info.eps, 0.5, 1, 2, 3, 4, 6, 10, 2.0**22, 2.0**56]
    sizes += [math.log(high), math.log(high) + math.log(2), math.log(low), info.maxexp, info.minexp]
    sizes += [2.0**info.nmant, 2.0**info.nmant + 1, 2.0 ** (info.nmant + 1), math.sqrt(high)]
    return np.array([*sizes, *(-size for size in sizes)], dtype)


def arguments(dtype):
    """Two arrays. They have no subnormals, which XLA has the CPU read as zeros."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    special = edges(dtype)

    def spread():
        signs = random.choice([-1, 1], COUNT)
        return [
            *(random.uniform(-end, end, COUNT) for end in [1, 3, 30, 1.1 * math.log(info.max)]),
            signs * 2 ** random.uniform(info.minexp, info.maxexp - 0.01, COUNT),
            signs * 2 ** random.uniform(-30, 30, COUNT),
            signs * (1 + random.choice([-1, 1], COUNT) * 2 ** random.uniform(-53, 0, COUNT)),
            random.integers(0, 2**22, COUNT) * (math.pi / 2),
            random.integers(-40, 40, COUNT),
        ]

    with np.errstate(all="ignore"):
        near = [np.nextafter(special, dtype(side)) for side in (-math.inf, math.inf)]
    # Powers of every size, among them those of bases near 1.
    bases = 2 ** (random.uniform(-1, 1, COUNT) * random.choice([0.01, 0.5, 30], COUNT))
    powers = random.uniform(info.minexp, info.maxexp, COUNT) / np.log2(bases)
    x = [*spread(), *spread(), *near, special.repeat(len(special)), bases]
    y = [*spread(), *spread()[::-1], *near, np.tile(special, len(special)), powers]
    x, y = (np.concatenate(parts).astype(dtype) for parts in (x, y))
    return [np.where(abs(one) < info.tiny, np.copysign(0, one), one) for one in (x, y)]


def body(name, element, attributes=""):
    operands, memref = "%a, %b" if name in BINARY else "%a", f"memref<?x{element}>"
    return f"""kernel.func @{name}(%x: {memref}, %y: {memref}) outs(%z: {memref}) {attributes} {{
      linalg.map ins(%x, %y : {memref}, {memref}) outs(%z : {memref})
          (%a: {element}, %b: {element}, %old: {element}) {{
        %c = math.{name} {operands} : {element}
        linalg.yield %c : {element}
      }}
      kernel.return
    }}\n"""


def compute(job, names, x, y, options="", attributes=""):
    tensor = f"tensor<{len(x)}x{NAMES[x.dtype]}>"
    calls = "".join(
        f"%y{index} = kernel.call @{name}(%x0, %x1) : ({tensor}, {tensor}) -> {tensor}\n"
        for index, name in enumerate(names)
    )
    prelude = "".join(body(name, NAMES[x.dtype], attributes) for name in names)
    lowered = job.lower(function(calls, [x, y], [x] * len(names), prelude), options)
    return [one.view(x.dtype) for one in job.run(lowered, [[x, y]], len(names))[0]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cpu", LEVELS)
def test_each_function_keeps_its_bound(job, ulps, cpu, dtype):
    x, y = arguments(dtype)
    worst = {}
    for name, got in zip(ULPS, compute(job, ULPS, x, y, f"cpu={cpu}"), strict=True):
        errors = ulps(name, x, y, got)
        at = errors.argmax()
        worst[name] = float(errors[at]), float(x[at]), float(y[at]), float(got[at])
    print({name: round(found[0], 2) for name, found in worst.items()})
    assert not {name: found for name, found in worst.items() if found[0] > ULPS[name]}


def test_a_value_has_the_same_bits_in_a_vector_as_on_its_own(job):
    x = np.full(67, 0.8137, np.float32)
    for name, got in zip(ULPS, compute(job, ULPS, x, x), strict=True):
        assert len(set(got.view(np.int32))) == 1, name


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_results_are_exact(job, dtype):
    k = np.arange(11, dtype=dtype)
    for name, x, y, wanted in [
        ("log10", 10**k, k, k),
        ("log2", 2**k, k, k),
        ("exp2", k, k, 2**k),
        ("powf", k - 5, k, (k - 5) ** k),
    ]:
        assert compute(job, [name], x, y)[0].tolist() == wanted.tolist(), name


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_types_are_rounded_from_f32(job, dtype):
    x = np.linspace(-8, 8, 999).astype(dtype)
    for name, got in zip(["exp", "sin"], compute(job, ["exp", "sin"], x, x), strict=True):
        exact = getattr(np, name)(x.astype(float))
        np.testing.assert_allclose(got.astype(float), exact, 0.51 * ml_dtypes.finfo(dtype).eps.astype(float), 1e-7)  # fmt: skip


def test_bf16_arithmetic_rounds_each_result(job):
    bits = np.arange(1 << 16, dtype=np.uint16)
    x = bits[(bits & 0x7F80 >= 0x2000) & (bits & 0x7F80 < 0x5000)].view(ml_dtypes.bfloat16)
    prelude = elementwise(
        "k", "bf16", "%s = arith.mulf %v, %v : bf16\n%r = arith.addf %s, %v : bf16"
    )
    job.check(*kernel_calls(("k", [x], [x * x + x])), prelude)


@pytest.mark.parametrize(("options", "attributes"), [("libm", ""), ("", "attributes {libm}")])
def test_the_c_librarys_functions_can_be_kept(job, options, attributes):
    x = np.linspace(0.01, 9, 999)
    assert compute(job, ["tanh"], x, x, options, attributes)[0].tolist() == list(map(math.tanh, x))
    assert compute(job, ["tanh"], x, x)[0].tolist() != list(map(math.tanh, x))


@pytest.mark.long
def test_the_polynomials_are_the_scripts():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/polynomials.py"], text=True)
    assert printed == (ROOT / "passes/src/kernel/func/math/polynomials.rs").read_text()
