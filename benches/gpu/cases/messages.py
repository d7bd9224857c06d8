"""Messages, batches of them, and the non-blocking calls. Each rank sends to the next of a ring."""

import numpy as np

from .case import Array, Module, Modules, World, extreme
from .text import INT, of_body


def in_a_ring(body: str, world: World, inputs: list[Array], expected: list[Array]) -> Module:
    """The body also has %to and %from, which the device computes."""
    peers = f"""%rank = mpi.comm_rank : {INT}
    %size = mpi.comm_size : {INT}
    %one = stablehlo.constant dense<1> : {INT}
    %last = stablehlo.constant dense<{world.size - 1}> : {INT}
    %after = stablehlo.add %rank, %one : {INT}
    %before = stablehlo.add %rank, %last : {INT}
    %to = stablehlo.remainder %after, %size : {INT}
    %from = stablehlo.remainder %before, %size : {INT}"""
    return of_body(f"{peers}\n{body}", inputs, expected)


def sendrecv(world: World, sent: Array, received: Array) -> Module:
    body = "%y0 = mpi.sendrecv %x0 to %to from %from : !x0 -> !y0"
    return in_a_ring(body, world, [sent], [received])


def with_constant_peers(world: World, *bodies: str) -> Module:
    """Each rank takes a branch of its own, which has the next of the bodies in turn."""
    branches = [
        f"""{{
          %to = stablehlo.constant dense<{(rank + 1) % world.size}> : {INT}
          %from = stablehlo.constant dense<{(rank - 1) % world.size}> : {INT}
          {bodies[rank % len(bodies)]}
          stablehlo.return %y : !y0
        }}"""
        for rank in range(world.size)
    ]
    body = f"""%rank = mpi.comm_rank : {INT}
    %y0 = "stablehlo.case"(%rank) ({", ".join(branches)}) : ({INT}) -> !y0"""
    return of_body(body, [world.x], [world.received])


def send_and_recv(world: World) -> Module:
    """Odd ranks receive first. The barrier keeps the two from becoming one exchange."""
    send, recv = "mpi.send %x0 to %to : !x0", "%y = mpi.recv from %from : !y0"
    return with_constant_peers(
        world, f"{send}\nmpi.barrier\n{recv}", f"{recv}\nmpi.barrier\n{send}"
    )


def sendrecv_from_anyone(world: World) -> Module:
    body = """%y0, %y1 = mpi.sendrecv %x0 to %to {any_source, any_tag, send_tag = 7}
        : !x0 -> !y0, !y1"""
    status = np.array([world.before, 7], "i4")
    return in_a_ring(body, world, [world.x[0]], [world.received[0], status])


def sendrecv_with_nobody(world: World) -> Module:
    peers = [world.after, world.before]
    # The ring is cut after its last rank.
    to, source = np.where([world.rank == world.root, world.rank == 0], -1, peers).astype("i4")
    body = "%y0 = mpi.sendrecv %x0 to %x1 from %x2 : !x0 -> !y0"
    inputs = [world.x[0], np.array(to), np.array(source)]
    return of_body(body, inputs, [world.received[0] * (world.rank > 0)])


def exchange(world: World) -> Module:
    """The receives list the tags in another order than the sends."""
    body = """%y0, %y1, %y2 = mpi.exchange %x0, %x1, %x2 to %x3 from %x4
        {send_tags = [1, 2, 3], recv_tags = [3, 2, 1]} : !x0, !x1, !x2 -> !y0, !y1, !y2"""

    def several(x: Array) -> list[Array]:
        return [x[0], x[1, :9].astype("i8"), x[2]]

    peers = [np.full(3, peer) for peer in (world.after, world.before)]
    return of_body(body, several(world.x) + peers, several(world.received)[::-1])


def halos(world: World) -> Module:
    """The passes make one batch of these."""
    body = """%y0 = mpi.sendrecv %x0 to %to from %from : !x0 -> !y0
    %y1 = mpi.sendrecv %x1 to %from from %to : !x1 -> !y1"""
    expected = [world.received[0], world.xs[int(world.after)][1]]
    return in_a_ring(body, world, [world.x[0], world.x[1]], expected)


def isend_and_irecv(world: World) -> Module:
    body = """%received = mpi.irecv from %from
    %sent = mpi.isend %x0 to %to : !x0
    %y1 = stablehlo.multiply %x0, %x0 : !x0
    %y0 = mpi.wait %received overlapping(%y1 : !y1) : !y0
    mpi.wait %sent"""
    return in_a_ring(body, world, [world.x], [world.received, world.x * world.x])


def isend_to_recv(world: World) -> Module:
    body = "%sent = mpi.isend %x0 to %to : !x0\n%y = mpi.recv from %from : !y0\nmpi.wait %sent"
    return with_constant_peers(world, body)


def iallreduce(world: World) -> Module:
    """Two are open at once, around a collective that blocks."""
    body = """%sum = mpi.iallreduce sum %x0 : !x0
    %most = mpi.iallreduce max %x1 : !x1
    %y2 = mpi.allreduce sum %x2 : !x2
    %y1 = mpi.wait %most : !y1
    %y0 = mpi.wait %sum : !y0"""
    rows = [x[0] for x in world.awkward]
    inputs = [world.x, rows[world.rank], world.x[1]]
    return of_body(body, inputs, [world.total, extreme("max", rows), world.total[1]])


CASES: Modules = {
    "sendrecv": lambda w: sendrecv(w, w.x, w.received),
    "sendrecv_short": lambda w: sendrecv(w, w.x[0, :9], w.received[0, :9]),
    "sendrecv_constant_peers": lambda w: with_constant_peers(
        w, "%y = mpi.sendrecv %x0 to %to from %from : !x0 -> !y0"
    ),
    "sendrecv_any_source": sendrecv_from_anyone,
    "sendrecv_nobody": sendrecv_with_nobody,
    "send_recv": send_and_recv,
    "exchange": exchange,
    "batched_halos": halos,
    "isend_irecv": isend_and_irecv,
    "isend_recv": isend_to_recv,
    "iallreduce": iallreduce,
}
