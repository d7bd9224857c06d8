"""Two hosts on one machine: network namespaces, joined by a cable and to nothing else."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import slow_cable

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
# Stands in for ssh. A host name of its own makes MPI take a namespace for another node.
ENTER = """#!/bin/sh
address=$1
shift
exec ip netns exec {prefix}-$address unshare --uts sh -c "hostname node${{address##*.}}; $*"
"""
NEEDS = "making network namespaces needs iproute2, and privileges that this user lacks"


def ip(command: str) -> bool:
    return subprocess.run(["ip", *command.split()], capture_output=True).returncode == 0


@contextmanager
def launcher(folder: Path, ranks_each: int, delay: float = 0) -> Iterator[list[str] | None]:
    """The command that starts a job on them, if they can be made. A packet takes `delay` seconds.

    It is Open MPI's, since Debian's MPICH does not start over TCP there.
    """
    prefix = f"hlolink-{os.getpid()}"
    first, second = (f"{prefix}-{address}" for address in ADDRESSES)
    if not shutil.which("ip") or not shutil.which("mpirun.openmpi") or not ip(f"netns add {first}"):
        yield None
        return
    with ExitStack() as cleanup:
        for name in (first, second):
            cleanup.callback(ip, f"netns delete {name}")
        commands = [f"netns add {second}"]
        if delay:
            devices = [f"slow{end}-{os.getpid()}" for end in range(2)]
            cleanup.enter_context(slow_cable.ends(devices, delay))
            for device, name in zip(devices, [first, second], strict=True):
                commands += [f"link set {device} netns {name} name cable mtu 65000"]
        else:
            commands += [f"link add cable netns {first} type veth peer cable netns {second}"]
        for name, address in zip([first, second], ADDRESSES, strict=True):
            links = [f"address add {address}/24 dev cable", "link set cable up", "link set lo up"]
            commands += [f"-n {name} {command}" for command in links]
        assert all(map(ip, commands))
        enter = folder / "enter"
        enter.write_text(ENTER.format(prefix=prefix))
        enter.chmod(0o755)
        settings = {
            "plm_rsh_agent": str(enter),
            "btl": "self,vader,tcp",
            "oob_tcp_if_include": "cable",
            "btl_tcp_if_include": "cable",
            "mpi_yield_when_idle": "1",
            "hwloc_base_binding_policy": "none",
        }
        flags = [flag for setting in settings.items() for flag in ("-mca", *setting)]
        hosts = ",".join(f"{address}:{ranks_each}" for address in ADDRESSES)
        mpirun = ["mpirun.openmpi", "-n", str(2 * ranks_each), "-host", hosts, *flags]
        yield ["ip", "netns", "exec", first, *mpirun]
