"""`hlolink.Grid`, and the balanced shapes and counts."""

import itertools
import math
import re

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_jobs import QUICK, SCRIPTS
from jobs import ROOT, failed, python, script, succeeded

pytestmark = pytest.mark.jax_version


@pytest.mark.parametrize(
    ("shape", "periodic"),
    [((1,), (True,)), ((5,), (False,)), ((3, 2), (True, False)), ((2, 1, 3), (False, False, True))],
)
def test_peers_are_those_in_a_padded_picture(shape, periodic):
    picture = np.arange(math.prod(shape)).reshape(shape)
    for axis, wraps in enumerate(periodic):
        widths = [(2, 2) if other == axis else (0, 0) for other in range(len(shape))]
        how = {"mode": "wrap"} if wraps else {"constant_values": hlolink.NOBODY}
        picture = np.pad(picture, widths, **how)
    offsets = list(itertools.product([-2, 0, 1], repeat=len(shape)))

    def peers(rank):
        grid = hlolink.Grid(shape, periodic, rank=rank)
        return [grid.peer(offset) for offset in offsets]

    traced = jax.jit(peers)
    for rank, place in enumerate(np.ndindex(shape)):
        expected = [picture[tuple(np.add(place, offset) + 2)] for offset in offsets]
        assert hlolink.Grid(shape, rank=rank).coords == place
        assert peers(rank) == traced(np.uint8(rank)) == expected


def test_a_shift_gives_the_destination_first():
    grid = hlolink.Grid((2, 3), rank=1)
    assert grid.shift(1) == grid.shift(-1) == (2, 0)
    assert grid.shift(0)._asdict() == {"dest": 4, "source": hlolink.NOBODY}
    assert grid.at(4).shift(0, -1) == (1, hlolink.NOBODY)


def test_groups():
    grid = hlolink.Grid((2, 3), rank=0)
    assert grid.groups(1) == ((0, 1, 2), (3, 4, 5))
    assert grid.groups(0) == ((0, 3), (1, 4), (2, 5))
    assert grid.groups(1, 0) == ((0, 3, 1, 4, 2, 5),)
    assert hlolink.Grid((2, 2, 2), rank=0).groups(0, -1) == ((0, 1, 4, 5), (2, 3, 6, 7))


@pytest.mark.parametrize("length", [0, 2, 7, 9])
def test_blocks_are_numpys(length):
    grid, parts = hlolink.Grid((2, 3), rank=0), np.array_split(np.arange(length), 3)
    assert grid.counts(1, length) == hlolink.balanced_counts(length, 3) == tuple(map(len, parts))
    traced = jax.jit(lambda rank: grid.at(rank).block(1, length))
    for rank in range(6):
        start, count = grid.at(rank).block(1, length)
        assert list(range(start, start + count)) == parts[rank % 3].tolist()
        assert traced(rank) == (start, count)


def test_a_balanced_shape_is_the_best_of_all():
    for ranks, axes in itertools.product(range(1, 150), [1, 2, 3, 4]):
        divisors = [number for number in range(ranks, 0, -1) if ranks % number == 0]
        shapes = itertools.combinations_with_replacement(divisors, axes)
        assert hlolink.balanced_shape(ranks, axes) == min(s for s in shapes if math.prod(s) == ranks)  # fmt: skip
    assert hlolink.balanced_shape(10**6, 3) == (100, 100, 100)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: hlolink.Grid(4), "shape must be a sequence of Python integers, not 4"),
        (lambda _: hlolink.Grid(()), "needs an axis"),
        (lambda _: hlolink.Grid((2, 0)), "a rank or more along each, not (2, 0)"),
        (lambda _: hlolink.Grid((2, 2), [True]), "periodic needs a value for each axis"),
        (lambda _: hlolink.Grid((1,), comm=[[0]]), "must be an mpi4py communicator"),
        (lambda grid: grid.at(6), "has no rank 6"),
        (lambda grid: grid.at(hlolink.NOBODY), "has no rank -1"),
        (lambda grid: grid.at(1.0), "a rank must be one integer"),
        (lambda grid: jax.jit(grid.at)(jnp.arange(2)), "a rank must be one integer"),
        (lambda grid: grid.peer((1,)), "an offset needs a value for each axis"),
        (lambda grid: grid.peer((0.5, 0)), "an offset must be a sequence of Python integers"),
        (lambda grid: grid.shift(2), "has no axis 2"),
        (lambda grid: grid.groups(), "one axis or more"),
        (lambda grid: grid.groups(1, -1), "each once"),
        (lambda grid: grid.counts(0, -1), "a length of -1 cannot be split"),
        (lambda _: hlolink.balanced_counts(3, 0), "into 0 parts"),
        (lambda _: hlolink.balanced_shape(0, 2), "needs a rank and an axis"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        call(hlolink.Grid((2, 3), rank=0))


@pytest.mark.parametrize(
    ("family", "ranks"), [("openmpi", 2), pytest.param("mpich", 6, marks=pytest.mark.long)]
)
def test_on_ranks(family, ranks):
    done = python(family, ranks, SCRIPTS / "grids.py", env={"XLA_FLAGS": QUICK})
    assert succeeded(done).count("done") == ranks


@pytest.mark.long
def test_a_traced_rank_outside_the_grid_fails_the_job():
    text = """shift = lambda: hlolink.Grid((1,), True, rank=hlolink.comm_rank()).shift(0)
print(jax.jit(lambda x: hlolink.sendrecv(x, *shift()))(1.0))"""
    assert "2147483647" in failed(script("openmpi", 2, text))


@pytest.mark.long
def test_the_guides_snippets_need_mpi4py_only_for_a_cartcomm(tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grids.md").read_text(), re.DOTALL)
    *plain, with_mpi4py = snippets
    check = "import sys\nassert 'mpi4py' not in sys.modules"
    (tmp_path / "guide.py").write_text("\n".join([*plain, check, with_mpi4py]))
    assert len(plain) > 2
    succeeded(python("openmpi", 4, "guide.py", cwd=tmp_path, env={"XLA_FLAGS": QUICK}))
