"""Small programs with known answers, one for each kind of fault that such tools have had."""

import re

import ml_dtypes
import numpy as np
import pytest
from jobs import FAMILIES, HOSTS, OPT, execute, function, succeeded, tensor

I32 = "tensor<i32>"
RING = f"""%one = stablehlo.constant dense<1> : {I32}
    %zero = stablehlo.constant dense<0> : {I32}
    %rank = mpi.comm_rank : {I32}
    %size = mpi.comm_size : {I32}
    %after = stablehlo.add %rank, %one : {I32}
    %next = stablehlo.remainder %after, %size : {I32}
"""
each_family = pytest.mark.parametrize("family", FAMILIES)
each_route = pytest.mark.parametrize("env", [{}, {"HLOLINK_PLAN": "mpi"}], ids=["selected", "mpi"])


def by_rank(*bodies, types):
    """Rank r runs body r, which makes %y."""
    regions = ", ".join(f"{{ {body}\nstablehlo.return %y : {types} }}" for body in bodies)
    return f'{RING}%y0 = "stablehlo.case"(%rank) ({regions}) : ({I32}) -> {types}'


@each_family
def test_send_then_receive_meets_receive_then_send(job, family):
    arrays = [[np.full(1 << 20, rank, np.float32)] for rank in range(2)]
    t = tensor(arrays[0][0])
    send, recv = f"mpi.send %x0 to %next : {t}\n", f"%y = mpi.recv from %next : {t}\n"
    job.check(by_rank(send + recv, recv + send, types=t), arrays, arrays[::-1], family=family)


@each_family
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_periodic_shift(job, family, ranks):
    body = f"{RING}%y0 = mpi.sendrecv %after to %next from %next : {I32} -> {I32}"
    expected = [[np.int32(value)] for value in range(ranks, 0, -1)]
    job.check(body, [[]] * ranks, expected, family=family)


@each_family
@pytest.mark.parametrize("count", [1, 1000])
def test_tags_and_groups_keep_messages_apart(job, family, count):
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


def test_a_message_in_a_group_waits_for_no_other_member(job):
    """Rank 2 is in the group, and is waiting for rank 1 on the world until the message has arrived."""
    groups = "{groups = [[1, 0, 2]]}"
    first = f"mpi.send %x0 to %zero {groups} : {I32}\n%y = stablehlo.negate %zero : {I32}"
    second = f"%y = mpi.recv from %one {groups} : {I32}\nmpi.send %y to %after : {I32}"
    third = f"%y = mpi.recv from %one : {I32}"
    expected = [[np.int32(value)] for value in (0, 5, 5)]
    job.check(by_rank(first, second, third, types=I32), [[np.int32(5)]] * 3, expected)


@pytest.mark.parametrize("host", HOSTS)
def test_every_call_is_made(job, host):
    body = f"""{RING}%ignored = mpi.allreduce sum %one : {I32}
        %again = mpi.allreduce sum %one : {I32}
        mpi.barrier
        %y0 = stablehlo.while(%i = %zero) : {I32}
        cond {{
          mpi.barrier
          %go = stablehlo.compare LT, %i, %size : ({I32}, {I32}) -> tensor<i1>
          stablehlo.return %go : tensor<i1>
        }} do {{
          %j = stablehlo.add %i, %one : {I32}
          stablehlo.return %j : {I32}
        }}"""
    source = job.write(function(body, [], [np.int32(0)]))
    optimised = succeeded(
        execute([OPT, source, "--cse", "--canonicalize", "--hlolink-lower=fuse=false", "--cse"])
    )
    done = job.launch(optimised, ranks=2, host=host, env={"HLOLINK_LOG": "1"})
    assert succeeded(done).count(": 2 : tensor<i32>") == 2
    for rank in range(2):
        calls = re.findall(
            rf"rank {rank}: mpi\.(\w+) at main.mlir:(\d+):\d+: (\d+) bytes, plan one-shot, [\d.]+.?s\n",
            done.stderr,
        )
        assert (
            calls
            == [("allreduce", "8", "4"), ("allreduce", "9", "4"), ("barrier", "10", "0")]
            + [("barrier", "13", "0")] * 3
        )


@each_family
@each_route
def test_values(job, family, env):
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


@each_family
@pytest.mark.parametrize("root", [0, 2])
def test_large_strided_blocks_are_staged_in_parts(job, family, root):
    arrays = [
        np.arange(3 * 3 * 130_001, dtype=np.int32).reshape(3, -1) << rank for rank in range(3)
    ]
    t, part, whole = tensor(arrays[0]), "tensor<3x130001xi32>", "tensor<9x130001xi32>"
    body = f"""%y0 = mpi.alltoall %x0 {{split_axis = 1}} : {t} -> {whole}
        %y1 = mpi.reduce_scatter xor %x0 {{axis = 1}} : {t} -> {part}
        %y2 = mpi.reduce sum %x0 {{root = {root}}} : {t}"""
    blocks = [np.split(array, 3, 1) for array in arrays]
    expected = [
        [np.vstack(own), own[0] ^ own[1] ^ own[2], sum(arrays) * (rank == root)]
        for rank, own in enumerate(zip(*blocks, strict=True))
    ]
    job.check(
        body, [[array] for array in arrays], expected, family=family, env={"HLOLINK_PLAN": "mpi"}
    )


@pytest.mark.parametrize(
    ("op", "family", "plan", "last"),
    [
        ("bcast %x : {0}", "openmpi", "mpi", [1, 1]),
        ("allreduce sum %x : {0}", "mpich", "mpi", [3, 3]),
        ("allreduce sum %x : {0}", "openmpi", "", [3, 3]),
        ("sendrecv %x to %next from %next : {0} -> {0}", "mpich", "", [2, 1]),
        ("alltoall %x : {0} -> {0}", "openmpi", "mpi", [2, 2]),
    ],
)
@pytest.mark.xdist_group("gigabytes")
@pytest.mark.long
def test_more_than_2_to_the_31_elements(job, op, family, plan, last):
    count = 2**31 + 8
    t = f"tensor<{count}xi8>"
    body = f"""{RING}%byte = stablehlo.convert %after : ({I32}) -> tensor<i8>
        %x = stablehlo.broadcast_in_dim %byte, dims = [] : (tensor<i8>) -> {t}
        %y = mpi.{op.format(t)}
        %y0 = stablehlo.slice %y [{count - 1}:{count}] : ({t}) -> tensor<1xi8>"""
    job.check(
        body,
        [[], []],
        [[np.int8([value])] for value in last],
        family=family,
        env={"HLOLINK_PLAN": plan},
    )


def test_saved_sums_are_upgraded_and_run(job):
    arrays = [
        np.arange(3).astype(dtype) * (1 + 1j if "c" in dtype else 1)
        for dtype in ["f4", "f8", "c8", "c16"]
    ]
    body = f"%n = stablehlo.constant dense<3> : {I32}\n" + "".join(
        f"%y{i} = stablehlo.custom_call @sum_inplace_mpi_{name}(%n, %x{i}) : ({I32}, {tensor(x)}) -> {tensor(x)}\n"
        for i, (name, x) in enumerate(zip(["f32", "f64", "c64", "c128"], arrays, strict=True))
    )
    job.check(body, [arrays, [2 * x for x in arrays]], [[3 * x for x in arrays]] * 2)


@each_family
@each_route
@pytest.mark.long
def test_a_million_calls_leave_memory_flat(job, kernels, family, env):
    body = f"""{RING}%limit = stablehlo.constant dense<170000> : {I32}
        %warm = stablehlo.constant dense<3000> : {I32}
        %y0 = func.call @talk(%warm, %next) : ({I32}, {I32}) -> tensor<i64>
        %y1 = func.call @talk(%limit, %next) : ({I32}, {I32}) -> tensor<i64>"""
    prelude = f"""{kernels}func.func private @talk(%trips: {I32}, %peer: {I32}) -> tensor<i64> {{
        %zero = stablehlo.constant dense<0> : {I32}
        %one = stablehlo.constant dense<1> : {I32}
        %end = stablehlo.while(%i = %zero) : {I32}
        cond {{
          %go = stablehlo.compare LT, %i, %trips : ({I32}, {I32}) -> tensor<i1>
          stablehlo.return %go : tensor<i1>
        }} do {{
          %a = mpi.allreduce max %i : {I32}
          %b = mpi.bcast %a {{groups = [[1, 0]]}} : {I32}
          %c = mpi.sendrecv %b to %peer from %peer : {I32} -> {I32}
          %d = mpi.allgather %c : {I32} -> tensor<2xi32>
          %e = mpi.reduce_scatter sum %d : tensor<2xi32> -> {I32}
          mpi.barrier
          %j = stablehlo.add %c, %one : {I32}
          stablehlo.return %j : {I32}
        }}
        %pages = kernel.call @resident_pages() {{side_effect}} : () -> tensor<i64>
        return %pages : tensor<i64>
    }}\n"""
    source = function(body, [], [np.int64(0)] * 2, prelude)
    for before, after in job.run(source, [], 2, ranks=2, family=family, env=env):
        # One byte leaked by each call would be 250 pages.
        assert before > 0 and after - before < 200
