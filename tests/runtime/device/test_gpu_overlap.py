"""A device call runs only if its buffers are apart, or are aliases that it declares."""

import numpy as np
import pytest
from cuda_cases import DOORS, SOURCES, X, module
from jobs import failed, function, succeeded, tensor
from sliced_programs import without_barriers

T = tensor(X)
ADD = """kernel.func @add(%a: memref<?xf32>, %b: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.add ins(%a, %b : memref<?xf32>, memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}
"""
SELF = "%self = stablehlo.constant dense<0> : tensor<i32>\n"
# Each source, and where XLA finds the first result of its call.
CALLS = {
    "kernel.call": (module(SOURCES, "scale"), ""),
    "mpi.alltoall": (function(f"%y0 = mpi.alltoall %x0 : {T} -> {T}", [X], [X]), 0),
    "mpi.sendrecv": (function(f"{SELF}%y0 = mpi.sendrecv %x0 to %self from %self : {T} -> {T}", [X], [X]), 0),
}  # fmt: skip


@pytest.mark.parametrize(("host", "abi"), DOORS[:2])
@pytest.mark.parametrize("op", CALLS)
def test_a_result_on_an_operand_is_refused(gpu, op, host, abi):
    source, index = CALLS[op]
    # Only XLA reads this attribute.
    alias = f"output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [{index}], operand_index = 0, operand_tuple_indices = []>]"
    lowered = gpu.lower(source, f"abi={abi}").replace("result_layouts", f"{alias}, result_layouts")
    error = failed(gpu.launch(lowered, [[X]], host=host))
    assert f"{op} at main.mlir:" in error
    assert "result 0 shares memory with operand 0, which the call does not declare" in error


@pytest.mark.parametrize("abi", ["ffi", "legacy"])
def test_shared_operands_aliases_and_empty_buffers_are_accepted(gpu, abi):
    empty = np.zeros(0, "f4")
    body = f"""%y0 = kernel.call @add(%x0, %x0) : ({T}, {T}) -> {T}
        %sum = kernel.call @add(%y0, %x0) {{aliases = [[0, 0]]}} : ({T}, {T}) -> {T}
        %y1, %y2, %y3 = mpi.allreduce sum %sum, %x1, %x1 : {T}, {tensor(empty)}, {tensor(empty)}"""
    gpu.check(body, [[X, empty]], [[2 * X, 3 * X, empty, empty]], ADD, abi=abi)


@pytest.mark.standin
def test_run_gives_xla_the_barriers_that_a_lowered_module_lacks(gpu):
    old = without_barriers(gpu.lower(module(SOURCES, "scale")))
    assert "optimization_barrier" not in old
    succeeded(gpu.launch(old, [[X]], host="jaxlib", env={"XLA_FLAGS": "--xla_dump_to=dump"}))
    given = "".join(path.read_text() for path in gpu.folder.glob("dump/*before_optimizations.txt"))
    # The operand, two constants and the result.
    assert given.count(" opt-barrier(") == 4
