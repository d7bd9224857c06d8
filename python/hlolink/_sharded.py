"""Has XLA's CPU back end call hlolink for its collectives."""

import importlib.util
import threading
import warnings
from typing import Any

import jax
import jax.extend.backend

from . import _comm, _jax_internals, _native

# The rank of each CPU device, by the device's id, once JAX has made its client.
_ranks_of_devices: dict[int, int] = {}
# The first thread to run a sharded computation.
_thread: threading.Thread | None = None


def is_supported() -> bool:
    """Whether JAX lets a program change the modules that XLA compiles."""
    return importlib.util.find_spec("jax.extend.xla") is not None


def take_over_cpu() -> None:
    if not is_supported():
        raise RuntimeError(
            "hlolink runs the collectives of sharded programs on jax and jaxlib 0.10.2 or later, "
            f"and this is {jax.__version__}; run `pip install -U jax`"
        )
    _jax_internals.rewrite_cpu_modules("hlolink", _rewrite)
    _jax_internals.before_global_computations(_check_thread)
    jax.extend.backend.register_backend_factory("cpu", _make_client, fail_quietly=False)
    _jax_internals.add_to_cache_keys(f"hlolink {_native.VERSION} on {_comm.size()} ranks")
    # It cuts an operand into a copy for each rank, which the runtime has no need of.
    _jax_internals.disable_cpu_pass("all_to_all_decomposer")


def _make_client() -> Any:
    client = _jax_internals.cpu_client_without_gloo()
    if client.device_count() != _comm.size():
        raise RuntimeError(
            f"hlolink needs one CPU device on each rank, but {_comm.size()} ranks have "
            f"{client.device_count()}; start more ranks, and leave jax_num_cpu_devices and "
            "--xla_force_host_platform_device_count unset"
        )
    _ranks_of_devices.update({device.id: device.process_index for device in client.devices()})
    return client


def _rewrite(module: bytes) -> bytes | None:
    return _native.rewrite_collectives(module, _comm.size(), _ranks_of_devices)


def _check_thread() -> None:
    """Later runs of a computation never reach Python, so a race itself cannot be seen."""
    global _thread
    _thread = _thread or threading.current_thread()
    if _thread is not threading.current_thread():
        warnings.warn(
            "hlolink: a second thread runs sharded computations. Nothing orders them with the "
            "first thread's, and if they overlap the ranks combine the wrong data",
            RuntimeWarning,
            stacklevel=1,
        )


def wait_for_queued_work() -> None:
    """A sharded computation has no token, but a thread's computations run one after another."""

    def last_computation() -> int:
        return 0

    if not _ranks_of_devices:
        return
    [device] = jax.local_devices(backend="cpu")
    on_device = _jax_internals.SingleDeviceSharding(device)
    with jax.set_mesh(None), jax.disable_jit(False):
        jax.jit(last_computation, out_shardings=on_device)().block_until_ready()
