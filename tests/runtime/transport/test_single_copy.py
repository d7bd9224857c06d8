"""Long data that the kernel copies from one rank's buffer to another's, and what happens where it may not."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from jobs import failed, function, script, succeeded, tensor
from loops import case, plans_that_ran, repeated
from mpi_cases import I32, RING

# It reports each long read, and refuses those of more than MOST bytes, and writes of more than MOST_WRITTEN.
WATCH = r"""#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
long process_vm_readv(int process, struct iovec *near, long n, struct iovec *far, long m, long flags) {
  if (near->iov_len > MOST)
    return errno = EPERM, -1;
  long bytes = syscall(SYS_process_vm_readv, process, near, n, far, m, flags);
  if (bytes > 1000)
    dprintf(2, "read %ld bytes\n", bytes);
  return bytes;
}
long process_vm_writev(int process, struct iovec *near, long n, struct iovec *far, long m, long flags) {
  if (near->iov_len > MOST_WRITTEN)
    return errno = EPERM, -1;
  return syscall(SYS_process_vm_writev, process, near, n, far, m, flags);
}"""
ANY = 1 << 40
IS_INTEL = "GenuineIntel" in Path("/proc/cpuinfo").read_text()
SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
# Elements of int32, a little over 1 MiB.
LONG = 262_147
# A little over 64 KiB, which is usually copied twice.
MIDDLING = 16_387
# The first trial has these calls in its two halves, and the test's loops go on past them.
USUAL, OTHER, TRIPS = slice(0, 24), slice(24, 32), 50

pytestmark = pytest.mark.skipif(
    SCOPE.exists() and int(SCOPE.read_text()) > 0, reason="this system restricts process_vm_readv"
)


@pytest.fixture
def allowing(job, compile_c):
    def environment(most, most_written=ANY):
        source = job.write(WATCH, "watch.c")
        limits = [f"-DMOST={most}", f"-DMOST_WRITTEN={most_written}"]
        library = compile_c(source, "watch.so", "-shared", "-fPIC", *limits)
        return {"LD_PRELOAD": str(library), "OMPI_MCA_btl_vader_single_copy_mechanism": "none"}

    return environment


def reads(job):
    return sorted(int(length) // 4 for length in re.findall(r"read (\d+) bytes", job.log))


def numbers(length, rank):
    return np.arange(length, dtype=np.int32) << rank


def least_streamed():
    size = Path("/sys/devices/system/cpu/cpu0/cache/index3/size")
    kib = int(size.read_text().rstrip("K\n")) if size.exists() else 32 << 10
    return min(max(kib * 1024 // 4, 2 << 20), 8 << 20)


def ring(lengths, ranks):
    inputs = [[numbers(length, rank) for length in lengths] for rank in range(ranks)]
    body = f"""{RING}%before = stablehlo.subtract %rank, %one : {I32}
        %around = stablehlo.add %before, %size : {I32}
        %previous = stablehlo.remainder %around, %size : {I32}
        """
    body += "".join(
        f"%y{i} = mpi.sendrecv %x{i} to %next from %previous : {tensor(x)} -> {tensor(x)}\n"
        for i, x in enumerate(inputs[0])
    )
    return body, inputs, [inputs[rank - 1] for rank in range(ranks)]


@pytest.mark.parametrize("most", [ANY, 0], ids=["allowed", "forbidden"])
def test_messages_of_middling_length_are_copied_once(job, allowing, most):
    streamed = least_streamed() // 4
    job.check(*ring([2**18 - 1, 2**18, 5, streamed - 1, streamed], 3), env=allowing(most))
    assert reads(job) == ([2**18] * 3 + [streamed - 1] * 3 if most else [])


def test_a_read_that_fails_later_is_an_error(job, allowing):
    body, inputs, [like, _] = ring([LONG], 2)
    done = job.launch(function(body, inputs[0], like), inputs, ranks=2, env=allowing(1000))
    assert re.search(r"cannot read the message of rank \d: Operation not permitted", failed(done))


needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="help needs a core")
PING_PONG = f"""x = jnp.arange({LONG}) << hlolink.rank()
peer = 1 - hlolink.rank()
if hlolink.rank() == 0:
    received = hlolink.sendrecv(x, peer, peer)
else:
    received = hlolink.recv(x, peer)
    hlolink.send(x, peer)
assert (received == jnp.arange({LONG}) << peer).all()"""


@needs_two_cores
@pytest.mark.parametrize(
    ("most_written", "halves"),
    [(ANY, [2**17]), (1000, [2**17, LONG - 2**17])],
    ids=["written", "refused"],
)
def test_an_idle_sender_writes_half_of_its_message(allowing, most_written, halves):
    done = script("openmpi", 2, PING_PONG, env=allowing(ANY, most_written))
    succeeded(done)
    read = [int(length) // 4 for length in re.findall(r"read (\d+) bytes", done.stderr)]
    assert sorted(read) == sorted(2 * halves)


@needs_two_cores
def test_a_read_that_fails_while_the_sender_writes_ends_the_job(allowing):
    catching = f"try:\n    exec({PING_PONG!r})\nexcept Exception:\n    print('returned')"
    done = script("openmpi", 2, catching, env=allowing(1000))
    assert "cannot read the message of rank 0: Operation not permitted" in failed(done)
    assert "returned" not in done.stdout


def test_a_message_that_comes_early_is_read_with_no_help(allowing):
    text = f"""x = jnp.arange({LONG})
if hlolink.rank() == 0:
    hlolink.send(x, 1, tag=1)
    hlolink.send(x[:3], 1, tag=2)
else:
    hlolink.recv(x[:3], 0, tag=2)
    assert (hlolink.recv(x, 0, tag=1) == x).all()"""
    done = script("openmpi", 2, text, env=allowing(ANY))
    succeeded(done)
    assert re.findall(r"read (\d+) bytes", done.stderr) == [str(4 * LONG)]


@pytest.mark.skipif(not IS_INTEL, reason="on other makers' processors these are copied twice")
@pytest.mark.parametrize("ranks", [2, 3])
def test_blocks_among_all_ranks(job, allowing, ranks):
    xs = [numbers(ranks * LONG, rank) for rank in range(ranks)]
    blocks = [np.split(x, ranks) for x in xs]
    whole, part = tensor(xs[0]), tensor(blocks[0][0])
    body = f"""%y0 = mpi.alltoall %x0 : {whole} -> {whole}
        %y1 = mpi.allgather %x1 : {part} -> {whole}"""
    gathered = np.hstack([own[0] for own in blocks])
    expected = [[np.hstack([own[rank] for own in blocks]), gathered] for rank in range(ranks)]
    job.check(body, [[x, x[:LONG]] for x in xs], expected, env=allowing(ANY))
    assert reads(job) == [LONG] * 2 * ranks * (ranks - 1)


@pytest.mark.parametrize("counts", [[2**21, 2**21 + 5], [20_000, 0, 9000]])
def test_a_scatter_with_counts(job, allowing, counts):
    xs = [numbers(sum(counts), rank) for rank in range(len(counts))]
    blocks = np.split(xs[1], np.cumsum(counts)[:-1])
    expected = [[np.pad(block, (0, max(counts) - len(block)))] for block in blocks]
    types = f"{tensor(xs[0])} -> {tensor(expected[0][0])}"
    body = f"%y0 = mpi.scatter %x0 {{root = 1, counts = {counts}}} : {types}"
    job.check(body, [[x] for x in xs], expected, env=allowing(ANY))
    assert reads(job) == sorted(counts[:1] + counts[2:])


@pytest.mark.parametrize(("most", "plan"), [(ANY, "single-copy"), (0, "mpi")])
def test_a_root_and_several_ranks(job, allowing, most, plan):
    xs = [numbers(30_003, rank) for rank in range(3)]
    t, part, whole = tensor(xs[0]), "tensor<10001xi32>", "tensor<90009xi32>"
    body = f"""%y0 = mpi.bcast %x0 {{root = 1}} : {t}
        %y1 = mpi.scatter %x0 {{root = 2}} : {t} -> {part}
        %y2 = mpi.gather %x0 {{root = 1}} : {t} -> {whole}"""
    expected = [[xs[1], np.split(xs[2], 3)[r], np.hstack(xs) * (r == 1)] for r in range(3)]
    assert plans_that_ran(job, body, [[x] for x in xs], expected, allowing(most)) == [plan] * 3


def moving_collectives(ranks, attributes=""):
    _, xs, [gathered, *_] = case("allgather", ranks, MIDDLING)
    _, blocks, _ = case("alltoall", ranks, MIDDLING)
    part, whole = tensor(xs[0]), tensor(gathered)
    gather = f"%y = mpi.gather %x {{{attributes}}} : {part} -> {whole}"
    scatter = f"%y = mpi.scatter %x {{{attributes}}} : {whole} -> {part}"
    return [
        *(
            case(name, ranks, MIDDLING, attributes)
            for name in ["allgather", "alltoall", "broadcast"]
        ),
        (gather, xs, [gathered * (rank == 0) for rank in range(ranks)]),
        (scatter, blocks, np.split(blocks[0], ranks)),
    ]


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_repeated_collective_tries_both_ways_and_keeps_one(job, ranks):
    ran = plans_that_ran(job, *repeated(moving_collectives(ranks), [TRIPS] * 5))
    for of_one_op in np.reshape(ran, (5, TRIPS)):
        [usual], [other] = set(of_one_op[USUAL]), set(of_one_op[OTHER])
        assert {usual, other} == {"one-shot", "single-copy"}
        assert len(set(of_one_op[OTHER.stop :])) == 1


@pytest.mark.parametrize("root", [0, 1])
@pytest.mark.parametrize("operand", ["%x", "%own"], ids=["kept", "in place"])
def test_a_repeated_reduce_between_two_ranks_tries_one_copy(job, root, operand):
    xs = [numbers(LONG, rank) for rank in range(2)]
    op = f"""%own = stablehlo.add %x, %x : {tensor(xs[0])}
        %y = mpi.reduce sum {operand} {{root = {root}}} : {tensor(xs[0])}"""
    total = sum(xs) * (1 if operand == "%x" else 2)
    results = [total * (rank == root) for rank in range(2)]
    ran = plans_that_ran(job, *repeated([(op, xs, results)], [TRIPS]))
    assert (set(ran[USUAL]), set(ran[OTHER])) == ({"one-shot"}, {"single-copy"})


def test_a_reduce_gives_the_same_bits_in_either_way():
    text = f"""import numpy as np
special = np.array([0, 1 << 31, 0x7FC00001, 0xFFC00002, 0x7F800000, 0xFF800000, 1], "u4").view("f4")
x = jnp.asarray(np.random.default_rng(hlolink.rank()).choice(special, {MIDDLING}))
for reduction in ["sum", "prod", "max", "min"]:
    for root in range(2):
        bits = {{np.asarray(hlolink.reduce(x, reduction, root)).tobytes() for _ in range({TRIPS})}}
        assert len(bits) == 1, (reduction, root)"""
    done = script("openmpi", 2, text, env={"HLOLINK_LOG": "1"})
    succeeded(done)
    assert "plan single-copy" in done.stderr


@pytest.mark.parametrize(("attributes", "most"), [('plan = "one-shot"', ANY), ("", 0)])
def test_a_named_plan_or_a_forbidden_copy_has_no_trial(job, allowing, attributes, most):
    program = repeated(moving_collectives(2, attributes), [TRIPS] * 5)
    assert plans_that_ran(job, *program, allowing(most)) == ["one-shot"] * 5 * TRIPS


def test_one_rank_alone_may_name_the_default_plan():
    text = f"""plan = "one-shot" if hlolink.rank() == 0 else None
x = jnp.ones({MIDDLING})
print(sum(int(hlolink.allgather(x, plan=plan).sum()) for _ in range({TRIPS})))"""
    assert succeeded(script("openmpi", 2, text)).split() == [str(2 * MIDDLING * TRIPS)] * 2


def swaps(op, length):
    xs = [numbers(length, rank) for rank in range(2)]
    peers = f"""%rank = mpi.comm_rank : {I32}
        %peer = stablehlo.xor %rank, %one : {I32}\n"""
    return repeated([(peers + op.format(t=tensor(xs[0])), xs, xs[::-1])], [TRIPS])


def test_a_repeated_message_tries_both_ways(job, allowing):
    op = "%y = mpi.sendrecv %x to %peer from %peer : {t} -> {t}"
    # It is too long for its loan to be withdrawn.
    job.check(*swaps(op, 3 * MIDDLING), env=allowing(ANY))
    tried, kept = OTHER.stop - OTHER.start, TRIPS - OTHER.stop
    assert len(reads(job)) in [2 * tried + ranks * kept for ranks in range(3)]


def test_a_trial_makes_no_send_wait_for_its_receive(job):
    op = """mpi.send %x to %peer : {t}
        mpi.barrier
        %y = mpi.recv from %peer : {t}"""
    job.check(*swaps(op, MIDDLING), env={"HLOLINK_TIMEOUT": "20"})
