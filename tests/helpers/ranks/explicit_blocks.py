"""Uneven blocks. explicit.py runs them."""

import re

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from comparison import RANK, ROOT, SIZE, inputs, on_root, own, same

COUNTS, OTHERS = [2, 0, 3, 1, 1, 0, 2][:SIZE], [1, 3, 0, 2, 1, 1, 0][:SIZE]
MOST, TOTAL = max(COUNTS), sum(COUNTS)
# With one axis, what each rank sends to each.
TABLE = (np.arange(SIZE)[:, None] + 2 * np.arange(SIZE) + 1) % 3


def joined(xs):
    """Each rank's first rows, as many as its count."""
    return jnp.concatenate([x[:count] for x, count in zip(xs, COUNTS, strict=True)])


def cut(x, counts, axis=0, padded=False):
    blocks = jnp.split(x, np.cumsum(counts)[:-1], axis)
    if not padded:
        return blocks
    room = lambda block: [(0, (max(counts) - block.shape[axis]) * (a == axis)) for a in range(x.ndim)]  # noqa: E731  # fmt: skip
    return [jnp.pad(block, room(block)) for block in blocks]


def exact_and_padded(x):
    """One call has a leaf of each kind."""
    first, second = hlolink.allgather((x[: COUNTS[RANK]].T, x.T), -1, counts=COUNTS)
    return (first + 2 * second).T


def pencils(x, **options):
    return hlolink.alltoall(x, 1, 0, split_counts=OTHERS, concat_counts=COUNTS, **options)


def with_lists_of_its_own(x):
    lists = {"split_counts": TABLE[RANK], "concat_counts": TABLE[:, RANK]}
    return hlolink.alltoall(x[: TABLE[RANK].sum()], **lists)


CASES = {
    "allgather": (exact_and_padded, lambda xs: [3 * joined(xs)], inputs(MOST, 2)),
    "gather": (
        lambda x: hlolink.gather(x, hlolink.comm_size() - 1, counts=COUNTS),
        lambda xs: on_root(joined(xs)),
        inputs(MOST, 2),
    ),
    "scatter": (
        lambda x: hlolink.scatter(x, ROOT, 1, counts=COUNTS),
        lambda xs: cut(xs[ROOT], COUNTS, 1),
        inputs(2, TOTAL),
    ),
    "reduce_scatter": (
        lambda x: hlolink.reduce_scatter(x, counts=COUNTS, padded=True),
        lambda xs: cut(xs.sum(0), COUNTS, padded=True),
        inputs(TOTAL, 2),
    ),
    "reduce_scatter by max and by a function": (
        lambda x: sum(hlolink.reduce_scatter(x, op, counts=COUNTS) for op in ["max", jnp.add]),
        lambda xs: cut(xs.max(0) + xs.sum(0), COUNTS),
        inputs(TOTAL),
    ),
    "alltoall": (
        lambda x: pencils(x[: COUNTS[RANK]]),
        lambda xs: cut(joined(xs), OTHERS, 1),
        inputs(MOST, sum(OTHERS)),
    ),
    "padded alltoall": (
        lambda x: pencils(x, padded=True),
        lambda xs: cut(joined(xs), OTHERS, 1, padded=True),
        inputs(MOST, sum(OTHERS)),
    ),
    "alltoall along one axis": (
        with_lists_of_its_own,
        lambda xs: [
            jnp.concatenate([cut(x[: row.sum()], row)[r] for x, row in zip(xs, TABLE, strict=True)])
            for r in range(SIZE)
        ],
        inputs(2 * SIZE),
    ),
}


def check_alltoall_fills_in_a_list():
    @hlolink.jit
    def round_trips(x):
        there = hlolink.alltoall(x, 1, 0, split_counts=COUNTS)
        along_one = hlolink.alltoall(x[0], split_counts=COUNTS)
        back = hlolink.alltoall(there, 0, 1, concat_counts=COUNTS)
        return there, along_one, back, hlolink.alltoall(along_one, concat_counts=COUNTS)

    xs = inputs(2, TOTAL)
    there, along_one, back, row = round_trips(xs[RANK])
    start = sum(COUNTS[:RANK])
    same(there, np.vstack(xs)[:, start : start + COUNTS[RANK]])
    same(along_one, xs[:, 0, start : start + COUNTS[RANK]].ravel())
    same(back, xs[RANK])
    same(row, xs[RANK, 0])


def check_counts_follow_the_order_of_a_group():
    groups, x = [list(range(SIZE))[::-1]], np.arange(TOTAL)
    same(hlolink.scatter(x, comm=groups, counts=COUNTS), own(np.split(x, np.cumsum(COUNTS)[:-1])[::-1]))  # fmt: skip


def check_one_export_serves_every_rank():
    def loss(x):
        return (hlolink.allgather(hlolink.reduce_scatter(x, counts=COUNTS, padded=True), counts=COUNTS) ** 2).sum()  # fmt: skip

    x = np.arange(TOTAL, dtype=float)
    export = jax.export.export(jax.jit(jax.grad(loss)), disabled_checks=hlolink.export_checks())
    saved = np.frombuffer(export(x).serialize(), "u1")
    length = int(hlolink.bcast(len(saved), ROOT))
    roots = hlolink.bcast(saved if RANK == ROOT else np.zeros(length, "u1"), ROOT)
    same(jax.export.deserialize(bytearray(np.asarray(roots))).call(x), 2 * SIZE * x)


def check_bad_counts():
    x, negative = jnp.ones(TOTAL), [-1, *COUNTS[1:]]
    cases = {
        f"counts {negative}, but a count cannot be negative": lambda: hlolink.scatter(x, counts=negative),
        f"counts [], but the communicator has {SIZE} ranks": lambda: hlolink.gather(x, counts=[]),
        f"add up to {TOTAL}, but axis 0 of its operand has length 1": lambda: hlolink.reduce_scatter(x[:1], counts=COUNTS),
        f"has length 9, which is neither rank {RANK}'s count nor the largest": lambda: hlolink.allgather(np.ones(9), counts=COUNTS),
        "no axis is that long": lambda: hlolink.scatter(x, counts=[2**70] * SIZE),
        "integers that are not traced": lambda: jax.jit(lambda c: hlolink.scatter(x, counts=c))(COUNTS),
        "counts decide shapes": lambda: hlolink.scatter(x, counts=2),
        "only if its two axes differ": lambda: hlolink.alltoall(x, split_counts=COUNTS, padded=True),
    }  # fmt: skip
    if SIZE > 1:
        lone_row = np.ones((1, MOST))
        cases["give it split_counts"] = lambda: hlolink.alltoall(lone_row, 0, 1, concat_counts=COUNTS)  # fmt: skip
    for message, case in cases.items():
        with pytest.raises((TypeError, ValueError), match=re.escape(message)):
            case()
