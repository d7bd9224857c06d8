"""Each kind of kernel from several threads at once, and a million times."""

import json
import sys

import numpy as np
import pytest
from jobs import HOSTS, ROOT, execute, succeeded

pytestmark = pytest.mark.xdist_group("taichi")
I32, I64 = "tensor<i32>", "tensor<i64>"
C = "void increment(int *y, int **in) { *y = **in + 1; }"
KINDS = {
    "extern": 'kernel.extern @increment {library = "libkernels.so", convention = "xla"}',
    "numba": 'kernel.extern @increment {convention = "xla"}',
    "source": f'kernel.source @increment {{text = "{C}", convention = "xla"}}',
    "taichi": 'kernel.taichi @increment {path = "various", symbol = "increment"}',
    # Its loop's length is not known, so each call goes through the runtime, and it frees nothing.
    "func": """kernel.func @increment(%x: i32) outs(%y: memref<i32>) {
      %one = arith.constant 1 : i32
      %odd = arith.andi %x, %one : i32
      %size = arith.index_cast %odd : i32 to index
      %c2 = arith.constant 2 : index
      %n = arith.addi %size, %c2 : index
      %heap = memref.alloc(%n) : memref<?xi32>
      linalg.fill ins(%one : i32) outs(%heap : memref<?xi32>)
      scf.forall (%i) in (%n) {
        %c1 = arith.constant 1 : index
        %before = arith.subi %i, %c1 : index
        scf.for %j = %before to %i step %c1 {
          %v = memref.load %heap[%i] : memref<?xi32>
          memref.atomic_rmw addi %v, %y[] : (i32, memref<i32>) -> i32
        }
      }
      %count = memref.load %y[] : memref<i32>
      %trips = arith.index_cast %n : index to i32
      %quotient = arith.divsi %count, %trips : i32
      %sum = arith.addi %x, %quotient : i32
      memref.store %sum, %y[] : memref<i32>
      kernel.return
    }""",
}
# Two loops, which XLA is free to run at once, and the pages that memory grew by after a warm-up.
COUNT = f"""
func.func private @count(%trips: {I32}, %start: {I32}) -> {I32} {{
  %end = stablehlo.add %start, %trips : {I32}
  %last = stablehlo.while(%n = %start) : {I32}
  cond {{
    %more = stablehlo.compare LT, %n, %end : ({I32}, {I32}) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    %next = kernel.call @increment(%n) : ({I32}) -> {I32}
    stablehlo.return %next : {I32}
  }}
  %made = stablehlo.subtract %last, %start : {I32}
  return %made : {I32}
}}
func.func @main(%trips: {I32}) -> ({I32}, {I32}, {I64}) {{
  %few = stablehlo.constant dense<1000> : {I32}
  %warm = call @count(%few, %few) : ({I32}, {I32}) -> {I32}
  %before, %start = kernel.call @resident_pages(%warm) : ({I32}) -> ({I64}, {I32})
  %other = stablehlo.add %start, %few : {I32}
  %a = call @count(%trips, %start) : ({I32}, {I32}) -> {I32}
  %b = call @count(%trips, %other) : ({I32}, {I32}) -> {I32}
  %after = kernel.call @resident_pages(%a, %b) : ({I32}, {I32}) -> {I64}
  %growth = stablehlo.subtract %after, %before : {I64}
  return %a, %b, %growth : {I32}, {I32}, {I64}
}}"""
# A leak of four bytes a call would take 977.
MOST_PAGES = 500


@pytest.fixture
def module(job, kernels, taichi_modules):
    (job.folder / "various").symlink_to(taichi_modules / "various")
    return lambda kind: job.lower(kernels + KINDS[kind] + COUNT)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "numba"])
@pytest.mark.long
def test_a_million_calls(job, module, kind, host):
    [[a, b, growth]] = job.run(module(kind), [[np.int32(500_000)]], 3, host=host)
    assert a == b == 500_000 and growth < MOST_PAGES


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.long
def test_four_threads_of_a_python_host(job, module, kind):
    command = [sys.executable, ROOT / "tests/helpers/guest.py", "threads", job.write(module(kind))]
    a, b, growth = json.loads(succeeded(execute(command, {"HLOLINK_KERNEL_PATH": str(job.folder)})))
    assert a == b == 500_000 and growth < MOST_PAGES
