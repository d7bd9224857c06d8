"""Communication happens in source order on every rank, and is never dropped."""

import numpy as np
import pytest
from jobs import HOSTS

I32, MATRIX = "tensor<i32>", "tensor<256x256xf32>"
PRELUDE = f"""
func.func private @work(%m: {MATRIX}, %trips: {I32}) -> {I32} {{
  %zero = stablehlo.constant dense<0> : {I32}
  %one = stablehlo.constant dense<1> : {I32}
  %r:2 = stablehlo.while(%i = %zero, %a = %m) : {I32}, {MATRIX}
  cond {{
    %go = stablehlo.compare LT, %i, %trips : ({I32}, {I32}) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  }} do {{
    %b = stablehlo.dot %a, %m : ({MATRIX}, {MATRIX}) -> {MATRIX}
    %j = stablehlo.add %i, %one : {I32}
    stablehlo.return %j, %b : {I32}, {MATRIX}
  }}
  %corner = stablehlo.slice %r#1 [0:1, 0:1] : ({MATRIX}) -> tensor<1x1xf32>
  %scalar = stablehlo.reshape %corner : (tensor<1x1xf32>) -> tensor<f32>
  %result = stablehlo.convert %scalar : (tensor<f32>) -> {I32}
  return %result : {I32}
}}
func.func private @total(%x: {I32}) -> {I32} {{
  %y = mpi.allreduce sum %x : {I32}
  return %y : {I32}
}}
"""
CONSTANTS = "".join(f"%c{n} = stablehlo.constant dense<{n}> : {I32}\n" for n in (0, 1, 3, 40))


def scalars(*values):
    return [np.int32(value) for value in values]


@pytest.mark.parametrize("host", HOSTS)
def test_independent_calls_with_compute_between(job, host):
    """On rank 0 only tokens order the calls, and the later ones are ready first. On rank 1 each
    call needs the one before, so it gets the wrong partner if rank 0 strays."""
    calls = range(6)
    independent = "".join(
        f"""%one{k} = func.call @work(%x7, %trips{k}) : ({MATRIX}, {I32}) -> {I32}
            %value{k} = stablehlo.multiply %one{k}, %x{k} : {I32}
            %sum{k} = mpi.allreduce sum %value{k} : {I32}\n"""
        if k % 2 == 0
        else f"%sum{k} = mpi.allreduce sum %x{k} : {I32}\n"
        for k in calls
    )
    chained = "".join(
        f"""%value{k} = stablehlo.minimum %x{k}, {f"%sum{k - 1}" if k else "%x0"} : {I32}
            %sum{k} = mpi.allreduce sum %value{k} : {I32}\n"""
        for k in calls
    )
    types = ", ".join([I32] * len(calls))
    end = f"stablehlo.return {', '.join(f'%sum{k}' for k in calls)} : {types}"
    body = "".join(f"%trips{k} = stablehlo.constant dense<{12 - k}> : {I32}\n" for k in calls)
    body += f"""{", ".join(f"%y{k}" for k in calls)} = "stablehlo.case"(%x6)
        ({{ {independent} {end} }}, {{ {chained} {end} }}) : ({I32}) -> ({types})"""
    values = [10 ** (5 - k) for k in calls]
    inputs = [
        [*scalars(*(value << rank for value in values), rank), np.eye(256, dtype=np.float32)]
        for rank in range(2)
    ]
    expected = scalars(*(3 * value for value in values))
    job.check(body, inputs, [expected] * 2, PRELUDE, host=host)


@pytest.mark.parametrize("host", HOSTS)
def test_loops(job, host):
    body = f"""{CONSTANTS}
    %trips, %y0 = stablehlo.while(%i = %c0, %x = %c1) : {I32}, {I32}
    cond {{
      %go = stablehlo.compare LT, %i, %c3 : ({I32}, {I32}) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      %j = stablehlo.add %i, %c1 : {I32}
      %y = func.call @total(%x) : ({I32}) -> {I32}
      stablehlo.return %j, %y : {I32}, {I32}
    }}
    %y1 = stablehlo.while(%x = %x0) : {I32}
    cond {{
      %sum = func.call @total(%x) : ({I32}) -> {I32}
      %go = stablehlo.compare LT, %sum, %c40 : ({I32}, {I32}) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      %y = stablehlo.add %x, %x : {I32}
      stablehlo.return %y : {I32}
    }}"""
    job.check(body, [scalars(1), scalars(2)], [scalars(8, 16), scalars(8, 32)], PRELUDE, host=host)


@pytest.mark.parametrize("host", HOSTS)
def test_unused_calls_are_made(job, host):
    """Rank 0 ignores four sums in a loop's condition. Rank 1 uses four, so a dropped one shows."""
    body = f"""{CONSTANTS}
    %y0 = "stablehlo.case"(%x0) ({{
      %trips = stablehlo.while(%i = %c0) : {I32}
      cond {{
        %ignored = mpi.allreduce sum %i : {I32}
        %go = stablehlo.compare LT, %i, %c3 : ({I32}, {I32}) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %j = stablehlo.add %i, %c1 : {I32}
        stablehlo.return %j : {I32}
      }}
      stablehlo.return %c0 : {I32}
    }}, {{
      %a = mpi.allreduce sum %c40 : {I32}
      %b = mpi.allreduce sum %c40 : {I32}
      %c = mpi.allreduce sum %b : {I32}
      %d = mpi.allreduce sum %c : {I32}
      stablehlo.return %d : {I32}
    }}) : ({I32}) -> {I32}"""
    job.check(body, [scalars(0), scalars(1)], [scalars(0), scalars(46)], host=host)
