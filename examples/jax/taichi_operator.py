"""The sum over a window that trails each element, in Taichi, with its gradient."""

# Taichi refuses a kernel that is annotated as returning None.
# mypy: disable-error-code="no-untyped-def, untyped-decorator"

from typing import Any

import hlolink
import jax
import jax.numpy as jnp
import taichi as ti

# Taichi reads these annotations when it runs, and they are not types to mypy.
Floats: Any = ti.types.ndarray(ti.f32, 1)
Number: Any = ti.types.ndarray(ti.i32, 0)


@ti.kernel
def sum_window(x: Floats, width: Number, y: Floats):
    for i in x:
        for j in range(ti.max(0, i + 1 - width[None]), i + 1):
            y[i] += x[j]


window = hlolink.kernel(sum_window, out=lambda x, width: x)
window.defjvp(lambda tangent, _, width: window(tangent, width=width))
# The transpose sums the window that leads each element.
window.deftranspose(lambda cotangent, _, width: window(cotangent[::-1], width=width)[::-1])


def main() -> None:
    x = jnp.linspace(0, 1, 100)
    got = jax.jit(jax.grad(lambda x: jnp.sin(window(x, width=5)).sum()))(x)
    wanted = jax.grad(lambda x: jnp.sin(jnp.convolve(x, jnp.ones(5))[: len(x)]).sum())(x)
    print(f"error {abs(got - wanted).max():.7f}")


if __name__ == "__main__":
    main()
