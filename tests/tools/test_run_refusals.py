"""What `hlolink run` refuses before XLA sees it, and how it passes on what XLA refuses."""

import jax
import numpy as np
import pytest
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jobs import HOSTS, failed, function, succeeded

X = np.ones(4, "f4")
T = "tensor<4xf32>"


def prints(x):
    jax.debug.print("{}", x)
    return x


def prints_in_order(x):
    jax.debug.print("{}", x, ordered=True)
    return x


def pure(x):
    return jax.pure_callback(np.sin, x, x)


def with_io(x):
    return io_callback(np.sin, x, x)


def on_buffers(x):
    return buffer_callback(print, x)(x)


@pytest.mark.jax_version
@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("program", [prints, prints_in_order, pure, with_io, on_buffers])
def test_a_callback_into_python_is_refused_at_its_line(job, host, program):
    in_a_loop = jax.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, x: program(x), x))
    source = in_a_loop.lower(X).as_text(debug_info=True)
    error = failed(job.launch(source, [[X]], host=host))
    assert f"{__file__}:{program.__code__.co_firstlineno + 1}:" in error
    assert "calls back into the Python process that made this module" in error


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("stablehlo.custom_call @xla_python_cpu_callback(%t) : (!t) -> !t", "calls back into"),
        ("stablehlo.custom_call @CustomSPMDPartitioning(%t) : (!t) -> !t", "calls back into"),
        ('"stablehlo.infeed"(%t) : (!t) -> !t', "exchanges data with the process"),
        ('"stablehlo.recv"(%t) {is_host_transfer = true} : (!t) -> !t', "exchanges data with"),
    ],
)
def test_other_ops_that_need_their_own_process(job, op, message):
    def module(name):
        return f"!t = !stablehlo.token\nfunc.func @{name}(%t: !t) {{\n%u = {op}\nreturn }}\n"

    error = failed(job.launch(module("main")))
    assert "main.mlir:3:6: error" in error and message in error
    succeeded(job.launch(module("never_called") + function("", [], [])))


def permutation(pair):
    pairs = f"source_target_pairs = dense<[{pair}]> : tensor<1x2xi64>"
    body = f'%y0 = "stablehlo.collective_permute"(%x0) {{{pairs}}} : ({T}) -> {T}'
    return function(body, [X], [X])


def test_a_collective_over_several_devices_names_the_flag(job):
    error = failed(job.launch(permutation([0, 1]), [[X]]))
    assert "main.mlir:2:7: error" in error and "pass --collectives" in error
    job.compare(permutation([0, 0]), [[X]], [[X]])


def test_a_replica_id_among_several_names_the_flag(job):
    main = function("%y0 = stablehlo.replica_id : tensor<ui32>", [], [np.uint32(0)])
    source = f"module attributes {{mhlo.num_replicas = 2 : i32}} {{ {main} }}"
    assert "pass --collectives" in failed(job.launch(source))


@pytest.mark.parametrize("host", HOSTS)
def test_a_type_error_does_not_blame_the_plugin(job, host):
    source = function(f"%z = stablehlo.reshape %x0 : ({T}) -> tensor<5xf32>", [X], [])
    error = failed(job.launch(source, [[X]], host=host))
    assert "main.mlir:2:6: error: number of output elements" in error
    assert not any(words in error for words in ["unsupported plugin", "StableHLO v", "newer"])


def test_an_op_that_xla_does_not_know_gives_its_version(job):
    source = function(f'%y0 = "stablehlo.novel"(%x0) : ({T}) -> {T}', [X], [X])
    assert "this XLA reads StableHLO v1." in failed(job.launch(source, [[X]]))


@pytest.mark.parametrize("host", HOSTS)
def test_xla_does_not_quote_a_huge_op(job, host):
    operands, types = ", ".join(["%x0"] * 5000), ", ".join([T] * 5000)
    body = f"%z = stablehlo.concatenate {operands}, dim = 0 : ({types}) -> {T}"
    error = failed(job.launch(function(body, [X], []), [[X]], host=host))
    assert "main.mlir:2:6: error" in error and len(error) < 5000
