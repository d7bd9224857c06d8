"""Ends the whole job when one rank dies of an exception. Its exit would wait for the others."""

import contextlib
import os
import sys
import threading
from types import TracebackType

from . import _runtime

# For the other ranks to start MPI, without which some launchers do not end them.
PATIENCE_SECONDS = 10


def install() -> None:
    previous, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous(kind, error, trace)
        if os.getpid() == process and not hasattr(sys, "ps1") and not sys.flags.inspect:
            end_job()

    sys.excepthook = hook


def end_job() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    timer = threading.Timer(PATIENCE_SECONDS, os._exit, [1])
    timer.start()
    with contextlib.suppress(_runtime.Error):
        if _runtime.ask("hlolink_size") > 1:
            _runtime.library.hlolink_abort(1)
    timer.cancel()
