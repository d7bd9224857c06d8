"""Two hosts of two ranks each. test_property.py also has MPICH treat one machine as two nodes."""

import numpy as np
import pytest
import two_hosts
from jobs import failed, function, succeeded
from programs import Generator


@pytest.fixture
def launcher(job):
    with two_hosts.launcher(job.folder, 2) as command:
        yield command or pytest.skip(two_hosts.NEEDS)


@pytest.mark.parametrize("plan", ["", "two-level"])
def test_random_programs(job, launcher, plan):
    body, functions, inputs, expected = Generator(7, 4).program(24)
    job.check(body, inputs, expected, functions, launcher=[*launcher, "-x", f"HLOLINK_PLAN={plan}"])


def test_the_world_uses_mpi_and_a_group_on_one_node_uses_shared_memory(job, launcher):
    body = """%rank = mpi.comm_rank : tensor<i32>
        %node = mpi.allreduce sum %rank {groups = [[0, 1], [2, 3]]} : tensor<i32>
        %y0 = mpi.allreduce sum %node : tensor<i32>"""
    source = function(body, [], [np.int32(0)])
    done = job.launch(source, launcher=launcher, env={"HLOLINK_LOG": "1"})
    assert succeeded(done).count(": 12 : tensor<i32>") == 4
    assert (
        done.stderr.count(":3:17: 4 bytes, plan one-shot")
        == done.stderr.count(":4:15: 4 bytes, plan mpi")
        == 4
    )


def test_a_failure_on_one_host_ends_the_other(job, launcher, kernels):
    body = """%rank = mpi.comm_rank {groups = [[0], [1], [2, 3]]} : tensor<i32>
        kernel.call @status(%rank) {side_effect} : (tensor<i32>) -> ()
        mpi.barrier"""
    assert "rank 3: kernel.call" in failed(
        job.launch(function(body, [], [], kernels), launcher=launcher)
    )
