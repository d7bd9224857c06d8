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
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any, NoReturn

from . import _runtime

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
        sys.meta_path.insert(0, _AfterMpi4py())
    # The program may end a running MPI itself, before it has called hlolink.
    _note_exit(0)


class _AfterMpi4py:
    """Does the same for an MPI that a later import of mpi4py starts."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "mpi4py.MPI":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_note(module: ModuleType) -> None:
                execute(module)
                _note_exit(0)

            spec.loader.exec_module = execute_and_note  # type: ignore[method-assign]
        return spec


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

    sys.exit = exit


def _status(code: object) -> int:
    if code is None:
        return 0
    return code % 256 if isinstance(code, int) else 1


def _at_exit() -> None:
    # Another library's hook may have taken the place of ours.
    has_raised = hasattr(sys, "last_value") and not _has_system_exit and not _is_interactive()
    _note_exit(int(has_raised))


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
