"""Messages through shared memory and through MPI, one at a time and in batches."""

import os
import re

import mpi_cases
import numpy as np
import pytest
from jax_jobs import QUICK, SCRIPTS
from jobs import (
    DOORS,
    TWO_NODES,
    each_family,
    each_route,
    failed,
    function,
    python,
    script,
    succeeded,
)
from mpi_cases import I32, RING, by_rank

long = pytest.mark.long
PEERS = f"""{RING}%peer = stablehlo.reshape %next : ({I32}) -> tensor<1xi32>
    %peers = stablehlo.concatenate %peer, %peer, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
"""


def check_random_rounds(family, ranks, env, rounds, **options):
    script = SCRIPTS / "random_messages.py"
    done = python(family, ranks, script, ranks, rounds, env={"XLA_FLAGS": QUICK} | env, **options)
    counts = re.findall(r"(\d+) wrong in (\d+) calls", succeeded(done))
    assert [int(wrong) for wrong, _ in counts] == [0] * ranks
    assert all(int(calls) > rounds for _, calls in counts)


@pytest.mark.parametrize(
    ("family", "ranks", "env"),
    [
        pytest.param("openmpi", 2, {}, id="a pair"),
        pytest.param("mpich", 4, TWO_NODES, id="two nodes"),
        pytest.param("openmpi", 3, {"HLOLINK_PLAN": "mpi"}, id="mpi", marks=long),
    ],
)
def test_random_rounds(family, ranks, env):
    check_random_rounds(family, ranks, env, 300)


@pytest.mark.stress
@pytest.mark.parametrize(
    ("family", "ranks", "env"), [("openmpi", 2, {}), ("openmpi", 7, {}), ("mpich", 6, TWO_NODES)]
)
def test_many_random_rounds(family, ranks, env):
    rounds = int(os.environ.get("HLOLINK_TEST_ROUNDS", "50000"))
    env = env | {"HLOLINK_TIMEOUT": "60"}
    check_random_rounds(family, ranks, env, rounds, deadline=120 + rounds / 50)


@pytest.mark.parametrize(
    ("env", "plans"),
    [({}, ["memory"]), ({"HLOLINK_PLAN": "mpi"}, ["mpi"]), (TWO_NODES, ["mpi"])],
    ids=["one node", "told", "two nodes"],
)
def test_shared_memory_carries_the_messages_of_a_node(job, env, plans):
    body = f"{RING}%y0 = mpi.sendrecv %rank to %next from %next : {I32} -> {I32}"
    expected = [[np.int32(1)], [np.int32(0)]]
    job.check(body, [[], []], expected, family="mpich", env=env | {"HLOLINK_LOG": "1"})
    assert re.findall(r"mpi.sendrecv .* plan (\w+)", job.log) == plans * 2


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_an_exchange(job, host, abi):
    mpi_cases.check_a_batch(job, host=host, abi=abi)


@each_family
@each_route
def test_a_batch_of_short_messages_waits_for_its_peer_no_more_than_each_would(job, family, env):
    t, count = "tensor<700xi32>", 200
    sends = f"mpi.send %x0 to %next : {t}\n" * count
    receives = "".join(f"%r{index} = mpi.recv from %next : {t}\n" for index in range(count))
    body = f"{RING}{sends}mpi.barrier\n{receives}%y0 = stablehlo.add %r0, %r{count - 1} : {t}"
    inputs = [[np.full(700, rank + 1, np.int32)] for rank in range(2)]
    expected = [[2 * x] for [x] in inputs[::-1]]
    assert job.lower(function(body, inputs[0], expected[0])).count("hlolink_cpu_exchange") == 1
    job.check(body, inputs, expected, family=family, env=env | {"HLOLINK_TIMEOUT": "20"})


@each_route
@pytest.mark.parametrize("length", [3, 100_000, 1_000_000])
def test_a_batch_checks_each_message(job, env, length):
    sent, wanted = f"tensor<{length}xf32>", f"tensor<{length}xi32>"
    body = f"""{PEERS}%y0, %y = mpi.exchange %rank, %x0 to %peers from %peers : {I32}, {sent} -> {I32}, {wanted}"""
    x = np.zeros(length, np.float32)
    error = failed(job.launch(function(body, [x], [np.int32(0)]), [[x], [x]], ranks=2, env=env))
    assert re.search(rf"it expects {wanted}, but rank \d sent {length} elements of f32 at", error)
    assert "that is message 1 of its batch" in error


@each_route
@pytest.mark.parametrize("length", [3, 100_000, 1_000_000])
def test_the_rest_of_a_batch_that_is_never_received_is_named(job, env, length):
    t = f"tensor<{length}xf32>"
    first = f"""mpi.send %one to %one : {I32}
        mpi.send %x0 to %one {{tag = 5}} : {t}
        %y = stablehlo.negate %one : {I32}"""
    body = by_rank(first, f"%y = mpi.recv from %zero : {I32}", types=I32)
    x = np.zeros(length, np.float32)
    error = failed(job.launch(function(body, [x], [np.int32(0)]), [[x], [x]], ranks=2, env=env))
    assert re.search(
        rf"never received; rank 0 sent {length} elements of f32 at \S+ with tag 5", error
    )


@each_route
def test_a_batch_fails_when_one_of_its_sources_has_finished(job, env):
    first = f"""%peers = stablehlo.constant dense<1> : tensor<2xi32>
        %y, %never = mpi.exchange %one, %one to %peers from %peers : {I32}, {I32} -> {I32}, {I32}"""
    second = f"""%y = mpi.sendrecv %one to %zero from %zero : {I32} -> {I32}
        %rest = mpi.recv from %zero : {I32}"""
    source = function(by_rank(first, second, types=I32), [], [np.int32(0)])
    assert "rank 1 will never make this call" in failed(job.launch(source, ranks=2, env=env))


FLOOD = """import resource, time
rank, long = hlolink.rank(), jnp.ones(1 << 20)
def peak():
    jax.effects_barrier()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
hlolink.barrier()
if rank == 1:
    for _ in range(100):
        hlolink.send(long, 0, tag=1)
if rank == 2:
    time.sleep(2)
    hlolink.send(1, 0, tag=2)
if rank == 0:
    before = peak()
    hlolink.recv(1, None, tag=2)
    print("grew by", peak() - before)
    assert all(hlolink.recv(long, 1, tag=1)[-1] == 1 for _ in range(100))"""


@pytest.mark.parametrize(
    "env", [{}, pytest.param({"HLOLINK_PLAN": "mpi"}, marks=long)], ids=["memory", "mpi"]
)
def test_a_sender_blocks_once_its_receiver_holds_enough_early_messages(env):
    printed = succeeded(script("openmpi", 3, FLOOD, env=env))
    assert int(re.search(r"grew by (\d+)", printed)[1]) < 150
