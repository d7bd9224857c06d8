"""Long uneven blocks on each transport, and counts that the ranks disagree on."""

import re

import pytest
from jax_jobs import QUICK, SCRIPTS
from jobs import TWO_NODES, failed, python, script, succeeded

long = pytest.mark.long


@pytest.mark.parametrize(
    ("family", "ranks", "env"),
    [
        pytest.param("openmpi", 2, {}, id="a pair"),
        pytest.param("mpich", 3, TWO_NODES, id="two nodes", marks=long),
        pytest.param("openmpi", 3, {}, id="three", marks=long),
        pytest.param("openmpi", 3, {"HLOLINK_PLAN": "ring"}, id="a plan that misfits", marks=long),
    ],
)
def test_long_blocks(family, ranks, env):
    done = python(family, ranks, SCRIPTS / "long_uneven.py", env={"XLA_FLAGS": QUICK} | env)
    assert succeeded(done).count("all right") == ranks


@pytest.mark.parametrize("env", [{}, pytest.param(TWO_NODES, marks=long)], ids=["one node", "two"])
def test_counts_that_differ_are_both_shown(env):
    program = "print(hlolink.allgather(jnp.ones(2), counts=[[2, 1], [1, 2]][hlolink.rank()]))"
    error = failed(script("mpich", 2, program, env=env))
    assert re.search(
        r"the ranks disagree: .*counts \[(2, 1|1, 2)\].*counts \[(?!\1)\d, \d\]", error
    )


def test_a_pair_that_disagrees_on_one_axis_is_shown():
    program = "print(hlolink.alltoall(jnp.ones(3), split_counts=[1, 2], concat_counts=[1, 2]))"
    error = failed(script("openmpi", 2, program))
    assert re.search(r"concat_counts \[1, 2\], so it expects \d from rank \d, but that", error)
