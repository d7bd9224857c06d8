"""Grids on real ranks, against MPI's Cartesian communicators."""

import itertools

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
SHAPE = hlolink.balanced_shape(SIZE, 2)
OFFSETS = list(itertools.product([-1, 0, 1], repeat=2))


def ours(peer):
    return hlolink.NOBODY if peer == MPI.PROC_NULL else peer


def check_the_numbering_is_mpis():
    for shape in [(SIZE,), SHAPE, SHAPE[::-1], (SHAPE[1], 1, SHAPE[0])]:
        for periodic in itertools.product([False, True], repeat=len(shape)):
            cart = WORLD.Create_cart(shape, periodic)
            for grid in [hlolink.Grid(shape, periodic), hlolink.Grid.from_comm(cart)]:
                assert (grid.shape, grid.periodic) == (shape, periodic)
                assert (grid.rank, list(grid.coords)) == (cart.rank, cart.coords)
                for axis, steps in itertools.product(range(len(shape)), range(-3, 4)):
                    source, dest = cart.Shift(axis, steps)
                    assert grid.shift(axis, steps) == (ours(dest), ours(source))
            cart.Free()


def check_halos_with_corners():
    """Each rank gets one element from each side of its own, in a padded picture of all ranks."""

    def halos(grid):
        dest = [grid.peer(offset) for offset in OFFSETS]
        source = [grid.peer([-step for step in offset]) for offset in OFFSETS]
        sent = [100 * (grid.rank + 1) + index for index in range(len(OFFSETS))]
        return jnp.stack(hlolink.sendrecv(sent, dest, source))

    picture = np.pad(np.arange(1, SIZE + 1).reshape(SHAPE), [(1, 1), (0, 0)])
    picture = np.pad(picture, [(0, 0), (1, 1)], mode="wrap")
    grid = hlolink.Grid(SHAPE, (False, True))
    row, column = np.unravel_index(RANK, SHAPE)
    senders = [picture[row + 1 - down, column + 1 - right] for down, right in OFFSETS]
    expected = [100 * sender + index if sender else 0 for index, sender in enumerate(senders)]
    assert halos(grid).tolist() == expected
    assert hlolink.jit(lambda: halos(grid.at(hlolink.comm_rank())))().tolist() == expected


def check_one_module_serves_every_rank():
    def shifted(x):
        grid = hlolink.Grid((SIZE,), rank=hlolink.comm_rank())
        return hlolink.sendrecv(x, *grid.shift(0))

    assert len(set(WORLD.allgather(jax.jit(shifted).lower(1.0).as_text()))) == 1
    value, gradient = jax.jit(jax.value_and_grad(shifted))(RANK + 1.0)
    assert (value, gradient) == (RANK, RANK < SIZE - 1)


def check_rows_and_columns_of_a_communicator_in_another_order():
    backwards = WORLD.Split(0, -RANK)
    cart = backwards.Create_cart(SHAPE)
    grid = hlolink.Grid.from_comm(cart)
    for axis in range(2):
        line = cart.Sub([other == axis for other in range(2)])
        gathered = hlolink.allgather(np.int32(RANK), comm=grid.groups(axis))
        assert gathered.tolist() == line.allgather(RANK)
    received = hlolink.sendrecv(np.int32(RANK + 1), *grid.shift(0), grid.comm)
    assert received == (RANK + 1 + SHAPE[1] if grid.coords[0] > 0 else 0)


def check_refusals():
    with pytest.raises(ValueError, match=f"has {2 * SIZE} ranks, but the communicator has {SIZE}"):
        hlolink.Grid((SIZE, 2))
    with pytest.raises(TypeError, match="must be a Cartcomm"):
        hlolink.Grid.from_comm(WORLD)
    with pytest.raises(ValueError, match="COMM_NULL"):
        hlolink.Grid.from_comm(MPI.COMM_NULL)
    with pytest.raises(ValueError, match="this grid has only some"):
        hlolink.Grid((1,), comm=MPI.COMM_SELF).groups(0)


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("done")
