"""Long data that the kernel copies from one rank's buffer to another's, and what happens where it may not."""

import re
from pathlib import Path

import numpy as np
import pytest
from jobs import failed, function, tensor
from mpi_cases import I32, RING

# It reports each long read, and refuses those of more than MOST bytes.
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
}"""
ANY = 1 << 40
IS_INTEL = "GenuineIntel" in Path("/proc/cpuinfo").read_text()
SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
# Elements of int32, a little over 1 MiB.
LONG = 262_147

pytestmark = pytest.mark.skipif(
    SCOPE.exists() and int(SCOPE.read_text()) > 0, reason="this system restricts process_vm_readv"
)


@pytest.fixture
def allowing(job, compile_c):
    def environment(most):
        source = job.write(WATCH, "watch.c")
        library = compile_c(source, "watch.so", "-shared", "-fPIC", f"-DMOST={most}")
        return {"LD_PRELOAD": str(library), "OMPI_MCA_btl_vader_single_copy_mechanism": "none"}

    return environment


def reads(job):
    return sorted(int(length) // 4 for length in re.findall(r"read (\d+) bytes", job.log))


def numbers(length, rank):
    return np.arange(length, dtype=np.int32) << rank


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
def test_messages_from_1_to_8_mib_are_copied_once(job, allowing, most):
    job.check(*ring([2**18 - 1, 2**18, 5, 2**21 - 1, 2**21], 3), env=allowing(most))
    assert reads(job) == ([2**18] * 3 + [2**21 - 1] * 3 if most else [])


def test_a_read_that_fails_later_is_an_error(job, allowing):
    body, inputs, [like, _] = ring([LONG], 2)
    done = job.launch(function(body, inputs[0], like), inputs, ranks=2, env=allowing(1000))
    assert re.search(r"cannot read the message of rank \d: Operation not permitted", failed(done))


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
