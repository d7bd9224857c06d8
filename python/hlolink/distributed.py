"""Joins the ranks into one JAX job, in which hlolink runs the collectives that XLA places."""

import functools
import os

import jax

from . import _comm, _coordinator, _exit, _jax_internals, _runtime, _sharded

__all__ = ["initialize"]

# The process that has joined. A forked child inherits the exit handler, but it is not a rank.
_process: int | None = None


@functools.cache
def initialize() -> None:
    """Takes the place of `jax.distributed.initialize`, and needs no address.

    Every rank must call it before JAX computes anything or lists its devices. Each rank then has
    one device, and `jax.process_index()` is its rank. A later call of either function does nothing.
    """
    if _jax_internals.has_backends():
        raise RuntimeError(
            "hlolink.distributed.initialize() must come before JAX computes anything or lists its "
            "devices; call it first, or start the script with `python -m hlolink --distributed`"
        )
    # A rank that is alone is plain JAX, and may have several devices.
    if _comm.size() > 1:
        _join()
    _jax_internals.ignore_later_joins()


def _join() -> None:
    global _process
    _comm.init()
    gpu = _gpu()
    if gpu is None or _sharded.is_supported():
        _sharded.take_over_cpu()
    place = (_comm.rank(), _comm.size())
    if not jax.distributed.is_initialized():
        _coordinator.join(gpu)
    elif _jax_internals.joined_as() != place:
        raise RuntimeError(
            f"JAX has joined a job as (process, count) = {_jax_internals.joined_as()}, but MPI "
            f"says {place}; leave out jax.distributed.initialize()"
        )
    _process = os.getpid()


def _leave() -> None:
    """JAX's exit handler waits for every rank, and would not tell one that waits for this one."""
    if os.getpid() != _process:
        return
    _sharded.wait_for_queued_work()
    try:
        _runtime.call("hlolink_finish")
    except _runtime.Error as error:
        _exit.give_up(1, str(error))
    _coordinator.let_connections_close()


def _gpu() -> int | None:
    try:
        return _runtime.cuda_device()
    except _runtime.Error:
        return None
