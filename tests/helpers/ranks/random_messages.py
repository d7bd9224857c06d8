"""Random rounds of messages that cannot deadlock, run in one XLA loop. usage: random_messages.py SEED ROUNDS

Every rank draws the whole plan and keeps its own rows. A message's elements count up from its own number.
"""

import functools
import itertools
import sys

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

RANK, SIZE = hlolink.rank(), hlolink.size()
# Elements of int32, on both sides of each length at which a message travels another way.
SHORT = [0, 2, 60, 512, 768]
LENGTHS = [*SHORT, 769, 8166, 8167, 40_001, 300_000]
BATCH = [512, 2, 40_001, 0, 5000, 5000, 768, 300_000, 512]


def message(number, length):
    return number + jnp.arange(length, dtype="i4")


def wrong(received, number):
    return jnp.sum(received != message(number, len(received)))


def send(length, tag, to, source, sent, expected):
    hlolink.send(message(sent, length), to, tag)
    return 0


def recv(length, tag, to, source, sent, expected):
    return wrong(hlolink.recv(message(0, length), source, tag), expected)


def recv_from_any(length, tag, to, source, sent, expected):
    received, status = hlolink.recv(message(0, length), None, tag, status=True)
    return wrong(received, expected + status[0])


def sendrecv(length, tag, to, source, sent, expected):
    return wrong(hlolink.sendrecv(message(sent, length), to, source, recv_tag=None), expected)


def batch(length, tag, to, source, sent, expected):
    leaves = [message(sent + index, length) for index, length in enumerate(BATCH)]
    received = hlolink.sendrecv(leaves, to, source)
    return sum(wrong(leaf, expected + index) for index, leaf in enumerate(received))


def started_sendrecv(length, tag, to, source, sent, expected):
    receive = hlolink.irecv(message(0, length), source)
    send = hlolink.isend(message(sent, length), to)
    total = hlolink.iallreduce(message(RANK, length), "max")
    hlolink.wait(send)
    return wrong(hlolink.wait(total), SIZE - 1) + wrong(hlolink.wait(receive), expected)


def sendrecv_amid_a_reduction(length, tag, to, source, sent, expected):
    total = hlolink.iallreduce(message(RANK, length), "max")
    count = sendrecv(length, tag, to, source, sent, expected)
    return count + wrong(hlolink.wait(total), SIZE - 1)


def barrier(length, tag, to, source, sent, expected):
    hlolink.barrier()
    return 0


class Plan:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.numbers = itertools.count(1, 101)
        self.branches, self.rows = {}, []

    def add(self, rank, op, length=0, tag=0, to=0, source=0, sent=0, expected=0):
        if rank == RANK:
            branch = self.branches.setdefault((op, int(length), tag), len(self.branches))
            self.rows.append([branch, to, source, sent % 2**30, expected % 2**30])

    def post(self, sender, receiver, length, tag):
        """Sends a message, and gives what receives it."""
        number = next(self.numbers)
        self.add(sender, send, length, tag, to=receiver, sent=number)
        return functools.partial(self.add, receiver, recv, length, tag, 0, sender, 0, number)

    def meet(self):
        for rank in range(SIZE):
            self.add(rank, barrier)

    def shuffle(self):
        """Each rank with its destination, its source, and the numbers of what it sends and receives."""
        to = self.random.permutation(SIZE)
        sent = [next(self.numbers) for _ in range(SIZE)]
        sources = np.argsort(to)
        return [(r, to[r], sources[r], sent[r], sent[sources[r]]) for r in range(SIZE)]

    def permutation(self):
        length = self.random.choice(LENGTHS)
        for rank, *peers_and_numbers in self.shuffle():
            self.add(rank, sendrecv, length, 0, *peers_and_numbers)

    def requests_meet_blocking_calls(self):
        length = self.random.choice([2, 769, 8167, 300_000])
        for rank, *peers_and_numbers in self.shuffle():
            op = started_sendrecv if self.random.random() < 0.5 else sendrecv_amid_a_reduction
            self.add(rank, op, length, 0, *peers_and_numbers)

    def batches_meet_single_calls(self):
        for rank, to, source, sent, expected in self.shuffle():
            if self.random.random() < 0.6:
                self.add(rank, batch, 0, 0, to, source, sent, expected)
                continue
            for index, length in enumerate(BATCH):
                self.add(rank, sendrecv, length, 0, to, source, sent + index, expected + index)

    def flood(self):
        """More short messages than a lane holds, while their receiver waits for something else."""
        sender, receiver = self.random.choice(SIZE, 2, replace=False)
        count = self.random.integers(80)
        later = [self.post(sender, receiver, self.random.choice(SHORT), 1) for _ in range(count)]
        if self.random.random() < 0.5:
            self.meet()
        self.post(sender, receiver, self.random.choice(LENGTHS), 2)()
        for receive in later:
            receive()

    def long_message_with_no_block_left(self):
        """The receiver keeps the sender's blocks, in place of its own that wait unread in the other lane."""
        sender, receiver = self.random.choice(SIZE, 2, replace=False)
        later = [self.post(receiver, sender, 512, 1) for _ in range(6)]
        for length in [512] * 6 + [40_001]:
            self.post(sender, receiver, length, 2)()
        for receive in later:
            receive()

    def all_to_one(self):
        root, length = self.random.integers(SIZE), self.random.choice(LENGTHS)
        first = next(self.numbers)
        for rank in set(range(SIZE)) - {root}:
            self.add(rank, send, length, 3, to=root, sent=first + rank)
            self.add(root, recv_from_any, length, 3, expected=first)
        self.meet()


def main(seed, rounds):
    plan = Plan(seed)
    kinds = [plan.permutation] * 6 + [plan.batches_meet_single_calls, plan.flood]
    kinds += [plan.long_message_with_no_block_left, plan.all_to_one]
    kinds += [plan.requests_meet_blocking_calls] * 2
    for _ in range(rounds):
        kinds[plan.random.integers(len(kinds))]()
    branches = [functools.partial(*branch) for branch in plan.branches]

    def step(total, row):
        return total + lax.switch(row[0], branches, *row[1:]), None

    total, _ = jax.jit(lambda rows: lax.scan(step, 0, rows))(np.int32(plan.rows))
    print(f"{total} wrong in {len(plan.rows)} calls")


if __name__ == "__main__":
    if jax.config.jax_platforms == "cuda":
        jax.config.update("jax_cuda_visible_devices", str(hlolink.cuda_device()))
    main(*map(int, sys.argv[1:]))
