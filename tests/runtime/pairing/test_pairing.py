"""Two ranks never combine different calls without a word."""

import re

import numpy as np
import other_mpis
import pytest
from jobs import FAMILIES, TWO_NODES, failed, function, script, succeeded

each_family = pytest.mark.parametrize("family", FAMILIES)
long = pytest.mark.long
I32, F32 = "tensor<i32>", "tensor<f32>"
FLOAT = f"%a = mpi.allreduce sum %f : {F32}"
INTEGER = f"%b = mpi.allreduce sum %rank : {I32}"


def after_warm_up(first, second, trips=1):
    """Each rank has made every kind of call before, in step. Rank 0's line is 13, and rank 1's is 15."""
    body = f"""%rank = mpi.comm_rank : {I32}
        %f = stablehlo.constant dense<1.0> : {F32}
        %wide = stablehlo.constant dense<1.0> : tensor<5000xf32>
        %zero = stablehlo.constant dense<0> : {I32} %one = stablehlo.constant dense<1> : {I32} %n = stablehlo.constant dense<{trips}> : {I32}
        %y0 = stablehlo.while(%i = %zero) : {I32}
        cond {{ %more = stablehlo.compare LT, %i, %n : ({I32}, {I32}) -> tensor<i1> stablehlo.return %more : tensor<i1> }}
        do {{ {FLOAT} {INTEGER}
          %c = mpi.allreduce sum %wide : tensor<5000xf32> %d = mpi.bcast %f : {F32}
          %next = stablehlo.add %i, %one : {I32}
          stablehlo.return %next : {I32} }}
        "stablehlo.case"(%rank) ({{
        {first} stablehlo.return
        }}, {{
        {second} stablehlo.return
        }}) : ({I32}) -> ()"""
    return function(body, [], [np.int32(0)])


@pytest.mark.parametrize(
    ("family", "env"),
    [("mpich", TWO_NODES), ("openmpi", {"HLOLINK_PLAN": "mpi"})],
    ids=["two-nodes", "through-mpi"],
)
@pytest.mark.parametrize(
    ("second", "said"),
    [
        (f"{INTEGER} {FLOAT}", f"mpi.allreduce sum on {I32}"),
        (
            "%c = mpi.allreduce sum %wide : tensor<5000xf32>",
            "mpi.allreduce sum on tensor<5000xf32>",
        ),
        (f"%d = mpi.bcast %f : {F32} {INTEGER}", f"mpi.bcast on {F32}"),
        (f"%e = mpi.allreduce max %f : {F32} {INTEGER}", f"mpi.allreduce max on {F32}"),
    ],
    ids=["swapped", "longer", "another-op", "new-on-one-side"],
)
def test_calls_that_were_seen_before_are_compared_too(job, family, env, second, said):
    source = after_warm_up(f"{FLOAT} {INTEGER}", second)
    flags = ["--no-fuse", "--output=y{rank}.npy"]
    done = job.launch(source, (), *flags, ranks=2, family=family, env=env)
    if other_mpis.CHOSEN in ["mpich5", "mpich5-abi"] and "%wide" in second:
        # It ends the job itself, and the manual says what to do then.
        assert done.returncode != 0
        done = job.launch(
            source, (), *flags, ranks=2, family=family, env=env | {"HLOLINK_CHECK": "1"}
        )
        assert said in failed(done) and not list(job.folder.glob("y*.npy"))
        return
    error = failed(done)
    assert "at their collective number 5, the ranks disagree" in error
    assert f"rank 0 calls mpi.allreduce sum on {F32} at main.mlir:13:" in error
    assert re.search(f"rank 1 calls {said}.* at main.mlir:15:", error)
    assert not list(job.folder.glob("y*.npy"))


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_long_run_on_four_ranks_is_compared_to_its_end(job, is_swapped):
    in_order = f"{FLOAT} {INTEGER}"
    source = after_warm_up(in_order, f"{INTEGER} {FLOAT}" if is_swapped else in_order, trips=1100)
    env = {"HLOLINK_PLAN": "mpi", "OMPI_MCA_mpi_yield_when_idle": "1"}
    done = job.launch(source, (), "--no-fuse", ranks=4, env=env)
    if is_swapped:
        assert "at their collective number 4401, the ranks disagree" in failed(done)
    else:
        assert succeeded(done).count("1100 : tensor<i32>") == 4


@pytest.mark.parametrize(
    "env", [{}, pytest.param(TWO_NODES, marks=long)], ids=["shared", "two-nodes"]
)
def test_pytrees_that_differ_at_one_leaf(env):
    text = """import numpy as np
tree = [np.ones(2 + (index == 301 and hlolink.rank()), "f4") for index in range(400)]
jax.block_until_ready(hlolink.allreduce(tree))"""
    error = failed(script("mpich", 2, text, env=env))
    assert "they first differ at leaf 301" in error
    assert "tensor<2xf32> on rank 0" in error and "tensor<3xf32> on rank 1" in error


@long
def test_pytrees_whose_types_and_dimensions_read_alike():
    """11 is the code of f32."""
    text = """shapes = [[(11,), (), ()], [(), (), (11,)]][hlolink.rank()]
jax.block_until_ready(hlolink.allreduce([jnp.ones(shape) for shape in shapes]))"""
    assert "they first differ at leaf 0" in failed(script("openmpi", 2, text))


THREADS = """import concurrent.futures, threading, time
rank = hlolink.rank()
hlolink.init()
def in_thread(work, name=None):
    thread = threading.Thread(target=work, name=name)
    thread.start()
    return thread
"""
HANDED_OVER = """
@jax.jit
def slow(x, trips):
    busy = jax.lax.fori_loop(0, trips, lambda _, m: jnp.tanh(m @ m), jnp.ones((200, 200)))
    return hlolink.allreduce(x + 0 * busy[0, 0])
def saved(x, trips):
    return jax.export.deserialize(export).call(x, trips)
export = jax.export.export(slow, disabled_checks=hlolink.export_checks())(1.0, 0).serialize()
pool = concurrent.futures.ThreadPoolExecutor(1)
for function in [slow, jax.jit(saved)]:
    function(1.0, 0).block_until_ready()
    for hand_over in [lambda work: in_thread(work).join(), lambda work: pool.submit(work).result()]:
        results = []
        hand_over(lambda: results.append(function(1.0, 0 if rank else 1000)))
        results.append(function(100.0, 0))
        assert [float(result) for result in results] == [2, 200], results
# Ranks need not use the same threads.
add = lambda: results.append(float(hlolink.allreduce(rank + 1.0)))
in_thread(add).join() if rank else add()
assert results[-1] == 3
print("right")"""


@pytest.mark.jax_version
@pytest.mark.parametrize("family", ["openmpi", pytest.param("mpich", marks=long)])
def test_calls_stay_in_order_when_another_thread_takes_over(family):
    assert succeeded(script(family, 2, THREADS + HANDED_OVER)).count("right") == 2


@pytest.mark.parametrize(
    ("call", "env"),
    [
        ("hlolink.allreduce(x)", {}),
        pytest.param("hlolink.allreduce(x)", TWO_NODES, marks=long),
        pytest.param("hlolink.allreduce(x, comm=[[1, 0]])", {}, marks=long),
        pytest.param("hlolink.sendrecv(x, 1 - rank, 1 - rank)", {}, marks=long),
    ],
    ids=["shared", "two-nodes", "group", "message"],
)
def test_threads_that_race_are_refused(call, env):
    text = f"""{THREADS}
works = {{name: lambda x=x: float({call}) for name, x in [("one", 1.0), ("hundred", 100.0)]}}
for name in sorted(works, reverse=bool(rank)):
    in_thread(works[name], name).join()"""
    error = failed(script("mpich", 2, text, env=env))
    assert "threads took their turns in different orders" in error
    assert "thread 'one'" in error and "thread 'hundred'" in error


RACES = {
    "default-names": """
if rank:
    in_thread(int).join()
for thread in [threading.Thread(target=add, args=[index]) for index in range(2)]:
    thread.start()""",
    "raw-threads": """import _thread
for index in range(2):
    _thread.start_new_thread(add, (index,))
    time.sleep(0.2)
time.sleep(30)""",
    "pool": "list(concurrent.futures.ThreadPoolExecutor(2).map(add, range(2)))",
}


@long
@pytest.mark.parametrize("race", RACES)
def test_threads_without_names_that_race_are_refused(race):
    add = """def add(index):
    threading.current_thread()
    time.sleep(1 + 3 * (index == rank))
    print(hlolink.allreduce(100.0**index))
"""
    error = failed(script("mpich", 2, THREADS + add + RACES[race]))
    assert "threads took their turns in different orders" in error


@long
def test_a_pool_may_give_one_task_at_a_time_to_any_worker():
    text = f"""{THREADS}
pool = concurrent.futures.ThreadPoolExecutor(3)
list(pool.map(time.sleep, [0.1, 0.2, 0.3][:: 1 if rank else -1]))
for step in range(20):
    assert pool.submit(lambda: float(hlolink.allreduce(1.0 * step))).result() == 2 * step"""
    succeeded(script("mpich", 2, text))


@long
def test_hints_may_differ_between_nodes():
    text = """for step in range(3):
    assert hlolink.allreduce(1.0, hints={"step": step * hlolink.rank()}) == 2"""
    succeeded(script("mpich", 2, text, env=TWO_NODES, deadline=60))


@each_family
@pytest.mark.parametrize(
    "plan", ["", pytest.param("mpi", marks=long)], ids=["shared", "through-mpi"]
)
@pytest.mark.parametrize("length", [1, 10_000])
@pytest.mark.jax_version
def test_threads_on_communicators_of_their_own_run_at_once(family, plan, length):
    """The ranks start them in opposite orders, and the second only once the first is waiting."""
    is_queued = length == 1
    text = f"""from mpi4py import MPI
jax.config.update("jax_cpu_enable_async_dispatch", {is_queued})
{THREADS}
def work(op, comm, expected):
    reduce = jax.jit(lambda x: (hlolink.allreduce(x, op, comm) == expected).all())
    results[op] = all(reduce(jnp.full({length}, rank + 2.0)) for _ in range(500))
    both_done.wait()
results, threads, both_done = {{}}, [], threading.Barrier(2)
works = [("min", MPI.COMM_WORLD.Dup(), 2), ("prod", MPI.COMM_WORLD.Dup(), 6)]
for arguments in works[::-1] if rank else works:
    threads.append(in_thread(lambda arguments=arguments: work(*arguments), arguments[0]))
    time.sleep(0.5)
for thread in threads:
    thread.join()
print(sorted(results.values()))"""
    done = script(family, 2, text, env={"HLOLINK_PLAN": plan})
    assert succeeded(done).count("[True, True]") == 2
    assert done.stderr.count("jax_cpu_enable_async_dispatch") == 2 * is_queued


@long
def test_threads_that_take_their_turns_at_the_same_moment_are_warned():
    text = f"""from mpi4py import MPI
{THREADS}
from hlolink import _threads
wait_for, both_there = _threads._wait_for, threading.Barrier(2)
_threads._wait_for = lambda turn: (both_there.wait(), wait_for(turn))
def work(comm):
    hlolink.allreduce(1.0, comm=comm).block_until_ready()
    both_there.wait()
comms = [MPI.COMM_WORLD.Dup() for _ in range(2)]
for comm in comms:
    hlolink.init(comm)
list(concurrent.futures.ThreadPoolExecutor(2).map(work, comms))
_threads._wait_for = wait_for"""
    done = script("mpich", 1, text)
    succeeded(done)
    assert "jax_cpu_enable_async_dispatch" in done.stderr


@long
def test_a_thread_is_warned_before_it_waits_for_its_turn():
    text = f"""from mpi4py import MPI
{THREADS}
import warnings
from hlolink import _threads
warnings.showwarning = lambda *_: print("warned")
wait_for, has_called, may_end = _threads._wait_for, threading.Event(), threading.Event()
other = MPI.COMM_WORLD.Dup()
first = in_thread(lambda: (hlolink.allreduce(1.0, comm=other), has_called.set(), may_end.wait()))
has_called.wait()
_threads._wait_for = lambda turn: (print("waits"), wait_for(turn))
in_thread(lambda: hlolink.allreduce(1.0)).join()
may_end.set()"""
    assert succeeded(script("mpich", 1, text)).split()[:2] == ["warned", "waits"]
