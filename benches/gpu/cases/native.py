"""Each kind of kernel, and each way in which a body is cut into launches."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from .case import Array, Module, Modules, NotRun, World
from .text import chain, of_body, of_op

TAICHI = """import taichi as ti
ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False)
@ti.kernel
def taichi_kernel_gpu(x: ti.types.ndarray(ti.f32, 1), y: ti.types.ndarray(ti.f32, 1)):
    for i in x:
        y[i] += 2 * x[i]
module = ti.aot.Module(ti.cuda)
module.add_kernel(taichi_kernel_gpu)
module.save("aot")
"""


def floats(world: World) -> Array:
    """No block size divides their number."""
    return world.x.ravel()[:1_000_003]


def numbers(world: World) -> Array:
    """They count into more than 48 KiB."""
    values = np.random.default_rng(world.seed).integers(0, 20_000, 200_003, "i4")
    values[0] = 19_999
    return values


def matmul(world: World) -> Module:
    a = world.x[0, : 131 * 70].reshape(131, 70).astype("f8")
    b = world.x[1, : 70 * 131].reshape(70, 131).astype("f8")
    return of_op("kernel.call @matmul({})", [a, b], [a @ b])


def row_sums(world: World) -> Module:
    x = world.x.astype("i4")
    return of_op("kernel.call @row_sums({})", [x], [x.sum(1, dtype="i4")])


def dot(world: World) -> Module:
    a, b = world.x[:2].astype("f8")
    return of_op("kernel.call @dot({})", [a, b], [np.array(a @ b)])


def statistics(world: World) -> Module:
    x = floats(world).astype("f8")
    return of_op("kernel.call @statistics({})", [x], [np.array(1000 + x.sum()), np.array(x.min())])


def histogram(world: World) -> Module:
    x = numbers(world)
    return of_op("kernel.call @histogram({})", [x], [np.bincount(x).astype("i4")])


def relay(world: World) -> Module:
    relayed = start = world.x[0, :1000].astype("i8")
    for number in range(1, 7):
        relayed = np.roll(relayed, -1) + relayed[0] * number
    return of_op("kernel.call @relay({})", [start], [relayed - relayed.sum()])


def in_a_branch(world: World) -> Module:
    x = floats(world)
    return of_op("kernel.call @twice_if_positive({})", [x], [2 * x])


def sine(world: World, count: int) -> Module:
    x = world.x[0, :count]
    return of_op("kernel.call @sine({})", [x], [np.sin(x)], tolerance=1e-6)


def recorded(world: World) -> Module:
    """XLA records a command buffer from five calls on."""
    return of_body(chain("kernel.call @twice({})", 8), [world.x[0]], [256 * world.x[0]])


def source(world: World) -> Module:
    x = numbers(world)
    bins = np.bincount(x).astype("i4")
    constants = f"constants = [{len(x)} : i32, {len(bins)} : i32]"
    launch = f"grid = [1, 1, 1], block = [256, 1, 1], shared_bytes = {bins.nbytes}"
    return of_op(f"kernel.call @counts({{}}) {{{constants}, {launch}}}", [x], [bins])


def save_taichi_module() -> None:
    """Saves it in the working folder, where its call looks for it."""
    Path("build.py").write_text(TAICHI)
    done = subprocess.run([sys.executable, "build.py"], capture_output=True, check=False)
    if done.returncode != 0:
        print(done.stderr.decode(errors="replace"))
        raise NotRun("it needs a Taichi that can use this GPU")


CASES: Modules = {
    "func_elementwise": lambda w: of_op(
        "kernel.call @axpy({}) {constants = [2.0 : f32]}", [floats(w)], [2 * floats(w)]
    ),
    "func_matmul": matmul,
    "func_row_sums": row_sums,
    "func_dot": dot,
    "func_reduction": statistics,
    "func_atomics": histogram,
    "func_stages": relay,
    "func_in_a_branch": in_a_branch,
    "func_math": lambda w: sine(w, 999),
    "func_empty": lambda w: sine(w, 0),
    "func_recorded": recorded,
    "source": source,
    "extern": lambda w: of_op("kernel.call @duplicate({})", [floats(w)], [floats(w)]),
}
# A typed call would embed the module, and only a GPU can build one.
LEGACY_ONLY: Modules = {
    "taichi": lambda w: of_op("kernel.call @taichi({})", [floats(w)], [2 * floats(w)])
}
