"""Random programs give what a serial model gives. HLOLINK_TEST_ROUNDS asks for more of them."""

import pytest
from jobs import ROUNDS
from programs import check_random_program

ROUTES = {
    "selected": {"family": "openmpi"},
    "shared memory": {"family": "mpich", "env": {"HLOLINK_PLAN": "one-shot"}},
    "a plan": {"family": "openmpi", "env": {"HLOLINK_PLAN": "ring"}},
    "Open MPI": {"family": "openmpi", "env": {"HLOLINK_PLAN": "mpi", "HLOLINK_CHECK": "1"}},
    "MPICH on two nodes": {"family": "mpich", "env": {"MPIR_CVAR_NUM_CLIQUES": "2"}},
}


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7])
@pytest.mark.long
def test_programs(job, ranks, route, round):
    check_random_program(
        job, round * len(ROUTES) + list(ROUTES).index(route), ranks, **ROUTES[route]
    )


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize("abi", ["ffi", "legacy"])
def test_programs_on_jaxlib(job, abi, round):
    check_random_program(job, 1_000_000 + round, 3, abi=abi, host="jaxlib")
