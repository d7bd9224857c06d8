"""Starts JAX's coordination service on rank 0, and connects every rank to it."""

import contextlib
import ctypes
import os
import re
import subprocess
from pathlib import Path

import jax

from . import _comm, _runtime

# Seconds in which a launcher ends the other ranks once rank 0 has died.
GRACE = 10
# The state of an open connection in the kernel's tables.
ESTABLISHED = "01"

_keeper: subprocess.Popen[bytes] | None = None


def join(gpu: int | None) -> None:
    global _keeper
    address = os.environ.get("JAX_COORDINATOR_ADDRESS")
    listen_on = None
    if not address:
        listen_on = _meeting_point()
        # Rank 0 may listen on every interface.
        address = re.sub(r"^0\.0\.0\.0:", "127.0.0.1:", listen_on)
    if "JAX_ENABLE_PREEMPTION_SERVICE" not in os.environ:
        # It would catch the SIGTERM with which a launcher ends a job.
        jax.config.update("jax_enable_preemption_service", False)
    has_chosen_gpu = "JAX_LOCAL_DEVICE_IDS" in os.environ
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=listen_on,
        num_processes=_comm.size(),
        process_id=_comm.rank(),
        local_device_ids=None if has_chosen_gpu else gpu,
        cluster_detection_method="deactivate",
    )
    if _comm.rank() == 0:
        _keeper = _keep_connections_open(int(address.rpartition(":")[2]))


def let_connections_close() -> None:
    """Call it once every rank has finished."""
    if _keeper is not None:
        with _keeper:
            _keeper.kill()


def _meeting_point() -> str:
    address = ctypes.create_string_buffer(64)
    _runtime.call("hlolink_meeting_point", address, ctypes.c_size_t(len(address)))
    return address.value.decode()


def _keep_connections_open(port: int) -> subprocess.Popen[bytes]:
    """JAX aborts with a stack dump on each rank whose connection closes, and cannot be told not to.

    Those dumps would bury the cause of rank 0's death. So a shell holds the connections, until a
    little after this process has closed its end of a pipe by dying.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read _; exec sleep {GRACE}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=_connections(port),
        start_new_session=True,
    )


def _connections(port: int) -> list[int]:
    """The descriptors of the connections that this process has accepted at a port."""
    links = set()
    for table in Path("/proc/self/net").glob("tcp*"):
        for row in table.read_text().splitlines()[1:]:
            _, own_address, _, state, *_, inode = row.split()[:10]
            if state == ESTABLISHED and int(own_address.rpartition(":")[2], 16) == port:
                links.add(f"socket:[{inode}]")
    found = []
    for entry in Path("/proc/self/fd").iterdir():
        # Another thread may have closed it since.
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(entry) in links:
                found.append(int(entry.name))
    return found
