"""Ends every process that this one has started, whichever session or parent it has by now."""

import contextlib
import ctypes
import os
import signal
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
# A process that is stuck in the GPU's driver may outlast any signal.
MOST_WAIT = 3


def adopt_orphans() -> None:
    """A rank whose launcher dies then becomes this process's child."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, [1, 0, 0, 0]))


def end_all() -> None:
    deadline = time.monotonic() + MOST_WAIT
    while (children := own_children()) and time.monotonic() < deadline:
        for child in children:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, os.WNOHANG)
        time.sleep(0.01)


def own_children() -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        # It may have ended since.
        with contextlib.suppress(OSError):
            _, parent, *_ = stat.read_text(errors="replace").rpartition(")")[2].split()
            if int(parent) == os.getpid():
                children.append(int(stat.parent.name))
    return children
