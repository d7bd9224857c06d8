"""Small programs with known answers, one for each kind of fault that such tools have had."""

import re

import mpi_cases
import numpy as np
import pytest
from jobs import HOSTS, OPT, each_family, each_route, execute, function, succeeded, tensor
from mpi_cases import I32, RING, by_rank


@each_family
def test_send_then_receive_meets_receive_then_send(job, family):
    mpi_cases.check_an_exchange(job, family)


@each_family
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_periodic_shift(job, family, ranks):
    body = f"{RING}%y0 = mpi.sendrecv %after to %next from %next : {I32} -> {I32}"
    expected = [[np.int32(value)] for value in range(ranks, 0, -1)]
    job.check(body, [[]] * ranks, expected, family=family)


@each_family
@pytest.mark.parametrize("count", [1, 1000])
def test_tags_and_groups_keep_messages_apart(job, family, count):
    mpi_cases.check_tags_and_groups(job, family, count)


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
    mpi_cases.check_values(job, family, env)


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
