"""A sparse matrix times a vector, in numba, with gradients for the weights and for the vector."""

from typing import Any

import hlolink
import jax
import jax.numpy as jnp
import numpy as np


@hlolink.kernel
def multiply(y: Any, ins: Any) -> None:
    """The matrix is a list of entries. `y` starts as zeros."""
    weights, x, rows, columns = ins
    for entry in range(len(weights)):
        y[rows[entry]] += weights[entry] * x[columns[entry]]


def product(weights: Any, x: Any, rows: Any, columns: Any) -> Any:
    """The matrix is square, so the result is like `x`."""
    return multiply(weights, x, rows, columns, out=x)


# It is linear in each of its first two inputs.
multiply.defjvp(
    lambda tangent, _, x, rows, columns: product(tangent, x, rows, columns),
    lambda tangent, weights, _, rows, columns: product(weights, tangent, rows, columns),
)
multiply.deftranspose(
    lambda cotangent, _, x, rows, columns: cotangent[rows] * x[columns],
    lambda cotangent, weights, _, rows, columns: product(weights, cotangent, columns, rows),
)


def main() -> None:
    random = np.random.default_rng(0)
    rows, columns = random.integers(0, 50, (2, 400))
    weights, x = jnp.asarray(random.normal(size=400)), jnp.asarray(random.normal(size=50))

    def ours(weights: Any, x: Any) -> Any:
        return jnp.sin(product(weights, x, rows, columns)).sum()

    def dense(weights: Any, x: Any) -> Any:
        return jnp.sin(jnp.zeros((50, 50)).at[rows, columns].add(weights) @ x).sum()

    got, wanted = (jax.jit(jax.grad(f, (0, 1)))(weights, x) for f in (ours, dense))
    print(f"error {max(abs(a - b).max() for a, b in zip(got, wanted, strict=True)):.7f}")


if __name__ == "__main__":
    main()
