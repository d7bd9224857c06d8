"""Names a thread so that the ranks can tell when two threads have changed places."""

import concurrent.futures
import re
import sys
import threading
import traceback
from pathlib import Path
from types import FrameType

import jax

JAX_FILES = f"{Path(jax.__file__).parent}/"
POOL_FILES = f"{Path(concurrent.futures.__file__).parent}/"

# The pools in which a worker has made a call while another was running a task.
_concurrent_pools: set[str] = set()


def is_in_callback(thread: threading.Thread) -> bool:
    """Whether the calling thread is one of XLA's, which has entered Python to run a callback."""
    return thread.name.startswith("Dummy-") and _files(sys._getframe())[-1].startswith(JAX_FILES)


def label(thread: threading.Thread) -> tuple[bytes | None, int]:
    """The calling thread's name and number, as `hlolink_set_thread` takes them."""
    if thread is threading.main_thread():
        return None, 0
    name, number = thread.name, 0
    # Python's own numbers also count threads that only this rank has.
    if default := re.fullmatch(r"(?:Thread|Dummy)-(\d+)(.*)", name):
        name, number = f"Thread{default[2]}", int(default[1])
    elif (worker := re.fullmatch(r"(.*)_(\d+)", name)) and _is_in_pool():
        name = worker[1]
        # A pool that runs one task at a time may give it to any worker.
        if name in _concurrent_pools or _has_other_task(name):
            _concurrent_pools.add(name)
            number = int(worker[2]) + 1
    return name.encode(errors="replace"), number


def _is_in_pool() -> bool:
    return any(file.startswith(POOL_FILES) for file in _files(sys._getframe()))


def _has_other_task(pool: str) -> bool:
    frames = sys._current_frames()
    others = [
        frames[thread.ident]
        for thread in threading.enumerate()
        if thread.name.startswith(f"{pool}_")
        and thread.ident in frames
        and thread is not threading.current_thread()
    ]
    idle = (POOL_FILES, threading.__file__)
    return any(not file.startswith(idle) for frame in others for file in _files(frame))


def _files(innermost: FrameType) -> list[str]:
    return [frame.f_code.co_filename for frame, _ in traceback.walk_stack(innermost)]
