"""Kernels with a body in upstream MLIR."""

import re

import kernel_cases
import numpy as np
import pytest
from jobs import DOORS, HOSTS, failed, function, kernel_call, kernel_calls
from kernel_cases import BODIES, elementwise


# The largest size is shared among threads, and no piece of it is even.
@pytest.mark.parametrize("size", [0, 1, 67, 300_007])
@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_loops_of_every_dialect(job, host, abi, size):
    kernel_cases.check_loops_of_every_dialect(job, host, abi, size)


@pytest.mark.parametrize("host", HOSTS)
def test_layouts_aliases_and_scratch_memory(job, host):
    kernel_cases.check_layouts_aliases_and_scratch_memory(job, host)


@pytest.mark.parametrize("host", HOSTS)
def test_an_operand_that_is_also_aliased_keeps_its_value(job, host):
    kernel_cases.check_an_aliased_operand(job, host)


@pytest.mark.parametrize("cpu", ["x86-64", "auto", "native"])
def test_every_element_type(job, cpu):
    kernel_cases.check_every_element_type(job, cpu)


@pytest.mark.parametrize("host", HOSTS)
def test_results_that_bypass_the_cache(job, host):
    x = np.arange(4_200_007, dtype=np.float32)
    wide, odd = x[: 2048 * 2048].reshape(2048, -1), x[: 2047 * 2051].reshape(2047, -1)
    calls = [("twice", [x], [2 * x]), ("copy", [wide], [wide]), ("copy", [odd], [odd])]
    prelude = BODIES + elementwise("twice", "f32", "%r = arith.addf %v, %v : f32")
    job.check(*kernel_calls(*calls), prelude, host=host)


def test_tensors_generics_and_expanded_ops(job):
    kernel_cases.check_tensors_generics_and_expanded_ops(job)


def test_softmax(job):
    kernel_cases.check_softmax(job)


def test_a_loop_that_makes_a_tensor_on_each_trip(job):
    x = np.float32([1, 2, 3])
    job.check(*kernel_calls(("fibonacci", [x, np.int32(5)], [13 * x])), kernel_cases.FORMS)


def test_math(job):
    kernel_cases.check_math(job)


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


def test_code_for_arm_is_refused_here(job):
    x = np.int32([1, 2, 3])
    lowered = job.lower(function(kernel_call("reverse", [x], [x]), [x], [x], BODIES), "cpu=aarch64")
    assert "needs neon, which this CPU lacks" in failed(job.launch(lowered, [[x]]))


def test_arm_has_no_80_bit_floats(job):
    body = "%w = arith.extf %v : f64 to f80\n%s = math.sqrt %w : f80\n%r = arith.truncf %s : f80 to f64"
    x = np.ones(3)
    source = function(kernel_call("root", [x], [x]), [x], [x], elementwise("root", "f64", body))
    assert "Arm has no 'f80'" in failed(job.try_lower(source, "cpu=aarch64"))
