"""Tells the runtime how this process ends, so that no other rank waits for it in vain."""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib.util
import os
import sys
import threading
import traceback
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any, NoReturn

from . import _runtime

# Seconds that an exit waits for other threads.
PATIENCE = 5

# A forked child inherits the hooks, but it is not a rank.
_process = os.getpid()
_has_system_exit = False


def install() -> None:
    previous_hook, previous_thread_hook = sys.excepthook, threading.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous_hook(kind, error, trace)
        _fail_job()

    def thread_hook(uncaught: threading.ExceptHookArgs) -> None:
        previous_thread_hook(uncaught)
        # That only ends its thread.
        if not issubclass(uncaught.exc_type, SystemExit):
            _fail_job()

    sys.excepthook, threading.excepthook = hook, thread_hook
    atexit.register(_at_exit)
    if _runtime.ask("hlolink_is_launched"):
        _watch_system_exit()
        if mpi := sys.modules.get("mpi4py.MPI"):
            _watch_finalize(mpi)
        else:
            sys.meta_path.insert(0, _AfterMpi4py())


def give_up(status: int, cause: str) -> None:
    """Ends the job of a rank that is exiting but cannot finish."""
    print(f"hlolink: error: this rank cannot exit, because {cause}", file=sys.stderr)
    _flush()
    _runtime.library.hlolink_fail_job(status)


class _AfterMpi4py:
    """Calls `_watch_finalize` after a later import of mpi4py."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "mpi4py.MPI":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                execute(module)
                _watch_finalize(module)

            spec.loader.exec_module = execute_and_watch  # type: ignore[method-assign]
        return spec


def _watch_finalize(mpi: Any) -> None:
    """In a `finally`, `MPI.Finalize` would wait for the other ranks before the error is printed."""
    plain_finalize = mpi.Finalize

    @functools.wraps(plain_finalize)
    def finalize() -> None:
        error = sys.exception()
        status = _status(error.code) if isinstance(error, SystemExit) else int(error is not None)
        if status == 0:
            plain_finalize()
            return
        print("hlolink: MPI.Finalize was called during this exception:", file=sys.stderr)
        traceback.print_exception(error)
        _note_exit(status)
        plain_finalize()
        _runtime.library.hlolink_note_running()

    mpi.Finalize = finalize
    # The program may end MPI before it has called hlolink.
    _runtime.library.hlolink_note_running()


def _watch_system_exit() -> None:
    """mpi4py ends MPI before the process's status is known, and that waits for every other rank.

    Python has no hook for an uncaught `SystemExit`, and wrapping `sys.exit` would miss a `raise`.
    But the interpreter reads the exception's `code` once no frame is left, and only then.
    """
    [members] = gc.get_referents(SystemExit.__dict__)
    plain = members["code"]

    def read(error: SystemExit) -> Any:
        global _has_system_exit
        code = plain.__get__(error)
        if sys._getframe().f_back is None and threading.current_thread() is threading.main_thread():
            _has_system_exit = True
            _note_exit(_status(code))
            _limit_wait_for_threads(_status(code))
        return code

    members["code"] = property(read, plain.__set__, plain.__delete__, plain.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):
        _make_exit_raise_an_object()


def _make_exit_raise_an_object() -> None:
    """Python 3.11's `sys.exit` makes no exception object unless a handler needs one."""
    plain_exit = sys.exit

    @functools.wraps(plain_exit)
    def exit(code: Any = None, /) -> NoReturn:
        try:
            plain_exit(code)
        except SystemExit:
            raise

    # `sys` is one of these, and so is any module that has run `from sys import exit`.
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get("exit") is plain_exit:
            vars(module)["exit"] = exit


def _limit_wait_for_threads(status: int) -> None:
    """Python waits for its other threads before it exits, and the other ranks wait for this one."""

    def running() -> list[threading.Thread]:
        others = (one for one in threading.enumerate() if one is not threading.main_thread())
        return [thread for thread in others if not thread.daemon]

    def check() -> None:
        if threads := running():
            give_up(status, f"thread '{threads[0].name}' is still running")

    if status != 0 and os.getpid() == _process and running():
        timer = threading.Timer(PATIENCE, check)
        timer.daemon = True
        timer.start()


def _status(code: object) -> int:
    if code is None:
        return 0
    return code % 256 if isinstance(code, int) else 1


def _at_exit() -> None:
    # Another library's hook may have taken the place of ours.
    trace = getattr(sys, "last_traceback", None)
    # pytest and others also leave a traceback there, but one that stops short of the program's top.
    has_raised = trace is not None and trace.tb_frame.f_back is None
    _note_exit(int(has_raised and not _has_system_exit and not _is_interactive()))


def _note_exit(status: int) -> None:
    if os.getpid() == _process:
        _flush()
        _runtime.library.hlolink_note_exit(status)


def _fail_job() -> None:
    if os.getpid() == _process and not _is_interactive():
        _flush()
        _runtime.library.hlolink_fail_job(1)


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
