"""What a communicator takes, and that freeing it gives that back."""

import pytest
from jobs import each_family, each_route, failed, script, succeeded

long = pytest.mark.long
# MPI's own set-up of a communicator spins, which is very slow while two ranks share a core.
YIELD, PATIENCE = {"OMPI_MCA_mpi_yield_when_idle": "1"}, 900

PRELUDE = """import ctypes, os, re, time
import numpy as np
from mpi4py import MPI
world = MPI.COMM_WORLD
rank, size = world.rank, world.size
runtime = hlolink._runtime.library

def mapped_mib():
    '''What this process has mapped of /dev/shm, whether or not the files still have names.'''
    ranges = re.findall(r"(?m)^(\\w+)-(\\w+) .* /dev/shm/", open("/proc/self/maps").read())
    return sum(int(end, 16) - int(start, 16) for start, end in ranges) / 2**20

def resident_mib():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
"""


@long
@each_family
@pytest.mark.parametrize("plan", ["", "mpi"], ids=["shared", "mpi"])
def test_two_thousand_communicators_take_what_a_few_do(family, plan):
    """MPICH has about 2,000 contexts, and each communicator takes several."""
    text = f"""{PRELUDE}
def use(count):
    for _ in range(count):
        comm = world.Dup()
        total = hlolink.allreduce(jnp.ones(3), comm=comm)
        comm.Free()
        assert total.tolist() == [2, 2, 2]
    return mapped_mib(), resident_mib(), len(os.listdir("/proc/self/fd"))
before, after = use(200), use(1800)
assert all(np.subtract(after, before) <= [1, 8, 0]), (before, after)"""
    succeeded(script(family, 2, text, env=YIELD | {"HLOLINK_PLAN": plan}, deadline=PATIENCE))


@each_family
def test_freeing_gives_back_shared_memory_and_first_waits_for_queued_calls(family):
    text = f"""{PRELUDE}
comm = world.Dup()
before = mapped_mib()
slow = jax.jit(lambda x: hlolink.allreduce((x @ x @ x)[0, 0], comm=comm))
total = slow(jnp.ones((800, 800)))
during = mapped_mib()
comm.Free()
assert before <= mapped_mib() < during and total == 2 * 800**2
# That for messages goes once both ranks have freed it.
while mapped_mib() > before:
    time.sleep(0.01)"""
    succeeded(script(family, 2, text))


@long
@each_family
def test_the_c_api_frees_a_communicator_and_its_name(family):
    text = f"""{PRELUDE}
for _ in range(1000):
    assert runtime.hlolink_register_comm(b"all", world.py2f()) == 0
    assert runtime.hlolink_alias_comm(b"every", b"all") == 0
    assert runtime.hlolink_free_comm(b"all") == 0
assert runtime.hlolink_free_comm(b"every") != 0
assert b"no communicator named 'every', or has freed it" in runtime.hlolink_last_error()
assert hlolink.allreduce(1) == 2"""
    succeeded(script(family, 2, text, env=YIELD, deadline=PATIENCE))


def test_a_saved_program_finds_the_communicator_that_it_counted_to():
    """The second with these members is known as number 1, though the first has been freed."""
    text = f"""{PRELUDE}
first = world.Dup()
counted = hlolink._comm.resolve(first).name.removesuffix("0") + "1"
first.Free()
hlolink.init(second := world.Dup())
call = hlolink._mpi.Call("allreduce", "saved.py:1:0", counted, None, 2)
assert hlolink._mpi.bind(call, jnp.int32(rank + 1)) == [3]"""
    succeeded(script("mpich", 2, text))


@each_family
def test_a_compiled_function_outlives_its_communicator(family):
    """Rank 1 takes no part, and the others are in reverse order."""
    text = f"""{PRELUDE}
def use():
    comm = world.Split(rank % 2, -rank)
    gather = jax.jit(lambda x: hlolink.allgather(x, comm=comm))
    expected = comm.allgather(rank)
    gather(rank)
    comm.Free()
    for _ in range(0 if rank == 1 else 2):
        assert gather(rank).tolist() == expected == [2, 0]
    return mapped_mib()
assert use() == use() == use()"""
    succeeded(script(family, 3, text))


def test_a_freed_communicator_that_only_one_rank_uses_again_is_reported():
    text = f"""{PRELUDE}
comm = world.Dup()
total = jax.jit(lambda x: hlolink.allreduce(x, comm=comm))
total(1)
comm.Free()
time.sleep(100) if rank else total(1)"""
    error = failed(script("mpich", 2, text, env={"HLOLINK_TIMEOUT": "3"}))
    assert "in which each of its ranks must take part, is stuck" in error


def test_a_list_of_ranks_is_checked():
    text = f"""{PRELUDE}
for ranks in [[], [1 - rank], [0, 1, 1], [0, 1, 2], [-1, 0, 1]]:
    listed, count = (ctypes.c_int32 * 3)(*ranks), ctypes.c_size_t(len(ranks))
    assert runtime.hlolink_register_ranks(b"some", listed, count) != 0
    assert b"must be distinct, below 2, and include" in runtime.hlolink_last_error()"""
    succeeded(script("mpich", 2, text))


@pytest.mark.long
@each_family
@each_route
@pytest.mark.parametrize("call", ["barrier(comm)", "recv(1.0, 0, comm=comm)"])
def test_a_peer_that_waits_on_a_freed_communicator_is_told(family, env, call):
    text = f"""{PRELUDE}
hlolink.init(comm := world.Dup())
if rank == 1:
    hlolink.{call}
    jax.effects_barrier()
comm.Free()
world.Barrier()"""
    assert "it has freed the communicator" in failed(script(family, 2, text, env=env))


@each_family
def test_a_message_that_is_lost_by_freeing_fails_the_job(family):
    text = f"""{PRELUDE}
hlolink.init(comm := world.Dup())
if rank == 0:
    hlolink.send(1.0, 1, tag=7, comm=comm)
comm.Free()"""
    assert "never received" in failed(script(family, 2, text))


@each_family
def test_a_communicator_of_one_rank_may_outlive_the_program(family):
    """MPI frees COMM_SELF's attributes as it ends."""
    text = f"""{PRELUDE}
alone = world.Split(rank)
assert hlolink.allreduce(3, comm=alone) == hlolink.allreduce(3, comm=MPI.COMM_SELF) == 3
alone.Free()
if rank:
    MPI.Finalize()"""
    done = script(family, 2, text)
    assert (succeeded(done), done.stderr) == ("", "")


@pytest.mark.parametrize("family", ["openmpi", pytest.param("mpich", marks=long)])
def test_many_groups_share_a_bounded_amount_of_memory(family):
    """Each order of the five ranks is cut in two places."""
    text = f"""{PRELUDE}
import itertools
orders = list(itertools.permutations(range(5)))
partitions = [[order[:cut], order[cut:]] for cut in (2, 4) for order in orders]
totals = jax.jit(lambda x: [hlolink.allreduce(x, comm=one) for one in partitions])(1 << rank)
groups = [next(group for group in one if rank in group) for one in partitions]
assert totals == [sum(1 << member for member in group) for group in groups]
files = set(re.findall(r"/dev/shm/hlolink\\S+", open("/proc/self/maps").read()))
assert len(totals) == 240 and 2 < len(files) <= 2 + 16, files"""
    succeeded(script(family, 5, text))
