"""Two hosts of two ranks each: network namespaces that this test makes, joined by a cable.

It uses Open MPI, since Debian's MPICH does not start over TCP there. test_property.py has MPICH treat
one machine as two nodes.
"""

import os
import shutil
import subprocess

import numpy as np
import pytest
from jobs import execute, failed, function, mpirun, succeeded
from programs import Generator

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
# Stands in for ssh. A host name of its own makes MPI take a namespace for another node.
ENTER = """#!/bin/sh
address=$1
shift
exec ip netns exec {prefix}-$address unshare --uts sh -c "hostname node${{address##*.}}; $*"
"""


@pytest.fixture
def launcher(job):
    prefix = f"hlolink-{os.getpid()}"
    first, second = (f"{prefix}-{address}" for address in ADDRESSES)
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", first], capture_output=True).returncode != 0
    ):
        pytest.skip("making network namespaces needs iproute2, and privileges that this user lacks")
    try:
        commands = [
            f"netns add {second}",
            f"link add cable netns {first} type veth peer cable netns {second}",
        ]
        for name, address in zip([first, second], ADDRESSES, strict=True):
            settings = [
                f"address add {address}/24 dev cable",
                "link set cable up",
                "link set lo up",
            ]
            commands += [f"-n {name} {setting}" for setting in settings]
        for command in commands:
            succeeded(execute(["ip", *command.split()]))
        enter = job.write(ENTER.format(prefix=prefix), "enter")
        enter.chmod(0o755)
        hosts = ",".join(f"{address}:2" for address in ADDRESSES)
        settings = {
            "plm_rsh_agent": enter,
            "btl": "self,vader,tcp",
            "oob_tcp_if_include": "cable",
            "btl_tcp_if_include": "cable",
            "mpi_yield_when_idle": 1,
        }
        flags = [flag for setting in settings.items() for flag in ("-mca", *setting)]
        yield ["ip", "netns", "exec", first, *mpirun("openmpi", 4), "-host", hosts, *flags]
    finally:
        for name in (first, second):
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_random_programs(job, launcher):
    body, functions, inputs, expected = Generator(7, 4).program(24)
    job.check(body, inputs, expected, functions, launcher=launcher)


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
