"""Solves a linear system whose matrix is spread over the ranks, with JAX's own solver."""

import hlolink
import jax
import numpy as np
from jax import Array

SIZE = 64


@hlolink.jit
def solve(rows: Array, b: Array) -> Array:
    """Solves (1 + AᵀA) x = b, where each rank has some rows of A, and all have the vectors."""

    def multiply(x: Array) -> Array:
        return x + hlolink.allreduce(rows.T @ (rows @ hlolink.varying(x)))

    solution: Array = jax.scipy.sparse.linalg.cg(multiply, b, tol=1e-6)[0]
    return solution


def main() -> None:
    random = np.random.default_rng(0)
    a, b = random.normal(0, 0.2, (3 * SIZE, SIZE)), random.normal(size=SIZE)
    x = solve(a[hlolink.rank() :: hlolink.size()], b)
    error = np.abs(x - np.linalg.solve(np.eye(SIZE) + a.T @ a, b)).max()
    if hlolink.rank() == 0:
        print(f"error {error:.7f}")


if __name__ == "__main__":
    main()
