"""Starts the runtime and JAX on one rank's GPU."""

import ctypes
import platform
from pathlib import Path

import jax
import layout

runtime = ctypes.CDLL(str(layout.HERE / layout.RUNTIME))
runtime.hlolink_last_error.restype = ctypes.c_char_p


def call(name: str, *arguments: object) -> None:
    if getattr(runtime, name)(*arguments) != 0:
        raise RuntimeError(runtime.hlolink_last_error().decode(errors="replace"))


def ask(name: str) -> int:
    number = ctypes.c_int32()
    call(name, ctypes.byref(number))
    return number.value


def start(rank: int, size: int) -> list[str]:
    """Gives lines that describe the machine."""
    call("hlolink_init")
    place = ask("hlolink_rank"), ask("hlolink_size")
    if place != (rank, size):
        raise RuntimeError(f"this is rank {rank} of {size}, but MPI says {place[0]} of {place[1]}")
    jax.config.update("jax_cuda_visible_devices", str(ask("hlolink_cuda_device")))
    [device, *_] = jax.devices("cuda")
    lines = [
        f"device: {device.device_kind}",
        f"Python {platform.python_version()}, JAX {jax.__version__}",
    ]
    if size > 1:
        findings = ctypes.create_string_buffer(4096)
        call("hlolink_describe", findings, ctypes.c_size_t(len(findings)))
        lines += findings.value.decode().splitlines()
    return lines + [f"loaded: {file}" for file in loaded_libraries()]


def loaded_libraries() -> list[str]:
    """The files of hlolink, MPI, NCCL and the driver that this process has opened."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    files = {line[line.index("/") :] for line in lines if "/" in line}
    names = ("libhlolink_runtime", "libmpi", "libnccl", "libcuda.")
    return sorted(file for file in files if Path(file).name.startswith(names))
