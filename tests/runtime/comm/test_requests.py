"""Non-blocking calls move on wherever their rank is, and their misuse ends the job with a message."""

import re

import pytest
from jax_jobs import QUICK, SCRIPTS
from jobs import TWO_NODES, failed, python, script, succeeded

long = pytest.mark.long
PROGRAM = SCRIPTS / "moving_requests.py"
ENV = {"XLA_FLAGS": QUICK, "HLOLINK_TIMEOUT": "30"}
PRELUDE = "rank, x = hlolink.rank(), jnp.ones(3)\n"


@pytest.mark.parametrize(
    ("family", "ranks", "env"),
    [
        pytest.param("openmpi", 2, {}, id="a pair"),
        pytest.param("mpich", 5, TWO_NODES, id="two nodes", marks=long),
        pytest.param("openmpi", 3, {"HLOLINK_PLAN": "mpi"}, id="mpi", marks=long),
    ],
)
def test_requests_move_on(family, ranks, env):
    done = python(family, ranks, PROGRAM, env=ENV | env)
    assert succeeded(done).count("all finished") == ranks


@long
def test_with_no_thread_they_move_during_messages_and_waits():
    start = "import mpi4py, runpy; mpi4py.rc.thread_level = 'serialized'; import mpi4py.MPI"
    program = f"{start}; runpy.run_path({str(PROGRAM)!r}, run_name='__main__')"
    cases = ["a_receive_moves_during_a_message", "a_reduction_moves_during_a_message"]
    done = python("openmpi", 4, "-c", program, *cases, env=ENV)
    assert succeeded(done).count("all finished") == 4


@pytest.mark.parametrize(
    ("program", "said"),
    [
        pytest.param(
            "request = hlolink.irecv(x, 1 - rank); hlolink.send(x, 1 - rank)",
            r"the program has ended, but 1 of its requests were never waited for; "
            r"one is that of mpi.irecv at <string>:3",
            id="never waited for",
        ),
        pytest.param(
            "finish = jax.jit(hlolink.wait); request = jax.jit(hlolink.iallreduce)(x)\n"
            "jax.block_until_ready([finish(request), finish(request)])",
            "has been waited for already",
            id="waited for twice",
        ),
        pytest.param(
            "print(hlolink.wait(hlolink.iallreduce(x, ['sum', 'max'][rank])))",
            r"calls mpi.iallreduce (sum|max) on tensor<3xf32> at \S+, but rank \d calls "
            r"mpi.iallreduce (max|sum) on tensor<3xf32>",
            id="another reduction",
        ),
        pytest.param(
            "def loss(x):\n"
            "    sent = [hlolink.isend(n * x, 1 - rank) for n in (1, 2)]\n"
            "    total = hlolink.recv(x, 1 - rank) + 10 * hlolink.recv(x, 1 - rank)\n"
            "    return [hlolink.wait(request) for request in sent[::-1]] and total.sum()\n"
            "print(jax.grad(loss)(x))",
            "its gradient would be mixed up with that of the message at",
            id="waits out of order under grad",
        ),
        pytest.param(
            "def loss(x):\n"
            "    first = hlolink.irecv(x, 1 - rank)\n"
            "    hlolink.send(x, 1 - rank); hlolink.send(2 * x, 1 - rank)\n"
            "    return (10 * hlolink.recv(x, 1 - rank) + hlolink.wait(first)).sum()\n"
            "print(jax.grad(loss)(x))",
            "its gradient would be mixed up with that of the message at",
            id="a blocking call in between under grad",
            marks=long,
        ),
        pytest.param(
            "hlolink.init(); rank or print(hlolink.wait(hlolink.irecv(x, 1)))",
            "rank 1 will never make this call",
            id="the source has finished",
        ),
        pytest.param(
            "print(hlolink.wait(hlolink.iallreduce(x.reshape([(1, 3), (3, 1)][rank]))))",
            r"the ranks disagree: .*tensor<(1x3|3x1)xf32>.*tensor<(3x1|1x3)xf32>",
            id="another shape",
            marks=long,
        ),
        pytest.param(
            "request = hlolink.irecv(x, 1 - rank); hlolink.send(x[:2], 1 - rank)\n"
            "print(hlolink.wait(request))",
            r"it expects tensor<3xf32>, but rank \d sent 2 elements of f32",
            id="another length",
            marks=long,
        ),
        pytest.param(
            "print(hlolink.wait(hlolink.irecv(x, rank)))",
            "it would wait for ever",
            id="from itself",
            marks=long,
        ),
        pytest.param(
            "hlolink.wait(hlolink.isend(x, 1 - rank, 6))",
            r"never received; rank \d sent 3 elements of f32 at \S+ with tag 6",
            id="never received",
            marks=long,
        ),
    ],
)
def test_misuse(program, said):
    assert re.search(said, failed(script("openmpi", 2, PRELUDE + program, env=ENV)))
