"""Checks every GPU target against NumPy, and times three calls beside XLA's own work.

    python check.py                     on one GPU
    mpirun -n 2 python check.py         on 2, 4 or 8 ranks, if the machine has an MPI
    python check.py --platform cpu      the same programs on the CPU

It needs JAX with CUDA, and for one check Taichi. bundle.py lowers the programs defined here.
"""

import argparse
import contextlib
import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
HERE = Path(__file__).resolve().parent
RANKS = (1, 2, 4, 8)
TAICHI = """import taichi as ti
ti.init(arch=ti.{platform}, enable_fallback=False, offline_cache=False)
@ti.kernel
def taichi_kernel_{device}(x: ti.types.ndarray(ti.f32, 1), y: ti.types.ndarray(ti.f32, 1)):
    for i in x:
        y[i] += 2 * x[i]
module = ti.aot.Module(ti.{platform})
module.add_kernel(taichi_kernel_{device})
module.save("aot")
"""


def tensor(array: Array) -> str:
    element = array.dtype.name.replace("float", "f").replace("int", "i")
    return f"tensor<{''.join(f'{dim}x' for dim in array.shape)}{element}>"


@dataclass
class Case:
    """An op, with {} for its operands and no type; and one rank's operands and results."""

    op: str
    inputs: list[Array]
    expected: list[Array] = field(default_factory=list)
    # How many of the op follow one another. XLA records a command buffer from five on.
    chain: int = 1


def collectives(rank: int, size: int) -> dict[str, Case]:
    # Several chunks of staging. Small integers make any order of sums exact.
    xs = [np.arange(8 * 160_008, dtype="f4").reshape(8, -1) % 251 + r for r in range(size)]
    x, total, root = xs[rank], np.sum(xs, 0), size - 1
    x_with_nan = np.where(x == 3 * rank, np.float32("nan"), x)
    nans = [np.where(xs[r] == 3 * r, np.float32("nan"), xs[r]) for r in range(size)]
    after, before = (np.array((rank + step) % size, "i4") for step in (1, -1))
    columns = [np.split(theirs, size, 1)[rank] for theirs in xs]
    few, rooted, is_root = x[0, :9], f"{{root = {root}}}", rank == root
    counts = [7 - r % 3 for r in range(size)]
    blocks = np.vstack([theirs[:count] for theirs, count in zip(xs, counts, strict=True)])
    return {
        "allreduce": Case("mpi.allreduce sum {}", [x], [total]),
        "allreduce_max": Case("mpi.allreduce max {}", [x_with_nan], [np.max(nans, 0)]),
        "allreduce_two": Case("mpi.allreduce sum {}", [few, x], [total[0, :9], total]),
        "reduce": Case(f"mpi.reduce sum {{}} {rooted}", [x], [total * is_root]),
        "scan": Case("mpi.scan sum {}", [x], [np.sum(xs[: rank + 1], 0)]),
        "bcast": Case(f"mpi.bcast {{}} {rooted}", [x], [xs[root]]),
        "allgather": Case("mpi.allgather {} {axis = 1}", [x], [np.hstack(xs)]),
        "gather": Case(f"mpi.gather {{}} {rooted}", [x], [np.vstack(xs) * is_root]),
        "scatter": Case(f"mpi.scatter {{}} {rooted}", [x], [np.split(xs[root], size)[rank]]),
        "reduce_scatter": Case("mpi.reduce_scatter sum {}", [x], [np.split(total, size)[rank]]),
        "alltoall": Case("mpi.alltoall {} {split_axis = 1}", [x], [np.vstack(columns)]),
        "sendrecv": Case("mpi.sendrecv %x0 to %x1 from %x2", [x, after, before], [xs[before]]),
        "send_recv": Case(
            # The barrier keeps the two from becoming one exchange.
            "mpi.send %x0 to %x1 : tensor<9xf32>\nmpi.barrier\n{y} mpi.recv from %x2",
            [few, after, before],
            [xs[before][0, :9]],
        ),
        "exchange": Case(
            "mpi.exchange %x0 to %x1 from %x2", [x, after[None], before[None]], [xs[before]]
        ),
        "isend_irecv": Case(
            f"%sent = mpi.isend %x0 to %x1 : {tensor(x)}\n%received = mpi.irecv from %x2\n"
            "mpi.wait %sent\n{y} mpi.wait %received",
            [x, after, before],
            [xs[before]],
        ),
        "iallreduce": Case(
            f"%sum = mpi.iallreduce sum %x0 : {tensor(x)}\n{{y}} mpi.wait %sum", [x], [total]
        ),
        "allgather_counts": Case(f"mpi.allgather {{}} {{counts = {counts}}}", [x[:7]], [blocks]),
        "bcast_any_root": Case("mpi.bcast %x0 root %x1", [x, np.array(root, "i4")], [xs[root]]),
        "comm_rank": Case("mpi.comm_rank", [], [np.array(rank, "i4")]),
        "comm_size": Case("mpi.comm_size", [], [np.array(size, "i4")]),
    }


def kernels() -> dict[str, Case]:
    values = np.arange(1_000_003, dtype="i4") * 7 % 20_000
    x, bins = values.astype("f4"), np.bincount(values).astype("i4")
    a, b = (values[: 70 * 131].reshape(shape) % 9 * 1.0 for shape in [(131, 70), (70, 131)])
    counted = f"constants = [{len(values)} : i32, {len(bins)} : i32]"
    launch = f"grid = [1, 1, 1], block = [256, 1, 1], shared_bytes = {bins.nbytes}"
    relayed = start = np.arange(1000) + 1
    for number in range(1, 7):
        relayed = np.roll(relayed, -1) + relayed[0] * number
    sums = [np.array(1000.0 + values.sum()), np.array(0.0)]
    return {
        "func_elementwise": Case("kernel.call @axpy({}) {constants = [2.0 : f32]}", [x], [2 * x]),
        "func_matmul": Case("kernel.call @matmul({})", [a, b], [a @ b]),
        "func_atomics": Case("kernel.call @histogram({})", [values], [bins]),
        "func_reduction": Case("kernel.call @statistics({})", [values * 1.0], sums),
        "func_stages": Case("kernel.call @relay({})", [start], [relayed - relayed.sum()]),
        "func_math": Case("kernel.call @sine({})", [x[:999]], [np.sin(x[:999])]),
        "func_recorded": Case("kernel.call @twice({})", [x], [256 * x], chain=8),
        "func_empty": Case("kernel.call @sine({})", [x[:0]], [x[:0]]),
        "source": Case(f"kernel.call @counts({{}}) {{{counted}, {launch}}}", [values], [bins]),
        "extern": Case("kernel.call @duplicate({})", [x], [x]),
        "taichi": Case("kernel.call @taichi({})", [x], [2 * x]),
    }


def timed(platform: str) -> dict[str, Case]:
    """Each is a chain of ops, and named for its row and its contender."""
    short = np.zeros(256, "f4")
    long = np.zeros(1 << (26 if platform == "cuda" else 22), "f4")
    ours, own = "kernel.call @twice({}) {uninitialized}", "stablehlo.add {}, {}"
    copy = "kernel.call @duplicate({}) {uninitialized}"
    return {
        "launch_hlolink": Case(ours, [short], chain=200),
        "launch_xla": Case(own, [short], chain=200),
        "bandwidth_hlolink": Case(ours, [long], chain=10),
        "bandwidth_xla": Case(own, [long], chain=10),
        "bandwidth_copy": Case(copy, [long], chain=10),
        "allreduce_hlolink": Case("mpi.allreduce sum {}", [long], chain=10),
    }


class Target(ctypes.Structure):
    """hlolink_target."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("platform", ctypes.c_char_p),
        ("api_version", ctypes.c_int32),
        ("handler", ctypes.c_void_p),
    )


class Machine:
    """The runtime and JAX, on one rank's device."""

    def __init__(self, platform: str) -> None:
        self.platform, self.runtime = platform, ctypes.CDLL(str(HERE / "libhlolink_runtime.so"))
        self.runtime.hlolink_last_error.restype = ctypes.c_char_p
        self.runtime.hlolink_targets.restype = ctypes.POINTER(Target)
        self.rank, self.size = self.ask("hlolink_rank"), self.ask("hlolink_size")
        if self.size not in RANKS:
            raise RuntimeError(f"the modules are for {RANKS} ranks")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        if platform == "cuda":
            jax.config.update("jax_cuda_visible_devices", str(self.ask("hlolink_cuda_device")))
        jax.config.update("jax_platforms", platform)
        jax.config.update("jax_enable_x64", True)
        self.jax, self.device, count = jax, jax.devices(platform)[0], ctypes.c_size_t()
        self.uncalled = set()
        for target in self.runtime.hlolink_targets(ctypes.byref(count))[: count.value]:
            name, where = target.name.decode(), target.platform.decode()
            handler = jax.ffi.pycapsule(ctypes.c_void_p(target.handler))
            jax.ffi.register_ffi_target(name, handler, where, int(target.api_version == 4))
            if where == "CUDA" and platform == "cuda":
                self.uncalled.add(name)
        self.duplicate = self.copying_function()
        self.call("hlolink_register_kernel", b"duplicate", self.duplicate)

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.runtime, name)(*arguments):
            raise RuntimeError(self.runtime.hlolink_last_error().decode())

    def ask(self, name: str) -> int:
        number = ctypes.c_int32()
        self.call(name, ctypes.byref(number))
        return number.value

    def copying_function(self) -> Any:
        """An hlolink_kernel that copies its first input to its result."""
        words = ctypes.POINTER(ctypes.c_size_t)
        driver = ctypes.CDLL("libcuda.so.1") if self.platform == "cuda" else None

        def copy(call: Any) -> int:
            source, result = (ctypes.cast(call[field], words) for field in (1, 3))
            count = 4 * ctypes.cast(source[1], words)[0]
            if driver is None:
                ctypes.memmove(result[0], source[0], count)
                return 0
            arguments = map(ctypes.c_size_t, [result[0], source[0], count, call[7]])
            return int(driver.cuMemcpyDtoDAsync_v2(*arguments))

        return ctypes.CFUNCTYPE(ctypes.c_int, words)(copy)

    def compile(self, module: Path, case: Case) -> tuple[Any, list[Any]]:
        from jaxlib import xla_client

        text, devices = module.read_text(), xla_client.DeviceList((self.device,))
        executable = self.device.client.compile_and_load(text, devices, xla_client.CompileOptions())
        self.uncalled -= set(re.findall(r"custom_call @(\w+)", text))
        return executable, [self.jax.device_put(array, self.device) for array in case.inputs]

    def say(self, line: str) -> None:
        if self.rank == 0:
            print(line, flush=True)


def build_taichi(platform: str) -> bool:
    """Saves the module in the working folder, where its call looks for it."""
    script = TAICHI.format(platform=platform, device="gpu" if platform == "cuda" else "cpu")
    Path("build.py").write_text(script)
    quiet = os.environ | {"TI_SKIP_VERSION_CHECK": "ON"}
    done = subprocess.run([sys.executable, "build.py"], capture_output=True, env=quiet, check=False)
    return done.returncode == 0


def count_wrong(machine: Machine, module: Path, case: Case) -> int:
    executable, inputs = machine.compile(module, case)
    # More than once, so that a command buffer is replayed, and memory is used again.
    runs = [executable.execute(inputs) for _ in range(3)]
    pairs = [pair for run in runs for pair in zip(run, case.expected, strict=True)]
    slack = 1e-6 * (module.stem == "func_math")
    return sum(int(np.sum(~np.isclose(a, b, 0, slack, True))) for a, b in pairs)


def check(machine: Machine, abi: str) -> int:
    """Counts the cases that go wrong. One that fails does not keep the rest from running."""
    faults = 0
    groups = {"kernels": kernels(), str(machine.size): collectives(machine.rank, machine.size)}
    if abi == "ffi":
        del groups["kernels"]["taichi"]
    elif machine.size > 1 or not build_taichi(machine.platform):
        del groups["kernels"]["taichi"]
        machine.say(f"{abi:8}{'taichi':18}skipped: it needs one rank, and Taichi for this device")
    for group, cases in groups.items():
        for name, case in cases.items():
            module = HERE / machine.platform / abi / group / f"{name}.mlir"
            try:
                wrong = count_wrong(machine, module, case)
                fault = f"WRONG in {wrong} elements" if wrong else ""
            except RuntimeError as error:
                fault = f"FAILED: {error}"
            if fault:
                print(f"{abi:8}{name:18}{fault}, on rank {machine.rank}", flush=True)
            else:
                machine.say(f"{abi:8}{name:18}right")
            faults += bool(fault)
    return faults


def measure(machine: Machine) -> None:
    """The contenders take turns, and the median counts."""
    cases, folder = timed(machine.platform), HERE / machine.platform / "ffi/timed"
    programs = {name: machine.compile(folder / f"{name}.mlir", cases[name]) for name in cases}
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(18):
        for name, (executable, inputs) in programs.items():
            start = time.perf_counter()
            executable.execute(inputs)[0].block_until_ready()
            samples[name].append((time.perf_counter() - start) / cases[name].chain)
    us = {name: 1e6 * statistics.median(times[3:]) for name, times in samples.items()}
    for name, case in cases.items():
        machine.say(f"{name:20}{case.inputs[0].nbytes:11} bytes {us[name]:10.2f} us")
    for row in ["launch", "bandwidth"]:
        kernels = programs[f"{row}_xla"][0].hlo_modules()[0].to_string().split("ENTRY")[1]
        if len(re.findall(r" (?:fusion|add)\(", kernels)) < cases[f"{row}_xla"].chain:
            machine.say(f"XLA has fused its {row} chain, so that figure is not for one kernel")
    launch = us["launch_hlolink"] / us["launch_xla"]
    share = us["bandwidth_copy"] / us["bandwidth_hlolink"]
    allreduce = us["allreduce_hlolink"] / us["bandwidth_copy"]
    machine.say(f"a launch takes {launch:.2f} of XLA's own (aim on an H100: at most 1.2)")
    machine.say(f"a kernel.func has {share:.0%} of a copy's bandwidth (aim: at least 85%)")
    machine.say(f"an allreduce on {machine.size} ranks takes {allreduce:.2f} of a copy's time")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--platform", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--abi", choices=["ffi", "legacy"], help="check only this one")
    parser.add_argument("--no-timing", action="store_true", help="as under compute-sanitizer")
    options = parser.parse_args()
    try:
        machine = Machine(options.platform)
    except RuntimeError as error:
        sys.exit(f"check.py: {error}")
    findings = ctypes.create_string_buffer(4096)
    machine.call("hlolink_describe", findings, ctypes.c_size_t(len(findings)))
    machine.say(f"{machine.device.device_kind}, JAX {machine.jax.__version__}")
    machine.say(findings.value.decode())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        wrong = check(machine, options.abi or "ffi")
        if not options.no_timing:
            measure(machine)
        # Last, since an XLA may have dropped this convention.
        wrong += 0 if options.abi else check(machine, "legacy")
    if machine.uncalled:
        machine.say(f"not called: {' '.join(sorted(machine.uncalled))}")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
