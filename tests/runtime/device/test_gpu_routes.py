"""What each route costs the host, and how NCCL's calls end when they go wrong. All of it is on the stand-ins."""

import re

import pytest
import standin
from jobs import HELPERS, failed, python, succeeded

ASKED = {"HLOLINK_GPU_ROUTE": "nccl"}


def run(folder, scenario, route="nccl", env=None, family="openmpi"):
    env = standin.environment(route, family) | {"HLOLINK_TIMEOUT": "60"} | (env or {})
    env["PYTHONPATH"] += f":{HELPERS}"
    return python(family, 3, HELPERS / "ranks/gpu_routes.py", scenario, env=env, cwd=folder)


@pytest.mark.parametrize(
    "scenario",
    [
        "collectives_wait_for_nobody",
        "batches_are_one_group",
        "a_lone_message_takes_nccl",
        "a_reduction_runs_beside_the_stream",
    ],
)
def test_nccl_spares_the_host(tmp_path, scenario):
    succeeded(run(tmp_path, scenario, env=ASKED))


@pytest.mark.parametrize(
    "scenario",
    [
        "sends_that_need_a_buffer",
        "a_ring_of_two_kinds_of_call",
        "receives_go_on_behind_a_waiting_send",
        "an_older_receive_comes_first",
        "a_stream_that_waits_holds_no_request_up",
    ],
)
def test_messages_keep_the_rules_of_mpi_beside_nccl(tmp_path, scenario):
    succeeded(run(tmp_path, scenario))


@pytest.mark.parametrize(
    "scenario",
    [
        "started_messages_wait_for_nothing",
        "requests_move_while_the_host_is_away",
        "long_messages_go_in_chunks",
        "unmatched_messages_go_in_chunks",
        "started_messages_go_in_chunks",
        "pinned_memory_does_not_grow",
    ],
)
def test_staging_overlaps_its_copies(tmp_path, scenario):
    succeeded(run(tmp_path, scenario, "staged"))


@pytest.mark.parametrize(
    ("route", "family", "env"),
    [
        ("staged", "openmpi", {}),
        ("direct", "mpich", {}),
        ("nccl", "mpich", {"MPIR_CVAR_NUM_CLIQUES": "2"}),
        ("nccl", "openmpi", {"STANDIN_FAIL": "ncclCommInitRank"}),
        ("nccl", "openmpi", {"STANDIN_FAIL": "ncclGetUniqueId"}),
    ],
)
def test_batches_of_long_and_empty_messages(tmp_path, route, family, env):
    succeeded(run(tmp_path, "long_exchanges", route, env, family))


def test_a_late_disagreement_fails_the_job(tmp_path):
    error = failed(run(tmp_path, "a_late_disagreement"))
    assert "at their collective number 3, the ranks disagree" in error
    assert "mpi.allreduce max on tensor<4xi32> on a GPU" in error


@pytest.mark.long
@pytest.mark.parametrize(
    ("scenario", "stalled", "op"),
    [
        ("collectives_wait_for_nobody", "ncclAllReduce", "allreduce"),
        ("batches_are_one_group", "ncclGroupEnd", "exchange"),
    ],
)
def test_the_watchdog_aborts_a_stuck_communicator(tmp_path, scenario, stalled, op):
    env = ASKED | {"STANDIN_STALL": stalled, "STANDIN_TRACE": "1", "HLOLINK_TIMEOUT": "8"}
    error = failed(run(tmp_path, scenario, env=env))
    assert f"mpi.{op} at guest on the GPU is stuck: it has waited 8s" in error
    assert "ncclCommAbort" in error


def test_an_error_that_nccl_meets_later_ends_the_job(tmp_path):
    env = {"STANDIN_STALL": "ncclAllReduce", "STANDIN_FAIL": "ncclCommGetAsyncError"}
    error = failed(run(tmp_path, "collectives_wait_for_nobody", env=env))
    assert "ending the job: a call of NCCL's failed: unhandled system error" in error


@pytest.mark.long
@pytest.mark.parametrize(("route", "ranks"), [("nccl", 3), ("direct", 2)])
def test_random_rounds_of_messages(route, ranks):
    env = standin.environment(route) | {"JAX_PLATFORMS": "cuda", "HLOLINK_LOG": "1"}
    done = python("openmpi", ranks, HELPERS / "ranks/random_messages.py", 5, 40, env=env)
    assert re.findall(r"(\d+) wrong in", succeeded(done)) == ["0"] * ranks
    assert re.search(rf"mpi\.sendrecv at .* plan {route},", done.stderr)
