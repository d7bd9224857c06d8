"""Runs one lowered module on jaxlib for `hlolink run`. jaxlib.rs is the other end."""

import ctypes
import json
import math
import os
import signal
import socket
import sys
from io import BufferedRWPair
from typing import Any, NamedTuple


class Target(ctypes.Structure):
    """hlolink_target."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("platform", ctypes.c_char_p),
        ("api_version", ctypes.c_int32),
        ("handler", ctypes.c_void_p),
    )


class Platform(NamedTuple):
    """A platform's name, and some of its row in platform.rs."""

    name: str
    device_function: str | None
    jax_package: str | None


def check(runtime: ctypes.CDLL, status: int) -> None:
    if status != 0:
        runtime.hlolink_last_error.restype = ctypes.c_char_p
        raise RuntimeError(runtime.hlolink_last_error().decode())


def register(runtime: ctypes.CDLL) -> None:
    """Registers the runtime's targets with JAX."""
    import jax

    runtime.hlolink_targets.restype = ctypes.POINTER(Target)
    count = ctypes.c_size_t()
    for target in runtime.hlolink_targets(ctypes.byref(count))[: count.value]:
        jax.ffi.register_ffi_target(
            target.name.decode(),
            jax.ffi.pycapsule(ctypes.c_void_p(target.handler)),
            platform=target.platform.decode(),
            api_version=int(target.api_version == 4),
        )


def compile_module(text: str, platform: str = "cpu") -> Any:
    """Compiles StableHLO text for a platform's first device."""
    import jax
    from jaxlib import xla_client

    if "@lapack_" in text:
        # JAX does this when it lowers such a call, which otherwise jumps to a null address.
        from jaxlib import lapack

        lapack._lapack.initialize()
    device = jax.devices(platform)[0]
    options = xla_client.CompileOptions()
    options.executable_build_options.use_shardy_partitioner = True
    return device.client.compile_and_load(text, xla_client.DeviceList((device,)), options)


def send(channel: BufferedRWPair, **reply: object) -> None:
    channel.write(json.dumps(reply).encode() + b"\n")
    channel.flush()


def serve(runtime: ctypes.CDLL, channel: BufferedRWPair, folder: str, platform: Platform) -> None:
    rank, size, device = ctypes.c_int32(), ctypes.c_int32(), ctypes.c_int32()
    check(runtime, runtime.hlolink_add_kernel_path(os.fsencode(folder)))
    check(runtime, runtime.hlolink_init())
    check(runtime, runtime.hlolink_rank(ctypes.byref(rank)))
    check(runtime, runtime.hlolink_size(ctypes.byref(size)))
    if platform.device_function:
        check(runtime, runtime[platform.device_function](ctypes.byref(device)))
        # Ranks may share a GPU.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    send(channel, place=[rank.value, size.value])
    request = json.loads(channel.readline())

    # Only now, so that bad input is reported at once, and a broken install can still end the job.
    import jax
    import numpy as np

    jax.config.update("jax_platforms", platform.name)
    if platform.device_function:
        jax.config.update(f"jax_{platform.name}_visible_devices", str(device.value))
    jax.config.update("jax_enable_x64", True)
    register(runtime)
    try:
        jax.devices(platform.name)
    except (AssertionError, RuntimeError) as error:
        mend = f"; `pip install {platform.jax_package}`" if platform.jax_package else ""
        raise RuntimeError(f"JAX cannot use {platform.name}{mend}\n{error}".strip()) from error
    inputs = []
    for name, dims in request["arguments"]:
        data = channel.read(math.prod(dims) * np.dtype(name).itemsize)
        inputs.append(jax.device_put(np.frombuffer(data, name).reshape(dims)))

    executable = compile_module(request["module"], platform.name)
    send(channel, compiled=None)
    # With no result to wait for, only the token says that the program has run.
    run = executable.execute_sharded(inputs, with_tokens=True)
    run.consume_token().block_until_ready()
    results = [np.asarray(one).tobytes() for [one] in run.disassemble_into_single_device_arrays()]
    check(runtime, runtime.hlolink_finish())
    send(channel, results=[len(result) for result in results])
    channel.writelines(results)
    channel.flush()
    if not channel.readline():
        runtime.hlolink_abort(1)
    check(runtime, runtime.hlolink_finalize())
    send(channel, finalized=None)


def main(descriptor: str, library: str, folder: str, platform: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    runtime = ctypes.CDLL(library)
    os.set_inheritable(int(descriptor), False)
    channel = socket.socket(fileno=int(descriptor)).makefile("rwb")
    try:
        serve(runtime, channel, folder, Platform(**json.loads(platform)))
    except Exception as error:
        try:
            send(channel, error=str(error) or repr(error))
            # The parent prints the message first, and then hangs up.
            while channel.read(1 << 16):
                pass
        finally:
            runtime.hlolink_abort(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
