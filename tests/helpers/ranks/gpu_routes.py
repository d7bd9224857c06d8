"""Scenarios for three ranks that count what a call asks of the stand-ins. usage: gpu_routes.py SCENARIO

They call the handlers directly, so no wait or copy of XLA's is counted.
"""

import contextlib
import ctypes
import os
import sys
import time
from pathlib import Path

import numpy as np
from gpu_guest import STREAMS, Tensor, driver, mpi, runtime

RANK = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
RIGHT, LEFT = (RANK + 1) % 3, (RANK - 1) % 3
COUNTED = {
    "waits": ["cuStreamSynchronize", "cuEventSynchronize"],
    "downloads": ["cuMemcpyDtoHAsync_v2"],
    "uploads": ["cuMemcpyHtoDAsync_v2"],
    "groups": ["ncclGroupEnd"],
    "sends": ["ncclSend"],
    "reductions": ["ncclAllReduce"],
}
MIB = (1 << 20) // 4


@contextlib.contextmanager
def costs(**expected):
    """Asserts how many of each kind of call the block makes. The kinds that are not named must be absent."""

    def count():
        return {
            kind: sum(driver.standin_calls(name.encode()) for name in names)
            for kind, names in COUNTED.items()
        }

    before = count()
    yield
    made = {kind: number - before[kind] for kind, number in count().items()}
    assert made == dict.fromkeys(COUNTED, 0) | expected, made


@contextlib.contextmanager
def copies(kind, count):
    [name] = COUNTED[kind]
    before = driver.standin_calls(name.encode())
    yield
    assert driver.standin_calls(name.encode()) - before == count


def full(value, length=4):
    return Tensor(np.full(length, value, "i4"))


def number(value):
    return Tensor(np.array(value, "i4"))


def holds(tensor, value):
    assert (tensor.get() == value).all(), (tensor.get(), value)


def only_after(first, name):
    """Every rank but `first` waits here until that one has got here. This uses no call of hlolink's."""
    if first == RANK:
        Path(name).touch()
    while not Path(name).exists():
        time.sleep(0.01)


def allreduce(tensor, reduction="sum"):
    mpi("allreduce", [tensor], [tensor], reduction=reduction)


def send(tensor, to, tag=0):
    mpi("send", [tensor, number(to)], [], send_tag=tag, known_destinations=[to])


def recv(source, tag=0, length=4):
    result = full(-1, length)
    mpi("recv", [number(source)], [result], recv_tag=tag, known_sources=[source])
    return result


def start(op, operands, **params):
    request = number(0)
    mpi(op, operands, [request], **params)
    return request


def isend(tensor, to):
    return start("isend", [tensor, number(to)], send_tag=0, known_destinations=[to])


def irecv(source):
    return start("irecv", [number(source)], recv_tag=0, known_sources=[source])


def wait(request, *results):
    mpi("wait", [request], results)
    return results[0] if results else None


def halo(are_known):
    """Two fields to each neighbour, which the receives name in another order."""
    peers = Tensor(np.int32([RIGHT, RIGHT, LEFT, LEFT]))
    fields, halos = [full(10 * RANK + tag) for tag in range(4)], [full(-1) for _ in range(4)]
    known = {"known_destinations": peers.array.tolist(), "known_sources": peers.array.tolist()}
    tags = {"send_tags": [0, 1, 2, 3], "recv_tags": [3, 2, 1, 0]}
    mpi("exchange", [*fields, peers, peers], halos, **tags, **(known if are_known else {}))
    for result, peer, tag in zip(halos, peers.array, tags["recv_tags"], strict=True):
        holds(result, 10 * peer + tag)


def collectives_wait_for_nobody():
    total = full(1)
    allreduce(total)
    if RANK != 0:
        only_after(0, "queued")
    with costs(reductions=5):
        for _ in range(5):
            allreduce(total)
    only_after(0, "queued")
    holds(total, 3**6)


def batches_are_one_group():
    halo(are_known=True)
    with costs(groups=1, sends=4):
        halo(are_known=True)
    with costs(groups=1, sends=4, waits=1, downloads=2):
        halo(are_known=False)


def a_lone_message_takes_nccl():
    halo(are_known=True)
    if RANK == 0:
        with costs(groups=1, sends=1):
            send(full(7), 1, tag=9)
    elif RANK == 1:
        result, status = full(-1), full(-1, 2)
        with costs(groups=1):
            mpi("recv", [number(0)], [result, status], recv_tag=-1, known_sources=[0])
        holds(result, 7), holds(status, [0, 9])


def sends_that_need_a_buffer():
    """Each of these would hold two streams up for good, if it went by NCCL."""
    halo(are_known=True)
    total = full(1)
    allreduce(total)
    for _ in range(20):
        send(full(RANK), RIGHT)
        holds(recv(LEFT), LEFT)
        if RANK == 0:
            send(full(5), 1)
        allreduce(total, "max")
        if RANK == 1:
            holds(recv(0), 5)
            send(full(1), 2, tag=1), send(full(2), 2, tag=2)
        if RANK == 2:
            holds(recv(1, tag=2), 2), holds(recv(1, tag=1), 1)
    holds(total, 3)


def a_ring_of_two_kinds_of_call():
    """Rank 0 sends and then receives, while the others do both at once. That needs no buffer."""
    halo(are_known=True)
    for _ in range(5):
        own, result = full(RANK, MIB), full(-1, MIB)
        if RANK == 0:
            send(own, LEFT)
            result = recv(RIGHT, length=MIB)
        else:
            known = {"known_destinations": [LEFT], "known_sources": [RIGHT]}
            operands = [own, number(LEFT), number(RIGHT)]
            mpi("sendrecv", operands, [result], send_tag=0, recv_tag=0, **known)
        holds(result, RIGHT)


def receives_go_on_behind_a_waiting_send():
    """Rank 1's isend waits for its stream, that for rank 0, and rank 0 for rank 1's receives."""
    total = full(1)
    allreduce(total)
    if RANK == 0:
        only_after(1, "started")
        for value in range(4):
            send(full(value, MIB // 4), 1)
    requests = [irecv(0) for _ in range(4)] if RANK == 1 else []
    allreduce(total)
    if RANK == 0:
        holds(recv(1), 9)
    elif RANK == 1:
        sending = isend(full(9), 0)
        only_after(1, "started")
        for value, request in enumerate(requests):
            holds(wait(request, full(-1, MIB // 4)), value)
        wait(sending)
    holds(total, 9)


def an_older_receive_comes_first():
    halo(are_known=True)
    if RANK == 0:
        send(full(1), 1), send(full(2), 1)
    elif RANK == 1:
        request = irecv(0)
        holds(recv(0), 2), holds(wait(request, full(-1)), 1)


def a_reduction_runs_beside_the_stream():
    allreduce(full(1))
    if RANK != 0:
        only_after(0, "drained")
    operand = full(RANK + 1)
    with costs(reductions=1):
        request = start("iallreduce", [operand], reduction="sum")
    spoil(operand)
    only_after(0, "drained")
    with costs(waits=1, downloads=1):
        result = wait(request, full(-1))
    holds(result, 6)


def started_messages_wait_for_nothing():
    for _ in range(2):
        first, second = full(RANK), full(RANK + 10)
        # A new pinned buffer costs no wait either.
        with costs(downloads=1):
            receiving, sending = irecv(LEFT), isend(first, RIGHT)
        spoil(first)
        send(second, RIGHT)
        holds(recv(LEFT), LEFT + 10)
        wait(sending), holds(wait(receiving, full(-1)), LEFT)


def requests_move_while_the_host_is_away():
    allreduce(full(1))
    if RANK == 0:
        request = isend(full(3, MIB), 1)
        only_after(1, "received")
        wait(request)
    elif RANK == 1:
        holds(recv(0, length=MIB), 3)
        only_after(1, "received")


def a_stream_that_waits_holds_no_request_up():
    """Rank 1's stream waits in the allreduce for rank 0, whose send waits for rank 1's request."""
    total = full(1)
    allreduce(total)
    if RANK == 0:
        only_after(1, "posted"), time.sleep(0.3)
        send(full(3, MIB // 4), 1)
    request = irecv(0) if RANK == 1 else None
    allreduce(total)
    if RANK == 1:
        only_after(1, "posted")
        mpi("send", [full(4), number(1)], [], send_tag=1, known_destinations=[1])
        mpi("recv", [], [full(-1)], recv_tag=1, any_source=1)
        holds(wait(request, full(-1, MIB // 4)), 3)
    holds(total, 9)


def long_messages_go_in_chunks():
    """The receiver waits for as long as it takes, so a sender that comes later always finds it."""
    allreduce(full(1))
    data = np.arange(21 * MIB, dtype="i4")
    if RANK == 0:
        only_after(1, "receiving"), time.sleep(1)
        with copies("downloads", 11):
            send(Tensor(data), 1)
    elif RANK == 1:
        result, source = full(-1, len(data)), number(0)
        only_after(1, "receiving")
        with copies("uploads", 11):
            mpi("recv", [source], [result], recv_tag=0, known_sources=[0])
        holds(result, data)
    assert driver.standin_pinned_bytes() < 5 << 20


def unmatched_messages_go_in_chunks():
    """A receive from any source matches no call, so these sends go as ordinary messages."""
    allreduce(full(1))
    data = np.arange(9 * MIB, dtype="i4")
    if RANK == 0:
        for tag in range(3):
            with copies("downloads", 5):
                send(Tensor(data + tag), 1, tag)
    elif RANK == 1:
        # The message with tag 1 is whole on the host before its receive.
        for tag in [0, 2, 1]:
            result = full(-1, len(data))
            with copies("uploads", 5):
                mpi("recv", [], [result], recv_tag=tag, any_source=1)
            holds(result, data + tag)


def started_messages_go_in_chunks():
    """Two short tensors share a copy, and the long ones take three and two."""
    arrays = [np.arange(length, dtype="i4") for length in [5 * MIB + 3, 7, 9, 4 * MIB]]
    sent, results = [Tensor(x + RANK) for x in arrays], [Tensor(0 * x) for x in arrays]
    for is_posted_first in [True, False]:
        source = {"recv_tag": 0, "known_sources": [LEFT] * 4, "tensors": 4}
        if is_posted_first:
            receiving = start("irecv", [number(LEFT)], **source)
        allreduce(full(1))
        with costs(downloads=6):
            destination = {"send_tag": 0, "known_destinations": [RIGHT] * 4, "tensors": 4}
            sending = start("isend", [*sent, number(RIGHT)], **destination)
        if not is_posted_first:
            send(full(1), RIGHT, tag=1), recv(LEFT, tag=1)
            receiving = start("irecv", [number(LEFT)], **source)
        wait(receiving, *results), wait(sending)
        for result, array in zip(results, arrays, strict=True):
            holds(result, array + LEFT), spoil(result)
        assert driver.standin_longest_pinned() == 2 << 20


def pinned_memory_does_not_grow():
    """Messages leave many slots behind, which a call that is staged whole must not enlarge."""
    long, leaves = full(RANK, 8 * MIB), [full(RANK, MIB) for _ in range(8)]
    peers = [Tensor(np.int32([peer] * 8)) for peer in [RIGHT, LEFT]]
    results = [full(-1, MIB) for _ in leaves]
    for _ in range(12):
        receiving, sending = irecv(LEFT), isend(long, RIGHT)
        wait(sending), holds(wait(receiving, full(-1, 8 * MIB)), LEFT)
        mpi("exchange", [*leaves, *peers], results, send_tags=[0] * 8, recv_tags=[0] * 8)
    # Each of the two calls needs 8 MiB each way.
    assert driver.standin_pinned_bytes() < 33 << 20


def long_exchanges():
    arrays = [np.arange(length, dtype="i4") for length in [5 * MIB + 3, 0, 7, 2 * MIB]]
    for _ in range(3):
        peers = [Tensor(np.int32([peer] * 4)) for peer in [RIGHT, LEFT]]
        sent, received = [Tensor(x + RANK) for x in arrays], [Tensor(0 * x) for x in arrays]
        mpi("exchange", [*sent, *peers], received, send_tags=[0] * 4, recv_tags=[0] * 4)
        for result, array in zip(received, arrays, strict=True):
            holds(result, array + LEFT)


def a_late_disagreement():
    total = full(1)
    allreduce(total, "sum"), allreduce(total, "max")
    allreduce(total, "sum" if RANK else "max")


def spoil(tensor):
    """Overwrites it, as XLA may, and waits for the stream."""
    zeros = np.zeros_like(tensor.array)
    driver.standin_upload(STREAMS[0], tensor.address, zeros.ctypes, ctypes.c_size_t(zeros.nbytes))
    driver.standin_drain(STREAMS[0])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    driver.standin_drain(STREAMS[0])
    runtime.hlolink_last_error.restype = ctypes.c_char_p
    assert runtime.hlolink_finalize() == 0, runtime.hlolink_last_error()
