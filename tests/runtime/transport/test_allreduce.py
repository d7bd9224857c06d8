"""Allreduce's values, on every algorithm."""

import re

import mpi_cases
import numpy as np
import pytest
from jobs import FAMILIES, HOSTS, function, tensor
from mpi_cases import check_allreduces

PLANS = ["", "one-shot", "two-shot", "ring", "mpi"]


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_awkward_sizes(job, ranks, plan):
    counts = [0, 1, 12, 13, 67, 4097, 16384, 65537, 7, 300_001]
    shares = [[(np.arange(n, dtype=np.int32) + 1) << rank for rank in range(ranks)] for n in counts]
    check_allreduces(job, [("sum", arrays) for arrays in shares], env={"HLOLINK_PLAN": plan})


@pytest.mark.parametrize("plan", ["", "ring", "mpi"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_type_and_reduction(job, family, plan):
    mpi_cases.check_every_type_and_reduction(job, family, plan)


@pytest.mark.parametrize("plan", PLANS)
def test_every_rank_gets_the_same_bits(job, plan):
    random = np.random.default_rng(1)
    values = (random.normal(size=(3, 5000)) * 10.0 ** random.integers(-9, 9, (3, 5000))).astype(
        "f4"
    )
    values.view(np.uint32)[:, :2] = [[0x7FC00001, 0], [0xFFC00002, 0x80000000], [0x7FC00003, 0]]
    body = "%y0 = mpi.allreduce sum %x0 : tensor<5000xf32>\n%y1 = mpi.allreduce min %x0 : tensor<5000xf32>"
    source, inputs = function(body, values[:1], values[:2]), [[row] for row in values]
    results = job.run(source, inputs, 2, ranks=3, env={"HLOLINK_PLAN": plan})
    assert len({np.array(result).tobytes() for result in results}) == 1
    assert np.isnan(results[0][0][0]) and np.signbit(results[0][1][1])


@pytest.mark.parametrize(
    ("host", "abi"), [*((host, "ffi") for host in HOSTS), ("jaxlib", "legacy")]
)
def test_an_operand_keeps_its_value(job, host, abi):
    body = """%y0, %y1, %y2 = mpi.allreduce sum %x0, %x0, %x1 : tensor<2xf64>, tensor<2xf64>, tensor<0x3xf32>
              %y3 = stablehlo.negate %x0 : tensor<2xf64>
              %y4 = mpi.comm_rank : tensor<i32>
              %y5 = mpi.comm_size : tensor<i32>"""
    empty, total = np.zeros((0, 3), np.float32), np.array([3.0, 30.0])
    inputs = [[np.array([1.0, 10.0]) * (rank + 1), empty] for rank in range(2)]
    expected = [[total, total, empty, -inputs[r][0], np.int32(r), np.int32(2)] for r in range(2)]
    job.check(body, inputs, expected, host=host, abi=abi)


@pytest.mark.parametrize("dtype", ["f4", "c16", "i4"])
def test_a_result_in_another_buffer(job, dtype):
    lengths = [0, 3, 40_001, 2_200_001]
    inputs = [[(np.arange(n) % 251 << rank).astype(dtype) for n in lengths] for rank in range(2)]
    sums = [f"%y{i} = mpi.allreduce sum %x{i} : {tensor(x)}" for i, x in enumerate(inputs[0])]
    lowered = job.lower(function("\nmpi.barrier\n".join(sums), inputs[0], inputs[0]))
    apart, count = re.subn(
        r"output_operand_aliases = \[#.*?>\]", "output_operand_aliases = []", lowered
    )
    assert count == len(lengths)
    job.compare(apart, inputs, [[3 * x for x in inputs[0]]] * 2)
