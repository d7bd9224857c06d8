"""Deep calls and regions run, up to the limits of docs/limits.md, and are refused past them."""

import numpy as np
import pytest
from jobs import HOSTS, failed, succeeded

MOST_CALLS, MOST_LEVELS, MOST_KERNEL_LEVELS = 4096, 128, 512
T = "tensor<i32>"
SIGNATURE = f"({T}) -> {T}"


def call(callee):
    return f"%z = func.call @{callee}(%x) : {SIGNATURE}"


def call_twice(callee):
    return f"%unused = func.call @{callee}(%x) : {SIGNATURE}\n{call(callee)}"


def call_in_branch(callee):
    inner = f"%inner = func.call @{callee}(%x) : {SIGNATURE}\nstablehlo.return %inner : {T}"
    return f'%z = "stablehlo.case"(%x) ({{ {inner} }}) : {SIGNATURE}'


def composite(callee):
    return f'%z = stablehlo.composite "my.op" %x {{decomposition = @{callee}}} : {SIGNATURE}'


def chain(links, last=f"%z = mpi.allreduce sum %x : {T}", first="main"):
    """One function for each link, which reaches the next by it, and a last one. Each adds its argument."""
    names = [first, *(f"f{index + 1}" for index in range(len(links)))]
    bodies = [*(link(callee) for link, callee in zip(links, names[1:], strict=True)), last]
    return "".join(
        f"func.func @{name}(%x: {T}) -> {T} {{\n{body}\n"
        f"%y = stablehlo.add %z, %x : {T}\nreturn %y : {T} }}\n"
        for name, body in zip(names, bodies, strict=True)
    )


def assert_runs(job, links, host):
    """Rank r passes r + 1."""
    inputs = [[np.int32(x)] for x in (1, 2)]
    expected = [[np.int32(3 + (len(links) + 1) * x)] for x in (1, 2)]
    job.compare(chain(links), inputs, expected, host=host)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("calls", [1000, pytest.param(MOST_CALLS, marks=pytest.mark.long)])
def test_a_chain_of_calls_runs(job, host, calls):
    assert_runs(job, [call] * calls, host)


@pytest.mark.parametrize("host", HOSTS)
def test_calls_among_regions_run(job, host):
    assert_runs(job, [call_twice] + ([call] * 100 + [call_in_branch]) * 10, host)


@pytest.mark.long
@pytest.mark.parametrize("host", HOSTS)
def test_the_deepest_regions_run(job, host):
    assert_runs(job, [call_in_branch] * MOST_LEVELS, host)


@pytest.mark.parametrize(
    ("links", "line", "limit"),
    [
        ([call] * (MOST_CALLS + 1), 4 * MOST_CALLS + 2, MOST_CALLS),
        ([call_in_branch] * (MOST_LEVELS + 1), 5 * MOST_LEVELS + 2, MOST_LEVELS),
        ([call_twice] * (MOST_LEVELS + 1), 5 * MOST_LEVELS + 2, MOST_LEVELS),
        ([composite] * (MOST_LEVELS + 1), 4 * MOST_LEVELS + 2, MOST_LEVELS),
    ],
    ids=["calls", "regions", "shared", "composites"],
)
def test_past_a_limit_it_is_refused(job, links, line, limit):
    source = chain(links, f"%z = stablehlo.negate %x : {T}")
    error = failed(job.launch(source, [[np.int32(1)]]))
    assert f"main.mlir:{line}:" in error and f"past the limit of {limit}" in error


def test_recursion_through_a_composite_is_refused(job):
    error = failed(job.launch(chain([composite], composite("f1")), [[np.int32(1)]]))
    assert "calls @f1, and so recurses" in error


def test_functions_that_never_run_may_be_deep_and_recurse(job):
    unused = chain([call] * 2000, call("unused"), first="unused")
    succeeded(job.launch(unused + "func.func @main() { return }"))


def test_lowering_takes_a_chain_of_any_length(job):
    assert "@hlolink_cpu_allreduce" in job.lower(chain([call_in_branch] * 10_000), "collectives")


def test_a_kernel_with_too_deep_a_chain_of_helpers_is_refused(job):
    helpers = "".join(
        f"func.func private @f{i}() {{ func.call @f{i + 1}() : () -> ()\nreturn }}\n"
        for i in range(MOST_KERNEL_LEVELS)
    )
    source = f"""{helpers}func.func private @f{MOST_KERNEL_LEVELS}() {{ return }}
    kernel.func @k() outs(%y: memref<i32>) {{
      func.call @f0() : () -> ()
      kernel.return
    }}
    func.func @main() -> {T} {{
      %y = kernel.call @k() : () -> {T}
      return %y : {T}
    }}"""
    assert f"past the limit of {MOST_KERNEL_LEVELS}" in failed(job.try_lower(source))
