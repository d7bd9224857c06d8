"""Uneven blocks that take several rounds or several of MPI's calls, on every axis, exact and padded."""

import hlolink
import jax
import numpy as np

RANK, SIZE = hlolink.rank(), hlolink.size()
ROWS, COLUMNS = [700, 0, 301][:SIZE], [250, 420, 1][:SIZE]


def whole(rank):
    shape = (2, sum(ROWS), sum(COLUMNS))
    return np.arange(np.prod(shape), dtype="i4").reshape(shape) << rank


def block(array, axis, counts, is_padded=False, padding=0):
    own = np.split(array, np.cumsum(counts)[:-1], axis)[RANK]
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, (max(counts) - counts[RANK]) * is_padded)
    return np.pad(own, widths, constant_values=padding)


def check(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def check_all_ops(is_padded):
    x, total = whole(0), sum(map(whole, range(SIZE)))
    for axis, counts in [(1, ROWS), (2, COLUMNS)]:
        own, result = (block(x, axis, counts, is_padded, padding) for padding in (-1, 0))
        cut = {"axis": axis, "counts": counts}
        check(hlolink.allgather(own, **cut), x)
        check(hlolink.gather(own, 1, **cut), x * (RANK == 1))
        check(hlolink.scatter(x * (RANK == 1), 1, padded=is_padded, **cut), result)
        got = hlolink.reduce_scatter(whole(RANK), padded=is_padded, **cut)
        check(got, block(total, axis, counts, is_padded))
    rows = block(x, 1, ROWS, is_padded, -1)
    got = hlolink.alltoall(rows, 2, 1, split_counts=COLUMNS, concat_counts=ROWS, padded=is_padded)
    check(got, block(x, 2, COLUMNS, is_padded))


def check_counts_of_each_ranks_own():
    def sent(source, dest):
        return np.arange(30_000 * ((source + 2 * dest) % 4), dtype="i4") + 10 * source + dest

    outgoing = [sent(RANK, peer) for peer in range(SIZE)]
    incoming = [sent(peer, RANK) for peer in range(SIZE)]
    split, concat = (list(map(len, blocks)) for blocks in (outgoing, incoming))
    got = hlolink.alltoall(np.concatenate(outgoing), split_counts=split, concat_counts=concat)
    check(got, np.concatenate(incoming))


def check_blocks_past_one_call_of_mpi():
    counts = [9_000_000, 5, 0][:SIZE]
    x = np.arange(sum(counts), dtype="i4")
    check(hlolink.allgather(block(x, 0, counts), counts=counts), x)
    check(hlolink.reduce_scatter(x, counts=counts), block(x * SIZE, 0, counts))


check_all_ops(is_padded=False)
check_all_ops(is_padded=True)
check_counts_of_each_ranks_own()
check_blocks_past_one_call_of_mpi()
jax.effects_barrier()
print("all right")
