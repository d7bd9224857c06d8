"""Joins the ranks into one JAX job, in which hlolink runs the collectives that XLA places."""

import ctypes
import functools
import os
import re

import jax

from . import _comm, _jax_internals, _runtime, _sharded

__all__ = ["initialize"]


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
    _comm.init()
    place = (_comm.rank(), _comm.size())
    gpu = _gpu()
    # A rank that is alone may have several devices, and XLA's own collectives serve those.
    if _comm.size() > 1 and (gpu is None or _sharded.is_supported()):
        _sharded.take_over_cpu()
    if not jax.distributed.is_initialized():
        _join(gpu)
    elif _jax_internals.joined_as() != place:
        raise RuntimeError(
            f"JAX has joined a job as (process, count) = {_jax_internals.joined_as()}, but MPI "
            f"says {place}; leave out jax.distributed.initialize()"
        )
    _jax_internals.ignore_later_joins()


def _gpu() -> int | None:
    try:
        return _runtime.cuda_device()
    except _runtime.Error:
        return None


def _join(gpu: int | None) -> None:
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


def _meeting_point() -> str:
    address = ctypes.create_string_buffer(64)
    _runtime.call("hlolink_meeting_point", address, ctypes.c_size_t(len(address)))
    return address.value.decode()
