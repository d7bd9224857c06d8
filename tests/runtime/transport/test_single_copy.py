"""Long data that the kernel copies from one rank's buffer to another's, and what happens where it may not."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from jobs import failed, function, needs_single_copy, script, succeeded, tensor
from loops import (
    BEFORE_RIVALS,
    LONG,
    MIDDLING,
    TRIPS,
    TURN,
    moving_collectives,
    numbers,
    plans_that_ran,
    repeated,
    swaps,
)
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

pytestmark = needs_single_copy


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


def least_bypassing():
    size = Path("/sys/devices/system/cpu/cpu0/cache/index3/size")
    kib = int(size.read_text().rstrip("K\n")) if size.exists() else 32 << 10
    return min(max(kib * 1024 // 4, 3 << 20), 8 << 20)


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
    bypassing = least_bypassing() // 4
    job.check(*ring([2**18 - 1, 2**18, 5, bypassing - 1, bypassing], 3), env=allowing(most))
    assert reads(job) == ([2**18] * 3 + [bypassing - 1] * 3 if most else [])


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


def test_a_forbidden_copy_is_not_tried(job, allowing):
    program = repeated(moving_collectives(2), [TRIPS] * 5)
    ran = plans_that_ran(job, *program, allowing(0))
    assert ran[: 2 * TRIPS] == ["one-shot"] * 2 * TRIPS
    assert set(ran) == {"one-shot", "past-cache"}


def test_a_repeated_message_tries_one_copy(job, allowing):
    op = "%y = mpi.sendrecv %x to %peer from %peer : {t} -> {t}"
    # It is too long for its loan to be withdrawn.
    job.check(*swaps(op, 3 * MIDDLING), env=allowing(ANY))
    # A sender for which it wins gives it another turn, and may then keep it.
    by_one = [TURN, 2 * TURN, TRIPS - BEFORE_RIVALS]
    assert len(reads(job)) in [first + second for first in by_one for second in by_one]
