"""Programs that MPI's rules say must finish, though each rank is elsewhere when its request has to move.

usage: moving_requests.py [CASE...]
"""

import sys
import time

import hlolink
import jax
import jax.numpy as jnp
import numpy as np

RANK, SIZE = hlolink.rank(), hlolink.size()
LAST = SIZE - 1
# In a lane's slot, past what MPI sends at once, and past all that a lane holds.
LENGTHS = [2, 5000, 300_000]


def message(number, length):
    return number + np.arange(length, dtype="i4")


def check(received, number):
    np.testing.assert_array_equal(received, message(number, len(received)))


def a_receive_moves_during_a_collective(length):
    if RANK == 0:
        request = hlolink.irecv(message(0, length), LAST)
        hlolink.barrier()
        check(hlolink.wait(request), 7)
        return
    if RANK == LAST:
        hlolink.send(message(7, length), 0)
    hlolink.barrier()


def a_send_moves_during_a_collective(length):
    request = hlolink.isend(message(7, length), 0 if RANK == LAST else hlolink.NOBODY)
    if RANK == 0:
        check(hlolink.recv(message(0, length), LAST), 7)
    hlolink.barrier()
    assert hlolink.wait(request) is None


def a_receive_moves_during_a_message(length):
    request = hlolink.irecv(message(0, length), (RANK - 1) % SIZE)
    hlolink.send(message(RANK, length), (RANK + 1) % SIZE)
    check(hlolink.wait(request), (RANK - 1) % SIZE)


def receives_match_in_the_order_of_their_starts(length):
    like, source = message(0, length), (RANK - 1) % SIZE
    first, second = hlolink.irecv(like, None, None), hlolink.irecv(like, source, 4)
    hlolink.barrier()
    sent = [hlolink.isend(message(number, length), (RANK + 1) % SIZE, 4) for number in range(3)]
    check(hlolink.recv(like, source, 4), 2)
    check(hlolink.wait(second), 1)
    received, status = hlolink.wait(first, status=True)
    check(received, 0)
    assert status.tolist() == [source, 4]
    for request in sent:
        hlolink.wait(request)


def a_reduction_moves_during_a_message(length):
    """The last rank starts its own only once rank 0 has, and rank 0 waits only once that one is done."""
    if RANK == LAST:
        hlolink.recv(0, 0)
    request = hlolink.iallreduce(np.full(length, 1 << RANK, "i4"))
    if RANK == 0:
        hlolink.send(0, LAST)
        hlolink.recv(0, LAST)
    assert (hlolink.wait(request) == (1 << SIZE) - 1).all()
    if RANK == LAST:
        hlolink.send(0, 0)


def reductions_end_in_any_order(length):
    starts = [hlolink.iallreduce(message(n * (RANK + 1), length), "max") for n in range(3)]
    assert hlolink.allreduce(1) == SIZE
    for turn in range(3):
        n = (turn + RANK) % 3
        check(hlolink.wait(starts[n]), n * SIZE)


def a_buffer_is_free_once_its_send_has_started(length):
    @hlolink.jit(donate_argnums=0)
    def send_and_overwrite(x):
        return hlolink.isend(x, (RANK + 1) % SIZE), -x

    request, overwritten = send_and_overwrite(jnp.asarray(message(RANK, length)))
    jax.block_until_ready(overwritten)
    hlolink.barrier()
    check(hlolink.recv(overwritten, (RANK - 1) % SIZE), (RANK - 1) % SIZE)
    hlolink.wait(request)


def a_thread_that_fell_asleep_wakes(length):
    if length == LENGTHS[-1]:
        time.sleep(0.4)
        a_receive_moves_during_a_collective(length)


CASES = [
    a_receive_moves_during_a_collective,
    a_send_moves_during_a_collective,
    a_receive_moves_during_a_message,
    receives_match_in_the_order_of_their_starts,
    a_reduction_moves_during_a_message,
    reductions_end_in_any_order,
    a_buffer_is_free_once_its_send_has_started,
    a_thread_that_fell_asleep_wakes,
]

if __name__ == "__main__":
    for case in [globals()[name] for name in sys.argv[1:]] or CASES:
        for length in LENGTHS:
            case(length)
    jax.effects_barrier()
    print("all finished")
