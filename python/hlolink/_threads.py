"""Orders the computations that different threads dispatch on one communicator.

JAX keeps an effect's token for each thread, so it orders nothing between threads, not even after a
`join`. Here a thread that takes a communicator over first waits for the last one's work on it.
"""

import atexit
import contextlib
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

from . import _batons, _exit, _jax_internals, _native, _runtime, _thread_names
from ._lowering import EFFECT, Communication

_POLL_SECONDS = 1e-4
_SETTLING_SECONDS = 1


class Turn(_native.Gate):
    """Whose turn it is on a communicator.

    That thread's quick calls go through the gate. All else takes the lock.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.thread = threading.main_thread()
        # What must happen before a computation may use it.
        self.set_up: Callable[[], None] | None = None


# By a communicator's name. The world, with its groups, has an empty one.
_turns: dict[str, Turn] = {}
ORDER = _native.Order(_jax_internals.for_native_dispatch(), EFFECT, _batons.first_token, _turns)
_exit_locks: "weakref.WeakKeyDictionary[threading.Thread, threading.RLock]" = (
    weakref.WeakKeyDictionary()
)
_communicators: "weakref.WeakKeyDictionary[Any, list[str]]" = weakref.WeakKeyDictionary()


def install() -> None:
    _jax_internals.wrap_dispatch(Communication, _run_computation)
    atexit.register(_wait_for_other_threads)


def add_communicator(names: list[str]) -> None:
    """Gives all the names of a new communicator one turn."""
    _turns.update(dict.fromkeys(names, Turn()))


def remove_communicator(names: list[str]) -> None:
    """Waits for the work that is queued on a communicator, and forgets it."""
    turn = _turns[names[0]]
    # A callback would wait for the computation that it is part of.
    if not _thread_names.is_in_callback(threading.current_thread()):
        # An error in that work is raised where its result is read, or else at exit.
        with turn.lock, contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
            _wait_for(turn)
    for name in names:
        _turns.pop(name, None)


def before_next_use(name: str, set_up: Callable[[], None]) -> None:
    """Has `set_up` run if a computation still names a communicator that has been removed."""
    turn = Turn()
    turn.set_up = set_up
    _turns[name] = turn


def exit_lock() -> contextlib.AbstractContextManager[Any]:
    """Exit waits a while for a daemon thread that holds this, and then keeps it.

    Python ends such a thread by unwinding it, which Rust's frames and jaxlib's do not survive.
    """
    thread = threading.current_thread()
    if not thread.daemon or _thread_names.is_in_callback(thread):
        return contextlib.nullcontext()
    return _exit_locks.setdefault(thread, threading.RLock())


def run_in_turn(run: Callable[[], Any], names: Sequence[str]) -> Any:
    """Dispatches a computation once it is this thread's turn on these sorted communicators."""
    thread = threading.current_thread()
    # A callback runs on a thread of XLA's, within a computation that may hold the turn.
    if _thread_names.is_in_callback(thread):
        return run()
    with contextlib.ExitStack() as held:
        turns = [_take_turn(name, thread, held) for name in names]
        results = run()
        for turn in turns:
            turn.swap_last(_jax_internals.array_of(_jax_internals.last_token(EFFECT)))
        return results


def _run_computation(run: Callable[[], Any], computation: Any) -> Any:
    return run_in_turn(run, _used_by(computation))


def _used_by(computation: Any) -> list[str]:
    """They are read from the compiled module, since an export's calls are never traced here."""
    if computation not in _communicators:
        _communicators[computation] = _native.communicators(_jax_internals.hlo_text(computation))
    return _communicators[computation]


def _take_turn(name: str, thread: threading.Thread, held: contextlib.ExitStack) -> Turn:
    turn = _turns.get(name) or _turns.setdefault(name, Turn())
    held.enter_context(turn.lock)
    if turn.set_up is not None:
        turn.set_up()
        turn.set_up = None
    if turn.thread is not thread:
        # This wait may be the deadlock.
        _warn_if_threads_may_deadlock(turn, thread)
        _wait_for(turn)
        _runtime.call("hlolink_set_thread", name.encode() or None, *_thread_names.label(thread))
        turn.thread = thread
        # Two threads that start together have each overlooked the other so far.
        _warn_if_threads_may_deadlock(turn, thread)
    turn.open_to(thread)
    return turn


def _warn_if_threads_may_deadlock(own: Turn, thread: threading.Thread) -> None:
    """XLA has one queue for all threads, in which a computation that waits holds up the others."""
    if not jax.config.read("jax_cpu_enable_async_dispatch") or jax.default_backend() != "cpu":
        return
    for turn in list(_turns.values()):
        is_others = turn is not own and turn.thread is not thread
        if is_others and turn.thread.is_alive() and _may_be_at_work(turn):
            warnings.warn(
                "several threads use hlolink at once, which can deadlock, since JAX runs all "
                "threads' computations from one queue; at the start of the program, call "
                'jax.config.update("jax_cpu_enable_async_dispatch", False)',
                RuntimeWarning,
                stacklevel=1,
            )
            return


def _may_be_at_work(turn: Turn) -> bool:
    """The main thread often only waits for its workers."""
    if turn.thread is not threading.main_thread() or turn.is_entered():
        return True
    last = turn.last()
    return last is not None and not last.is_ready()


def _wait_for(turn: Turn) -> None:
    turn.open_to(None)
    # Its own thread gets here from within a call only if that frees a communicator.
    while turn.is_entered() and turn.thread is not threading.current_thread():
        time.sleep(_POLL_SECONDS)
    if (last := turn.swap_last(None)) is not None:
        last.block_until_ready()


def _wait_for_other_threads() -> None:
    """At exit JAX waits only for the main thread's work."""
    for lock in list(_exit_locks.values()):
        lock.acquire(timeout=_exit.PATIENCE)
    for turn in list(_turns.values()):
        if turn.thread.daemon and _stays_busy(turn):
            _exit.give_up(1, f"the daemon thread '{turn.thread.name}' is still in a call")
        if turn.thread is not threading.main_thread():
            _wait_for(turn)
    _let_settle([*_exit_locks, *(turn.thread for turn in list(_turns.values()))])


def _let_settle(threads: list[threading.Thread]) -> None:
    """A daemon thread whose call has just ended still frees its arrays, in jaxlib's frames."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    for thread in threads:
        # A thread that Python did not start cannot be joined.
        if thread.daemon and not isinstance(thread, threading._DummyThread):
            thread.join(deadline - time.monotonic())


def _stays_busy(turn: Turn) -> bool:
    """Python abandons a daemon thread at exit, but its call would keep the process from ending."""
    deadline = time.monotonic() + _exit.PATIENCE

    def lasts(is_busy: Callable[[], bool]) -> bool:
        while is_busy() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return is_busy()

    # The lock is kept and the gate shut, so that the thread makes no further call.
    if not turn.lock.acquire(timeout=_exit.PATIENCE):
        return True
    turn.open_to(None)
    if lasts(turn.is_entered):
        return True
    last = turn.last()
    return last is not None and lasts(lambda: not last.is_ready())
