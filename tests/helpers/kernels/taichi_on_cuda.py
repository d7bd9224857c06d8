"""Saves a Taichi module for CUDA as aot/ in the working folder. It needs a real GPU."""

import taichi as ti

ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False)


@ti.kernel
def taichi_kernel_gpu(x: ti.types.ndarray(ti.f32, 1), y: ti.types.ndarray(ti.f32, 1)):
    for i in x:
        y[i] += 2 * x[i]


module = ti.aot.Module(ti.cuda)
module.add_kernel(taichi_kernel_gpu)
module.save("aot")
