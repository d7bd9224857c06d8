"""Programs that make an op many times, on other data each time, and the plans that they ran."""

import re

import numpy as np
from jobs import function, succeeded, tensor
from mpi_cases import I32

# Elements of int32, a little over 64 KiB, which is usually copied twice.
MIDDLING = 16_387
# A little over 1 MiB. It takes several rounds, the last of which ends within a cache line.
LONG = 262_147
# The first trial tries its first rival after so many calls, and gives each a turn.
BEFORE_RIVALS, TURN = 24, 8
# Enough to go on past that trial, in which a winner has a second turn.
TRIPS = 50
# The same for the trial of how a long result is filled.
TRIPS_FOR_FILLINGS = 110


def numbers(length, rank):
    return np.arange(length, dtype=np.int32) << rank


def case(collective, ranks, count, attributes=""):
    """An op from %x to %y, each rank's operand, and each rank's result."""
    blocks = ranks if collective in ("reducescatter", "alltoall") else 1
    base = np.arange(1, count * blocks + 1, dtype=np.int32).reshape(blocks, count)
    xs = [base << rank for rank in range(ranks)]
    op, ys = {
        "allreduce": ("allreduce sum", [sum(xs)] * ranks),
        "broadcast": ("bcast", [xs[0]] * ranks),
        "allgather": ("allgather", [np.vstack(xs)] * ranks),
        "reducescatter": ("reduce_scatter sum", np.split(sum(xs), blocks)),
        "alltoall": ("alltoall", [np.stack([x[r % blocks] for x in xs]) for r in range(ranks)]),
    }[collective]
    result = "" if collective in ("allreduce", "broadcast") else f" -> {tensor(ys[0])}"
    return f"%y = mpi.{op} %x {{{attributes}}} : {tensor(xs[0])}{result}", xs, ys


def repeated(cases, trips):
    """Runs each case so many times, on other data each time. Gives `Job.check` its first arguments."""
    body = f"""%zero = stablehlo.constant dense<0> : {I32}
        %one = stablehlo.constant dense<1> : {I32}\n"""
    for i, ((op, xs, ys), count) in enumerate(zip(cases, trips, strict=True)):
        x, y = tensor(xs[0]), tensor(ys[0])
        body += f"""%end{i} = stablehlo.constant dense<{count}> : {I32}
        %none{i} = stablehlo.constant dense<{ys[0].dtype.type(0)}> : {y}
        %made{i}, %last{i}, %y{i} = stablehlo.while(%trip = %zero, %x = %x{i}, %sum = %none{i}) : {I32}, {x}, {y}
        cond {{
          %more = stablehlo.compare LT, %trip, %end{i} : ({I32}, {I32}) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          {op}
          %next = stablehlo.add %trip, %one : {I32}
          %grown = stablehlo.add %x, %x{i} : {x}
          %total = stablehlo.add %sum, %y : {y}
          stablehlo.return %next, %grown, %total : {I32}, {x}, {y}
        }}\n"""
    totals = [[(y * np.int64(n * (n + 1) // 2)).astype(y.dtype) for y in ys] for (_, _, ys), n in zip(cases, trips, strict=True)]  # fmt: skip
    return (
        body,
        list(zip(*(xs for _, xs, _ in cases), strict=True)),
        list(zip(*totals, strict=True)),
    )


def plans_that_ran(job, body, inputs, expected, env=None, **options):
    """Checks the results, and gives rank 0's plans in order."""
    outputs = [f"--output=y{index}-{{rank}}.npy" for index in range(len(expected[0]))]
    source, env = function(body, inputs[0], expected[0]), {"HLOLINK_LOG": "1", **(env or {})}
    done = job.launch(source, inputs, *outputs, ranks=len(inputs), env=env, **options)
    succeeded(done)
    for rank, arrays in enumerate(expected):
        for index, wanted in enumerate(arrays):
            np.testing.assert_array_equal(np.load(job.folder / f"y{index}-{rank}.npy"), wanted)
    return plans_in_log(done.stderr, 0)


def plans_in_log(log, rank):
    return re.findall(rf"rank {rank}: mpi.* plan (.*), ", log)


def moving_collectives(ranks, attributes="", length=MIDDLING):
    """Cases of allgather, alltoall, bcast, gather and scatter, which have trials."""
    _, xs, [gathered, *_] = case("allgather", ranks, length)
    _, blocks, _ = case("alltoall", ranks, length)
    part, whole = tensor(xs[0]), tensor(gathered)
    gather = f"%y = mpi.gather %x {{{attributes}}} : {part} -> {whole}"
    scatter = f"%y = mpi.scatter %x {{{attributes}}} : {whole} -> {part}"
    return [
        *(case(name, ranks, length, attributes) for name in ["allgather", "alltoall", "broadcast"]),
        (gather, xs, [gathered * (rank == 0) for rank in range(ranks)]),
        (scatter, blocks, np.split(blocks[0], ranks)),
    ]


def swaps(op, length):
    xs = [numbers(length, rank) for rank in range(2)]
    peers = f"""%rank = mpi.comm_rank : {I32}
        %peer = stablehlo.xor %rank, %one : {I32}\n"""
    return repeated([(peers + op.format(t=tensor(xs[0])), xs, xs[::-1])], [TRIPS])
