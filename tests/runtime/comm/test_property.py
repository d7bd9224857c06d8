"""Random programs give what a serial model gives. HLOLINK_TEST_ROUNDS asks for more of them."""

import pytest
import two_hosts
from jobs import ROUNDS
from programs import check_random_program
from rich_programs import check_rich_program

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


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize("route", ["selected", "Open MPI", "MPICH on two nodes"])
@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7])
@pytest.mark.long
def test_rich_programs(job, ranks, route, round):
    check_rich_program(job, round * len(ROUTES) + list(ROUTES).index(route), ranks, **ROUTES[route])


@pytest.mark.long
@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize(("abi", "ranks"), [("ffi", 3), ("legacy", 2)])
def test_rich_programs_on_jaxlib(job, abi, ranks, round):
    check_rich_program(job, 1_000_000 + round, ranks, abi=abi, host="jaxlib")


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.long
def test_rich_programs_on_two_hosts(job, round):
    with two_hosts.launcher(job.folder, 2) as launcher:
        if launcher is None:
            pytest.skip(two_hosts.NEEDS)
        check_rich_program(job, 2_000_000 + round, 4, launcher=launcher)
