"""Pieces of programs with `mpi` ops, and the checks that run both on the CPU and on CUDA."""

import functools

import ml_dtypes
import numpy as np
from jobs import ELEMENTS, REDUCTIONS, tensor

I32 = "tensor<i32>"
RING = f"""%one = stablehlo.constant dense<1> : {I32}
    %zero = stablehlo.constant dense<0> : {I32}
    %rank = mpi.comm_rank : {I32}
    %size = mpi.comm_size : {I32}
    %after = stablehlo.add %rank, %one : {I32}
    %next = stablehlo.remainder %after, %size : {I32}
"""


def by_rank(*bodies, types):
    """Rank r runs body r, which makes %y."""
    regions = ", ".join(f"{{ {body}\nstablehlo.return %y : {types} }}" for body in bodies)
    return f'{RING}%y0 = "stablehlo.case"(%rank) ({regions}) : ({I32}) -> {types}'


def check_allreduces(job, cases, **options):
    """Each case is a reduction and every rank's array."""
    body = "\n".join(
        f"%y{index} = mpi.allreduce {name} %x{index} : {tensor(arrays[0])}"
        for index, (name, arrays) in enumerate(cases)
    )
    inputs = list(zip(*(arrays for _, arrays in cases), strict=True))
    with np.errstate(all="ignore"):
        expected = [np.asarray(functools.reduce(REDUCTIONS[name], xs)) for name, xs in cases]
    job.check(body, inputs, [expected] * len(inputs), **options)


def check_every_type_and_reduction(job, family, plan):
    random, cases = np.random.default_rng(0), []
    for name, element in ELEMENTS.items():
        dtype = np.dtype(element)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            values = random.integers(limits.min, limits.max, (3, 67), dtype, endpoint=True)
        else:
            # Small integers keep every order of a float reduction exact.
            real, imaginary = random.integers(-1 if name == "i1" else -4, 4, (2, 3, 67))
            values = (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
        count = 7 if dtype.kind in "biu" else 0 if name.startswith("f8") else 4
        cases += [(reduction, list(values)) for reduction in list(REDUCTIONS)[:count]]
    check_allreduces(job, cases, family=family, env={"HLOLINK_PLAN": plan})


def check_values(job, family, env):
    half, brain = np.float16, ml_dtypes.bfloat16
    square, empty = np.float32([[1, 2], [3, 4]]), np.zeros((0, 3), np.float32)
    rows = [
        ("scatter %x", [square, 0 * square], [square[:1], square[1:]]),
        ("allgather %x {axis = 1}", [square, square + 4], [np.hstack([square, square + 4])] * 2),
        ("allreduce sum %x", [empty] * 2, [empty] * 2),
        ("allreduce sum %x", [np.float64(1), np.float64(2)], [np.float64(3)] * 2),
        ("allreduce sum %x", [half(1.5), half(2.25)], [half(3.75)] * 2),
        ("allreduce sum %x", [brain(1.5), brain(2.25)], [brain(3.75)] * 2),
        ("allreduce sum %x", [np.full(67, 16384, "i2")] * 2, [np.full(67, -32768, "i2")] * 2),
        ("allreduce min %x", [np.uint64(0), np.uint64(2**64 - 1)], [np.uint64(0)] * 2),
        (
            "allreduce max %x",
            np.float32([[np.nan, 1], [1, np.nan]]),
            np.float32([[np.nan] * 2] * 2),
        ),
        ("allreduce sum %x", [np.True_] * 2, [np.True_] * 2),
    ]
    body = "\n".join(
        f"%y{i} = mpi.{op.replace('%x', f'%x{i}')} : {tensor(xs[0])}"
        + f" -> {tensor(ys[0])}" * ("reduce" not in op)
        for i, (op, xs, ys) in enumerate(rows)
    )
    inputs, expected = ([[row[side][rank] for row in rows] for rank in range(2)] for side in (1, 2))
    job.check(body, inputs, expected, family=family, env=env)
    assert (job.folder / f"y{len(rows) - 1}-0.npy").read_bytes()[-1] == 1


def check_an_exchange(job, family):
    arrays = [[np.full(1 << 20, rank, np.float32)] for rank in range(2)]
    t = tensor(arrays[0][0])
    send, recv = f"mpi.send %x0 to %next : {t}\n", f"%y = mpi.recv from %next : {t}\n"
    job.check(by_rank(send + recv, recv + send, types=t), arrays, arrays[::-1], family=family)


def check_tags_and_groups(job, family, count):
    """Rank 2 takes rank 0's messages in another order than they were sent, and then rank 1's."""
    t, groups = f"tensor<{count}xi32>", "groups = [[2, 0], [1]]"
    first = f"""%two = stablehlo.constant dense<2> : {I32}
        %b = stablehlo.add %x0, %x0 : {t}
        %y = stablehlo.constant dense<0> : tensor<{4 * count}xi32>
        %c = stablehlo.add %b, %x0 : {t}
        mpi.send %x0 to %two {{tag = 1}} : {t}
        mpi.send %b to %zero {{tag = 2, {groups}}} : {t}
        mpi.send %c to %two {{tag = 2}} : {t}"""
    second = f"""%y = stablehlo.constant dense<0> : tensor<{4 * count}xi32>
        mpi.send %x0 to %after {{tag = 9}} : {t}"""
    third = f"""%a = mpi.recv from %zero {{tag = 2}} : {t}
        %b = mpi.recv {{any_source, any_tag, {groups}}} : {t}
        %c = mpi.recv from %zero {{any_tag}} : {t}
        %d = mpi.recv {{any_source, tag = 9}} : {t}
        %y = stablehlo.concatenate %a, %b, %c, %d, dim = 0 : ({t}, {t}, {t}, {t}) -> tensor<{4 * count}xi32>"""
    inputs = [[np.full(count, value, np.int32)] for value in (1, 10, 0)]
    expected = [
        [np.repeat(np.int32(values), count)] for values in ([0] * 4, [0] * 4, [3, 2, 1, 10])
    ]
    job.check(
        by_rank(first, second, third, types=f"tensor<{4 * count}xi32>"),
        inputs,
        expected,
        family=family,
    )


def check_a_batch(job, **options):
    """Short and long messages to the peer, to nobody and to oneself, taken in another order by their tags."""
    short, long = "tensor<3xf32>", "tensor<100000xi32>"
    body = f"""{RING}%nobody = stablehlo.constant dense<-1> : tensor<1xi32>
        %peer = stablehlo.reshape %next : ({I32}) -> tensor<1xi32>
        %self = stablehlo.reshape %rank : ({I32}) -> tensor<1xi32>
        %peers = stablehlo.concatenate %peer, %nobody, %peer, %self, dim = 0
            : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<4xi32>
        %y0, %y1, %y2, %y3 = mpi.exchange %x1, %x0, %x0, %x1 to %peers from %peers
            {{send_tags = [1, 0, 2, 3], recv_tags = [2, 0, -1, 3]}}
            : {long}, {short}, {short}, {long} -> {short}, {short}, {long}, {long}"""
    inputs = [[np.float32([1, 2, 3]) * n, np.arange(100_000, dtype="i4") * n] for n in (1, 2)]
    expected = [
        [theirs[0], 0 * own[0], theirs[1], own[1]]
        for own, theirs in zip(inputs, inputs[::-1], strict=True)
    ]
    job.check(body, inputs, expected, **options)
