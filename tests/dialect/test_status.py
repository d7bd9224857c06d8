"""A receive's second result says which rank its message came from, and with which tag."""

import numpy as np
import pytest
from jobs import DOORS

RANKS = 3
# A ring, and then a message from rank 2 to rank 0 while the others receive from no rank.
BODY = """
%y0, %y1 = mpi.sendrecv %x0 to %x1 {send_tag = 5, any_source, recv_tag = 5} : tensor<2xf32> -> tensor<2xf32>, tensor<2xi32>
mpi.send %x0 to %x2 {tag = 9} : tensor<2xf32>
%y2, %y3 = mpi.recv from %x3 {any_tag} : tensor<2xf32>, tensor<2xi32>
"""


def payload(rank):
    return np.float32([1 << rank, -rank])


def arguments(rank):
    destination = 0 if rank == 2 else -1
    source = 2 if rank == 0 else -1
    return [payload(rank), *map(np.int32, [(rank + 1) % RANKS, destination, source])]


def results(rank):
    before = (rank - 1) % RANKS
    ring = [payload(before), np.int32([before, 5])]
    if rank == 0:
        return [*ring, payload(2), np.int32([2, 9])]
    return [*ring, np.zeros(2, "f4"), np.int32([-1, -1])]


def check(job, **options):
    ranks = range(RANKS)
    job.check(BODY, list(map(arguments, ranks)), list(map(results, ranks)), **options)


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_on_the_cpu(job, host, abi):
    check(job, host=host, abi=abi)


@pytest.mark.parametrize("abi", ["ffi", "legacy"])
def test_on_cuda(gpu, abi):
    check(gpu, abi=abi)
