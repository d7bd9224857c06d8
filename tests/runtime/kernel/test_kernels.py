"""Kernels in shared libraries, in both conventions and both ABIs."""

import re

import numpy as np
import pytest
from jobs import DOORS, FAMILIES, HOSTS, failed, function

I32 = "tensor<i32>"


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_the_contract(job, kernels, host, abi):
    matrix, counts = "tensor<2x3xf32>", "tensor<3xi32>"
    body = f"""
    %y0 = kernel.call @scale(%x0) {{constants = [6 : i64, 2.0 : f32]}} : ({matrix}) -> {matrix}
    %y1, %y2 = kernel.call @sum_and_difference() {{constants = [5 : i32, 3 : i32], side_effect}} : () -> ({I32}, {I32})
    %y3 = kernel.call @copy(%x0) {{operand_layouts = [[0, 1]]}} : ({matrix}) -> tensor<6xf32>
    %y4 = kernel.call @copy(%x0) {{result_layouts = [[0, 1]], uninitialized}} : ({matrix}) -> {matrix}
    %y5 = kernel.call @describe(%x0) {{constants = [true, array<i16: 1, 2>]}} : ({matrix}) -> tensor<9xi64>
    %y6 = kernel.call @histogram(%x1, %x1) {{aliases = [[0, 1]], side_effect}} : ({counts}, {counts}) -> {counts}
    %y7 = kernel.call @copy(%x2) : (tensor<0x3xf32>) -> tensor<0x3xf32>"""
    x, empty = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((0, 3), np.float32)
    described = np.int64([11, 2, 2, 3, 1, 0, 3, 1, 2])
    expected = [2 * x, np.int32(8), np.int32(2), x.T.ravel(), x.reshape(3, 2).T, described]
    expected += [np.int32([2, 0, 3]), empty]
    job.check(body, [[x, np.int32([0, 0, 2]), empty]], [expected], kernels, abi, host=host)


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_results_start_as_zeros_on_every_trip(job, kernels, host, abi):
    counts = "tensor<3xi32>"
    body = f"""
    %zero = stablehlo.constant dense<0> : {I32}
    %one = stablehlo.constant dense<1> : {I32}
    %end = stablehlo.constant dense<100> : {I32}
    %trips, %y0 = stablehlo.while(%i = %zero, %sum = %x0) : {I32}, {counts}
    cond {{
      %go = stablehlo.compare LT, %i, %end : ({I32}, {I32}) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      %j = stablehlo.add %i, %one : {I32}
      %counts = kernel.call @histogram(%x0, %i) : ({counts}, {I32}) -> {counts}
      %next = stablehlo.add %sum, %counts : {counts}
      stablehlo.return %j, %next : {I32}, {counts}
    }}"""
    job.check(body, [[np.int32([0, 0, 2])]], [[np.int32([200, 0, 102])]], kernels, abi, host=host)


def test_the_kernel_path(job, kernel_library):
    prelude = 'kernel.extern @k {library = "libkernels.so", symbol = "copy"}\n'
    body, x = f"%y0 = kernel.call @k(%x0) : ({I32}) -> {I32}", [[np.int32(4)]]
    path = f"{job.folder / 'absent'}::{kernel_library.parent}"
    job.check(body, x, x, prelude, env={"HLOLINK_KERNEL_PATH": path})


@pytest.mark.parametrize(("host", "abi"), DOORS)
@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ('{library = "libabsent.so"}', "kernel 'k' needs the library 'libabsent.so'"),
        ('{library = "main.mlir"}', "invalid ELF header"),
        ('{library = "libkernels.so"}', "kernel 'k' is not a symbol of"),
        ('{library = "libkernels.so", symbol = "not_a_function"}', "is data in"),
        ("", "kernel 'k' has no library, and the host has not registered it"),
        ('{library = "libkernels.so", symbol = "status"}', "kernel 'status' returned status 7"),
    ],
)
def test_failures_are_named(job, kernels, host, abi, declaration, message):
    body = "kernel.call @k() {constants = [7 : i32], side_effect} : () -> ()"
    source = job.lower(function(body, [], [], f"kernel.extern @k {declaration}\n"), f"abi={abi}")
    error = failed(job.launch(source, host=host))
    assert "kernel.call at main.mlir:3:1" in error and message in error


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("peer_waits", [True, False])
def test_a_failing_rank_ends_the_job_and_no_output_changes(job, kernels, host, family, peer_waits):
    body = f"""%y0 = mpi.comm_rank : {I32}
               kernel.call @status(%y0) {{side_effect}} : ({I32}) -> ()\n"""
    body += f"%z = mpi.allreduce sum %y0 : {I32}" * peer_waits
    source, kept = function(body, [], [np.int32(0)], kernels), job.write("kept", "y0.npy")
    done = job.launch(source, [], "--output=y{rank}.npy", ranks=2, host=host, family=family)
    assert re.search("rank 1.*: kernel.call at main.mlir.* returned status 1", failed(done))
    assert kept.read_text() == "kept"
    assert {path.name for path in job.folder.iterdir()} == {"libkernels.so", "main.mlir", "y0.npy"}
