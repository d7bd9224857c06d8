"""Saves a serial and a parallel Taichi build of each kernel. usage: in_taichi.py FOLDER"""

# Taichi refuses a kernel that is annotated as returning None.
# mypy: disable-error-code="no-untyped-def"

import sys
from typing import Any

import taichi as ti

# Taichi reads these annotations when it runs, and they are not types to mypy.
Bools: Any = ti.types.ndarray(ti.u1, 1)
Ints: Any = ti.types.ndarray(ti.i32, 1)
Floats: Any = ti.types.ndarray(ti.f32, 1)
Grid: Any = ti.types.ndarray(ti.f32, 2)


def kernels(serial: bool) -> list[Any]:
    def propagate(spikes: Bools, starts: Ints, targets: Ints, weights: Floats, y: Floats):
        ti.loop_config(serialize=serial)
        for i in range(y.shape[0]):
            y[i] = 0.0
        ti.loop_config(serialize=serial)
        for source in range(spikes.shape[0]):
            if spikes[source]:
                for synapse in range(starts[source], starts[source + 1]):
                    if ti.static(serial):
                        y[targets[synapse]] = y[targets[synapse]] + weights[synapse]
                    else:
                        y[targets[synapse]] += weights[synapse]

    def stencil(x: Grid, y: Grid):
        ti.loop_config(serialize=serial)
        for i in range(y.shape[0]):
            for j in range(y.shape[1]):
                across = x[i + 1, j + 1] + x[i, j + 1] + x[i + 2, j + 1]
                y[i, j] = (across + x[i + 1, j] + x[i + 1, j + 2]) * 0.2

    def small(x: Floats, y: Floats):
        ti.loop_config(serialize=serial)
        for i in range(x.shape[0]):
            y[i] = x[i] + x[i]

    functions: list[Any] = [propagate, stencil, small]
    for function in functions:
        function.__name__ += "_serial" if serial else "_parallel"
    return list(map(ti.kernel, functions))


if __name__ == "__main__":
    ti.init(arch=ti.cpu, offline_cache=False)
    module = ti.aot.Module(ti.cpu)
    for kernel in [*kernels(serial=True), *kernels(serial=False)]:
        module.add_kernel(kernel)
    module.save(sys.argv[1])
