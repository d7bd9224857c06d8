"""Saves the tests' Taichi modules in the working folder."""

import taichi as ti

ti.init(arch=ti.cpu, offline_cache=False)
array = ti.types.ndarray
TYPES = "u1 i8 i16 i32 i64 u8 u16 u32 u64 f16 f32 f64"


def save(folder, *kernels, **fields):
    module = ti.aot.Module(ti.cpu)
    for name, field in fields.items():
        module.add_field(name, field)
    for kernel in kernels:
        module.add_kernel(kernel)
    module.save(folder)
    # Taichi saves only one module after each start.
    ti.init(arch=ti.cpu, offline_cache=False)


def times(factor):
    @ti.kernel
    def taichi_kernel_cpu(x: array(ti.f32, 1), y: array(ti.f32, 1)):
        for i in x:
            y[i] += factor * x[i]

    return taichi_kernel_cpu


def pair():
    @ti.kernel
    def taichi_kernel_cpu(
        x: array(ti.f32, 1), m: array(ti.i32, 2), y: array(ti.f32, 1), n: array(ti.i32, 2)
    ):
        for i in x:
            y[i] += x[i] + 1
        for i, j in m:
            n[i, j] += m[i, j] * 10 + j

    return taichi_kernel_cpu


def copy(dtype):
    @ti.kernel
    def taichi_kernel_cpu(x: array(dtype, 1), y: array(dtype, 1)):
        for i in x:
            y[i] = x[i]

    return taichi_kernel_cpu


def through_field(size):
    field = ti.field(ti.f32, size)

    @ti.kernel
    def taichi_kernel_cpu(x: array(ti.f32, 1), y: array(ti.f32, 1)):
        for i in field:
            field[i] = x[0] + i
        y[0] = field[size - 1]

    return taichi_kernel_cpu, field


@ti.kernel
def numbers(a: ti.i32, b: ti.i8, c: ti.u8, d: ti.f32, e: ti.u32, y: array(ti.f64, 0)):
    y[None] = ti.f64(e) + a + b + c + d


@ti.kernel
def norms(v: array(ti.math.vec3, 1), y: array(ti.f32, 1)):
    for i in v:
        y[i] = v[i].dot(v[i])


@ti.kernel
def by_value(v: ti.math.vec2, y: array(ti.f32, 1)):
    y[0] = v[0]


@ti.kernel
def increment(x: array(ti.i32, 0), y: array(ti.i32, 0)):
    y[None] = x[None] + 1


save("double", times(2))
save("triple", times(3))
save("pair", pair())
save("various", numbers, norms, by_value, increment)
for name in TYPES.split():
    save(name, copy(getattr(ti, name)))
for size in [4, 4000]:
    kernel, field = through_field(size)
    save(f"field{size}", kernel, field=field)
