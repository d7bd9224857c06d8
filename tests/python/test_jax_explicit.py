"""Functions as reductions, pytrees, uneven blocks, requests and pipelines, right and wrong."""

import re

import pytest
from jax_jobs import QUICK, SCRIPTS
from jobs import failed, python, script, succeeded

pytestmark = pytest.mark.jax_version
ENV = {"XLA_FLAGS": QUICK}


def long(*values, **options):
    return pytest.param(*values, marks=pytest.mark.long, **options)


@pytest.mark.parametrize(
    ("family", "ranks", "depth", "check"),
    [
        ("openmpi", 2, "quick", None),
        long("mpich", 3, "quick", "1"),
        pytest.param("mpich", 3, "thorough", "1", marks=pytest.mark.stress),
    ],
)
def test_on_ranks(family, ranks, depth, check):
    env = ENV | {"HLOLINK_CHECK": check}
    done = python(family, ranks, SCRIPTS / "explicit.py", depth, env=env, deadline=900)
    assert succeeded(done).count("done") == ranks


PIPELINE = """def loss(w):
    if rank == 0:
        hlolink.send({sent}, 1)
        return 0.0
    return w * hlolink.recv(0.0, 0{keyword})
result = jax.jit(jax.grad(loss))(2.0)"""
# What only the runtime can see, and what it then says.
FAULTS = {
    "depends_on is forgotten": (
        PIPELINE.format(sent="w", keyword=""),
        r"mpi.recv .* expects a plain value, but rank 0 sent a value that is being differentiated",
    ),
    "depends_on is not needed": (
        PIPELINE.format(sent="1.0", keyword=", depends_on=w"),
        r"expects a value that is being differentiated, but rank 0 sent a plain value",
    ),
    "counts differ": (
        "result = hlolink.allgather(jnp.ones(2), counts=[[2, 1], [1, 2]][rank])",
        r"the ranks disagree: (?=.*\[2, 1\])(?=.*\[1, 2\])",
    ),
    "roots differ": (
        "result = jax.jit(hlolink.bcast)(1.0, rank)",
        r"the ranks disagree: (?=.*root 0)(?=.*root 1)",
    ),
    "a root does not fit in int32": (
        "result = jax.jit(hlolink.bcast)(1.0, jnp.uint32(2**32 - 1))",
        r"mpi.bcast .*2147483647",
    ),
    "a second wait in another computation": (
        "request, wait = hlolink.iallreduce(1.0), jax.jit(hlolink.wait)\nresult = wait(request), wait(request)",
        r"it has been waited for already",
    ),
    "a mapped loop parts a request": (
        """def f(trips, x):
    again = lambda _, request: hlolink.iallreduce(hlolink.wait(request))
    return hlolink.wait(jax.lax.fori_loop(0, trips, again, hlolink.iallreduce(x)))
result = jax.vmap(f)(jnp.array([2, 1]), jnp.ones(2))""",
        r"its request \(-1\) is not open",
    ),
    "one rank differentiates a maximum": (
        "f = lambda x: hlolink.allreduce(x, 'max')\nresult = (f if rank else jax.grad(f))(1.0)",
        r"only some ranks differentiate",
    ),
}


@pytest.mark.parametrize("name", [name if "forgotten" in name else long(name) for name in FAULTS])
def test_a_fault_ends_the_job(name):
    program, message = FAULTS[name]
    text = f"rank = hlolink.rank()\n{program}\nprint('gave', jax.device_get(result), flush=True)"
    done = script("openmpi", 2, text, env=ENV | {"HLOLINK_TIMEOUT": "30"})
    assert re.search(message, failed(done)), done.stderr
    # A rank that only sends may end before the fault shows.
    assert done.stdout.count("gave") <= ("not needed" in name)


@pytest.mark.long
def test_an_eager_request_that_is_never_waited_for():
    error = failed(script("openmpi", 2, "hlolink.irecv(1.0, 0)", env=ENV))
    assert "never waited for; one is that of mpi.irecv at <string>:2:0" in error
