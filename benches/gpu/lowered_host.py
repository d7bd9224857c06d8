"""Runs and times the modules that were lowered when the bundle was built. It needs no package."""

import ctypes
import re
import statistics
import time
from typing import Any

import jax
import layout
import numpy as np
from cases import groups, native
from cases.case import Module, World, compare
from jaxlib import xla_client
from rank import runtime


class Target(ctypes.Structure):
    """hlolink_target."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("platform", ctypes.c_char_p),
        ("api_version", ctypes.c_int32),
        ("handler", ctypes.c_void_p),
    )


def prepare() -> None:
    jax.config.update("jax_enable_x64", True)
    runtime.hlolink_targets.restype = ctypes.POINTER(Target)
    count = ctypes.c_size_t()
    for target in runtime.hlolink_targets(ctypes.byref(count))[: count.value]:
        handler = jax.ffi.pycapsule(ctypes.c_void_p(target.handler))
        name, platform = target.name.decode(), target.platform.decode()
        jax.ffi.register_ffi_target(name, handler, platform, int(target.api_version == 4))


def run(group: str, name: str, world: World) -> str:
    """Gives the figures of a case that is timed."""
    if group in groups.TIMED:
        return measure(group, name, world)
    if name in native.LEGACY_ONLY:
        native.save_taichi_module()
    executable, build = load(group, name, world), groups.CHECKED[group][name]
    first = build(world)
    cases = [first, *(build(world.later(run)) for run in range(1, first.runs))]
    # A rank with a wrong value must still make all its calls.
    results = [jax.device_get(executable.execute(on_device(case))) for case in cases]
    for case, result in zip(cases, results, strict=True):
        compare(result, case.expected, case.tolerance)
    return ""


def load(group: str, name: str, world: World) -> Any:
    text = groups.module_file(layout.HERE, group, world.size, name).read_text()
    [device, *_] = jax.devices("cuda")
    options = xla_client.CompileOptions()
    options.device_assignment = xla_client.DeviceAssignment.create(np.array([[device.id]]))
    return device.client.compile_and_load(text, xla_client.DeviceList((device,)), options)


def on_device(case: Module) -> list[jax.Array]:
    return [jax.device_put(array) for array in case.inputs]


def measure(group: str, name: str, world: World) -> str:
    """The contenders take turns, and the median counts. A wrong one gets no figure."""
    contest = groups.TIMED[group][name](world)
    executables = {one: load(group, f"{name}.{one}", world) for one in contest.contenders}
    inputs = {one: on_device(case) for one, case in contest.contenders.items()}
    samples: dict[str, list[float]] = {one: [] for one in executables}
    results = {}
    for _ in range(1 + contest.samples):
        for one, executable in executables.items():
            start = time.perf_counter()
            for _ in range(contest.queued):
                results[one] = executable.execute(inputs[one])
            jax.block_until_ready(results[one])
            samples[one].append((time.perf_counter() - start) / contest.queued / contest.length)
    for one, case in contest.contenders.items():
        compare(results[one], case.expected)
    # The first sample warms up.
    figures = contest.describe(
        {one: statistics.median(times[1:]) for one, times in samples.items()}
    )
    if "xla" in executables and count_kernels(executables["xla"]) < contest.length:
        return f"{figures}; but XLA fused its own chain, so its figure is not one kernel's"
    return figures


def count_kernels(executable: Any) -> int:
    return len(re.findall(r" fusion\(", executable.hlo_modules()[0].to_string()))
