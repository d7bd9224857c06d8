"""Fused and unfused programs agree with each other, and with a serial model."""

import os

import numpy as np
import pytest
from jobs import REDUCTIONS, function, tensor

ROUTES = {
    "one node": {},
    "a plan": {"env": {"HLOLINK_PLAN": "ring"}},
    "two nodes": {"family": "mpich", "env": {"MPIR_CVAR_NUM_CLIQUES": "2"}},
}


def program(seed, ranks):
    """Allreduces of inputs and of earlier values, among pure ops and barriers."""
    random, lines = np.random.default_rng([seed, ranks]), []
    sizes, dtypes = [0, 1, 3, 67, 4099, 16_385, 40_001], [np.int8, np.int32, np.int64, np.uint16]
    like = [(random.choice(sizes), dtypes[random.integers(4)]) for _ in range(12)]
    inputs = [random.integers(0, 99, (ranks, size)).astype(dtype) for size, dtype in like]
    values = {f"%x{index}": arrays for index, arrays in enumerate(inputs)}
    for index in range(40):
        x = random.choice(list(values)[: random.choice([12, 12, 99])])
        arrays, t = values[x], tensor(values[x][0])
        name = random.choice(["negate", "sum", "max"], p=[0.3, 0.6, 0.1])
        if name == "negate":
            lines.append(f"%y{index} = stablehlo.not {x} : {t}")
            values[f"%y{index}"] = ~arrays
        else:
            lines.append(f"%y{index} = mpi.allreduce {name} {x} : {t}")
            total = REDUCTIONS[name].reduce(arrays, dtype=arrays.dtype)
            values[f"%y{index}"] = np.stack([total] * ranks)
        lines += ["mpi.barrier"] * (random.random() < 0.05)
    results = list(values.values())[len(inputs) :]
    return "\n".join(lines), *(list(zip(*side, strict=True)) for side in (inputs, results))


@pytest.mark.parametrize("seed", range(int(os.environ.get("HLOLINK_TEST_ROUNDS", "1"))))
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ranks", [2, 3])
def test_programs(job, ranks, route, seed):
    body, inputs, expected = program(3 * seed + list(ROUTES).index(route), ranks)
    source, calls = function(body, inputs[0], expected[0]), []
    for options in ["fuse=false", "fuse-bytes=4000", ""]:
        lowered = job.lower(source, options)
        calls.append(lowered.count("@hlolink_cpu_allreduce"))
        results = job.run(lowered, inputs, len(expected[0]), ranks=ranks, **ROUTES[route])
        np.testing.assert_equal(results, list(map(list, expected)))
    assert calls[0] == body.count("allreduce") and calls[0] >= calls[1] > calls[2]


def test_a_call_of_many_tensors_aliases_256(job):
    xs = [np.float32([index]) for index in range(300)]
    body = "\n".join(f"%y{i} = mpi.allreduce sum %x{i} : tensor<1xf32>" for i in range(len(xs)))
    lowered = job.lower(function(body, xs, xs))
    assert lowered.count("@hlolink_cpu_allreduce") == 1
    assert lowered.count("#stablehlo.output_operand_alias") == 256
    np.testing.assert_equal(job.run(lowered, [xs, xs], len(xs), ranks=2), [[x + x for x in xs]] * 2)
