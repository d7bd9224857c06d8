"""Runs random_programs.py's seeds from one argument to before the other, with hlolink.

Each rank chooses for itself between `jax.jit` and `hlolink.jit`, and runs a program amid other calls.
It adds a line of JSON for each program to a file of its own.
"""

import json
import random
import sys

import c_kernels
import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from lateness import late
from random_programs import LENGTH, Program, compose, counts, function

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
RANK, SIZE = hlolink.rank(), hlolink.size()
ROOT = SIZE - 1
WEIGHTS = 1.0 / np.arange(1, SIZE + 1)[:, None]
WEIGHT = 1.0 / (RANK + 1)
AFTER, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE
COUNTS = counts(SIZE)
SUMS = [hlolink.allreduce, hlolink.jit(hlolink.allreduce), jax.jit(hlolink.allreduce)]


class Ranks:
    """The methods of simulation.py, for one rank's row."""

    def __init__(self, is_sharded, choices):
        self.is_sharded = is_sharded
        self.choices = choices

    def jit(self, f):
        return self.choices.choice([jax.jit, hlolink.jit])(f)

    def allreduce(self, v):
        return hlolink.varying(jnp.cos(hlolink.allreduce(v))) * WEIGHT

    def in_groups(self, v):
        groups = [[0], list(range(1, SIZE))][:SIZE]
        return hlolink.varying(hlolink.allreduce(v, comm=groups), groups) * WEIGHT

    def pytree(self, a, b):
        a, b, size = hlolink.allreduce((a, b, 1))
        a, b = hlolink.varying((a, b))
        return a * jnp.cos(b) * WEIGHT / size

    def bcast(self, v):
        return hlolink.varying(jnp.cos(hlolink.bcast(v, ROOT))) * WEIGHT

    def allgather(self, v):
        return (hlolink.varying(hlolink.allgather(v[None])) * WEIGHTS).sum(0) * WEIGHT

    def reduce(self, v):
        return hlolink.reduce(v, root=ROOT)

    def scan(self, v):
        return hlolink.scan(v)

    def gather(self, v):
        return (hlolink.gather(v[None], ROOT) * WEIGHTS).sum(0)

    def scatter(self, v):
        return hlolink.scatter(v * WEIGHTS, ROOT)[0]

    def reduce_scatter(self, v):
        return hlolink.reduce_scatter(v * WEIGHTS)[0]

    def alltoall(self, v):
        return (hlolink.alltoall(v * WEIGHTS) * WEIGHTS**2).sum(0)

    def uneven_blocks(self, v):
        block = hlolink.scatter(v, ROOT, counts=COUNTS)
        return hlolink.gather(block * WEIGHT, 0, counts=COUNTS)

    def uneven_sums(self, v):
        block = hlolink.reduce_scatter(v, counts=COUNTS, padded=True)
        return hlolink.varying(hlolink.allgather(jnp.cos(block), counts=COUNTS)) * WEIGHT

    def pencils(self, v):
        columns = hlolink.alltoall(v[None], 1, 0, split_counts=COUNTS)
        return hlolink.alltoall(columns.cumsum(0), 0, 1, concat_counts=COUNTS)[0]

    def moving_root(self, v):
        root = hlolink.comm_size() // 2
        first, second, _ = hlolink.varying(hlolink.bcast((v, jnp.cos(v[0]), 1), root))
        return hlolink.reduce(first * second * WEIGHT, root=root)

    def keys(self, v):
        key, got = hlolink.sendrecv((jax.random.key(RANK), v), AFTER, BEFORE)
        return got * (jax.random.key_data(key)[-1] + 1)

    def ring(self, v):
        return hlolink.sendrecv(v, AFTER, BEFORE)

    def shift(self, v):
        before = hlolink.comm_rank() - 1
        return hlolink.sendrecv(v, hlolink.NOBODY if RANK == ROOT else AFTER, before)

    def pipeline(self, v):
        like = jax.ShapeDtypeStruct(v.shape, v.dtype)
        if RANK == 0:
            hlolink.send(v, AFTER)
        received = hlolink.recv(like, BEFORE, depends_on=v)
        if RANK > 0:
            hlolink.send(v + 0.5 * received, AFTER)
        return received

    def relay(self, v):
        return self.pipeline(lax.stop_gradient(v))

    def requests(self, v):
        def start(v):
            return hlolink.irecv(v, BEFORE), hlolink.isend(v, AFTER)

        received, sent = self.jit(start)(v)
        work = jnp.cos(hlolink.once_started([received, sent], v))
        hlolink.wait(sent)
        return hlolink.wait(received, after=work) * work

    def sum_in_flight(self, v):
        request = hlolink.iallreduce(v)
        work = self.ring(v)
        return hlolink.varying(hlolink.wait(request, after=work)) * work / SIZE

    def from_anyone(self, v):
        received = hlolink.sendrecv(v, AFTER, None, send_tag=1, recv_tag=1)
        hlolink.barrier()
        return received

    def maximum(self, v):
        return hlolink.varying(hlolink.allreduce(v, "max")) * WEIGHT

    def running_minimum(self, v):
        return hlolink.scan(v, "min")

    def multiplied(self, v):
        # Each rank has a zero of its own.
        return hlolink.reduce(v * (np.arange(LENGTH) != 2 * RANK), "prod", ROOT)

    def composed(self, v):
        return hlolink.varying(hlolink.allreduce((jnp.cos(v), v), compose)[1]) * WEIGHT

    def running_composition(self, v):
        return hlolink.scan((jnp.cos(v), v), compose)[1]

    def barrier(self, v):
        hlolink.barrier()
        return v

    def kernel(self, name, a, b):
        return getattr(c_kernels, name)(a, b)

    def total(self, v):
        own = lax.stop_gradient(v).sum()
        if not self.is_sharded:
            return hlolink.allreduce(own)
        return lax.psum(own, "devices") if jax.sharding.get_abstract_mesh().manual_axes else own

    def constant_off_rank_0(self, v):
        return v if RANK == 0 else lax.stop_gradient(v)

    def vmap(self, f, axes, *batches):
        return jax.vmap(f, axes)(*batches)

    def local_cond(self, predicate, f, x, c):
        return lax.cond(predicate[0], f, lambda x, c: 2 * f(0.5 * x, c), x, c)

    def shard_map(self, f, check_vma):
        mesh = jax.make_mesh((2,), ("devices",), (AxisType.Auto,))
        specs = {"in_specs": (P("devices"), P()), "out_specs": P("devices")}
        sharded = jax.shard_map(f, mesh=mesh, check_vma=check_vma, **specs)
        return lambda x, c: sharded(x, c[: len(c) // 2])

    def checkpoint(self, f, saves):
        return jax.checkpoint(f, policy=jax.checkpoint_policies.everything_saveable if saves else None)  # fmt: skip

    def custom_vjp(self, f):
        custom = jax.custom_vjp(lambda x, c: f(x, c))
        custom.defvjp(lambda *given: (f(*given), given), lambda given, t: jax.vjp(f, *given)[1](t))
        return custom

    def custom_jvp(self, f):
        custom = jax.custom_jvp(lambda x, c: f(x, c))
        custom.defjvp(lambda primals, tangents: jax.jvp(f, primals, tangents))
        return custom

    def linearize(self, f, primals, tangents):
        value, linear = jax.linearize(f, *primals)
        return value, linear(*tangents)

    cond, scan_loop = map(staticmethod, [lax.cond, lax.scan])
    while_loop, fori_loop = map(staticmethod, [lax.while_loop, lax.fori_loop])


def meet():
    """A rank sleeps here while the others compile."""
    hlolink.barrier()
    jax.effects_barrier()


def amid_other_calls(f, x, c, choices):
    """Runs `f` between sums of its calls' type. Any operand may be late, and any sum unread."""
    totals = {}

    def perhaps_late(v):
        return late(v, 40) if choices.random() < 0.3 else v

    def add(number):
        # One device tends to keep the order by itself.
        v = jax.device_put(np.full(LENGTH, number), choices.choice([None, *jax.devices()]))
        total = choices.choice(SUMS)(perhaps_late(v))
        if choices.random() < 0.5:
            totals[number] = total

    add(1.0)
    add(2.0)
    result = f(perhaps_late(x), c)
    add(3.0)
    add(4.0)
    for number, total in totals.items():
        assert total.tolist() == LENGTH * [SIZE * number], f"sum {number} gave {total}"
    return result


def outcome(program):
    if program.is_sharded and program.seed % SIZE != RANK:
        return {}
    choices = random.Random(f"{program.seed} on {RANK}")
    f = function(program.root, Ranks(program.is_sharded, choices))
    inputs = program.inputs(1)[:, 0] if program.is_sharded else program.inputs(SIZE)[:, RANK]
    if program.route == "jit" or (program.route == "mixed" and RANK > 0):
        try:
            if choices.random() < 0.5:
                f = jax.jit(f).lower(*inputs).compile()
            else:
                f = hlolink.jit(f)
                # A refusal must come before the other ranks wait for this one.
                f.lower(*inputs)
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error}"}
    x, c = map(jnp.asarray, inputs)
    if program.is_sharded:
        return {"values": f(x, c).tolist()}
    meet()
    values = f(x, c).tolist()
    # A call that only some ranks made is found here.
    meet()
    if program.route == "jit":
        # Now nothing is compiled, which would hide a race.
        assert amid_other_calls(f, x, c, choices).tolist() == values
    return {"values": values}


if __name__ == "__main__":
    with open(f"rank{RANK}.jsonl", "w", buffering=1) as file:
        for seed in range(*map(int, sys.argv[1:])):
            print(json.dumps(outcome(Program(seed))), file=file)
