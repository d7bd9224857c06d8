"""Kernels in an XLA loop, beside Taichi's and numba's in loops of their own, and a call's cost."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import harness
import jax
import numpy as np
from harness import ROOT, Loop, show, tensor
from kernels import in_numba
from numpy.typing import NDArray

Array = NDArray[Any]
HERE = Path(__file__).with_name("kernels")
BODIES = (ROOT / "examples/spiking/propagate.mlir").read_text() + (HERE / "bodies.mlir").read_text()
NEURONS, SYNAPSES_EACH, SPIKE_RATE, GRID = 50_000, 200, 0.05, 2048
OUR_TARGET = "hlolink_cpu_kernel"
TAICHI_TYPES = {"bool": 7, "int32": 5, "float32": 1}


class Buffer(ctypes.Structure):
    """hlolink_buffer."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dims", ctypes.c_void_p),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
    )


def cases() -> dict[str, tuple[list[Array], Array]]:
    """Each kernel's inputs and result. Small integers make any order of sums exact."""
    random, synapses = np.random.default_rng(0), NEURONS * SYNAPSES_EACH
    spikes = random.random(NEURONS) < SPIKE_RATE
    starts = np.arange(0, synapses + 1, SYNAPSES_EACH, dtype=np.int32)
    targets = random.integers(0, NEURONS, synapses, np.int32)
    weights = random.integers(1, 9, synapses).astype(np.float32)
    currents = np.bincount(targets, weights * spikes.repeat(SYNAPSES_EACH), NEURONS)
    x = random.integers(0, 9, (GRID + 2, GRID + 2)).astype(np.float32)
    around = x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
    few = np.arange(16, dtype=np.float32)
    synapses_and_spikes = list(map(aligned, [spikes, starts, targets, weights]))
    return {
        "propagate": (synapses_and_spikes, currents.astype(np.float32)),
        "stencil": ([aligned(x)], around * np.float32(0.2)),
        "small": ([aligned(few)], 2 * few),
    }


def aligned(array: Array) -> Array:
    """A copy that XLA can use where it is, so that all contenders read the same memory."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def in_xla(
    prelude: str, call: str, inputs: list[Array], result: Array, target: str = OUR_TARGET
) -> Loop:
    """`call` is an op up to its type, with {} for the operands. `target` handles it."""
    names = [f"%x{index}" for index in range(len(inputs))]
    types = list(map(tensor, inputs))
    body = f"%y = {call.replace('{}', ', '.join(names))} : ({', '.join(types)}) -> {tensor(result)}"
    parameters = ", ".join(map(": ".join, zip(names, types, strict=True)))
    lowered = harness.lower_loop(parameters, tensor(result), "%blank", body, prelude)
    executable = harness.compile_module(lowered.replace(OUR_TARGET, target))
    placed = [jax.device_put(array, may_alias=True) for array in inputs]
    return lambda trips: executable.execute([jax.device_put(np.int32(trips)), *placed])[
        0
    ].block_until_ready()


def in_numba_loop(name: str, parallel: bool, inputs: list[Array], result: Array) -> Loop:
    repeat, output = in_numba.loop(name, parallel), aligned(np.zeros_like(result))

    def loop(trips: int) -> Array:
        repeat(trips, (*inputs, output))
        return output

    return loop


class Native:
    """native.cc, and the Taichi module that it launches from."""

    def __init__(self, folder: Path) -> None:
        wheel = importlib.util.find_spec("taichi")
        assert wheel and wheel.origin
        api = Path(wheel.origin).parent / "_lib/c_api"
        self.module, self.path = folder / "aot", folder / "native.so"
        os.environ |= {"TI_SKIP_VERSION_CHECK": "ON", "TI_LIB_DIR": str(api / "runtime")}
        subprocess.check_output([sys.executable, HERE / "in_taichi.py", self.module])
        headers = [
            f"-I{path}"
            for path in [ROOT / "runtime/include", api / "include", jax.ffi.include_dir()]
        ]
        flags = ["-O2", "-w", "-fpermissive", "-shared", "-fPIC", f"-Wl,-rpath,{api}/lib", *headers]
        library = api / "lib/libtaichi_c_api.so"
        subprocess.run(["c++", *flags, HERE / "native.cc", library, "-o", self.path], check=True)
        self.library = ctypes.CDLL(str(self.path))
        jax.ffi.register_ffi_target("empty", jax.ffi.pycapsule(self.library.empty_handler))

    def in_taichi(self, name: str, inputs: list[Array], result: Array) -> Loop:
        arrays = [*inputs, aligned(np.zeros_like(result))]

        def loop(trips: int) -> Array:
            dims = [np.array(array.shape) for array in arrays]
            buffers = [
                Buffer(
                    array.ctypes.data, sizes.ctypes.data, array.ndim, TAICHI_TYPES[array.dtype.name]
                )
                for array, sizes in zip(arrays, dims, strict=True)
            ]
            listed = (Buffer * len(arrays))(*buffers)
            error = self.library.taichi_loop(
                bytes(self.module), name.encode(), listed, len(arrays), trips
            )
            assert error == 0
            return arrays[-1]

        return loop


def compare_bodies(native: Native) -> int:
    show(
        "kernel",
        "taichi_serial",
        "taichi_parallel",
        "numba_serial",
        "numba_parallel",
        "ours_us",
        "vs_fastest",
        "vs_taichi_par",
        "n_wrong",
    )
    all_wrong = 0
    for name, case in cases().items():
        # Only `propagate` adds to its result, and its peers zero theirs too.
        call = (
            f"kernel.call @{name}({{}}) {{side_effect{', uninitialized' * (name != 'propagate')}}}"
        )
        loops = [native.in_taichi(f"{name}_{mode}", *case) for mode in ["serial", "parallel"]]
        loops += [in_numba_loop(name, parallel, *case) for parallel in [False, True]]
        loops.append(in_xla(BODIES, call, *case))
        wrong = harness.count_wrong(loops, 2, case[1])
        *peers, ours = harness.microseconds(loops)
        show(name, *peers, ours, min(peers) / ours, peers[1] / ours, wrong)
        all_wrong += wrong
    return all_wrong


def compare_calls(native: Native) -> int:
    # These differ by less than the machine drifts, so they take many short turns.
    harness.SAMPLES, harness.SAMPLE_SECONDS = 101, 0.01
    show("call", "peer", "peer_ns", "ours_ns", "cost_vs_peer", "n_wrong")
    case, call = cases()["small"], "kernel.call @k({}) {side_effect, uninitialized}"
    extern = f'kernel.extern @k {{library = "{native.path}", symbol = "empty_kernel"}}'
    # A pure call must take the last trip's result, or XLA would make it only once.
    for name, form in [("pure", "kernel.call @k(%last)"), ("side_effect", call)]:
        loops = [in_xla(extern, form, *case, target) for target in ["empty", OUR_TARGET]]
        peer, ours = harness.microseconds(loops)
        show(f"{name} extern", "empty handler", 1000 * peer, 1000 * ours, ours / peer, "-")
    all_wrong = 0
    for mode in ["serial", "parallel"]:
        taichi = f'kernel.taichi @k {{path = "{native.module}", symbol = "small_{mode}"}}'
        loops = [native.in_taichi(f"small_{mode}", *case), in_xla(taichi, call, *case)]
        wrong = harness.count_wrong(loops, 2, case[1])
        peer, ours = harness.microseconds(loops)
        show("kernel.taichi", f"{mode} C API", 1000 * peer, 1000 * ours, ours / peer, wrong)
        all_wrong += wrong
    return all_wrong


def main() -> int:
    harness.load_runtime()
    with tempfile.TemporaryDirectory() as folder:
        native = Native(Path(folder))
        return int(compare_bodies(native) + compare_calls(native) > 0)


if __name__ == "__main__":
    sys.exit(main())
