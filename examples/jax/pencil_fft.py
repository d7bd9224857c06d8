"""A real 3D FFT of a grid that the ranks do not divide. Run it under mpirun, or alone.

The ranks form a 2D grid, and each holds a pencil: a block that is whole along one axis. It
transforms along that axis, and an alltoall then makes the next axis whole.
"""

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

NX, NY, NZ = 11, 13, 14
ROWS, COLUMNS = hlolink.balanced_shape(hlolink.size(), 2)
ROW, COLUMN = divmod(hlolink.rank(), COLUMNS)
RANKS = np.arange(hlolink.size()).reshape(ROWS, COLUMNS)
IN_ROWS, IN_COLUMNS = RANKS.tolist(), RANKS.T.tolist()

# In space, x is split among the rows and y among the columns.
X_COUNTS, Y_COUNTS = hlolink.balanced_counts(NX, ROWS), hlolink.balanced_counts(NY, COLUMNS)
# In the spectrum, y is split among the rows, and z's NZ / 2 + 1 frequencies among the columns.
KY_COUNTS = hlolink.balanced_counts(NY, ROWS)
KZ_COUNTS = hlolink.balanced_counts(NZ // 2 + 1, COLUMNS)


@hlolink.jit
def forward(u: Array) -> Array:
    u = jnp.fft.rfft(u, axis=2)
    u = hlolink.alltoall(u, 2, 1, IN_ROWS, split_counts=KZ_COUNTS, concat_counts=Y_COUNTS)
    u = jnp.fft.fft(u, axis=1)
    u = hlolink.alltoall(u, 1, 0, IN_COLUMNS, split_counts=KY_COUNTS, concat_counts=X_COUNTS)
    return jnp.fft.fft(u, axis=0)


@hlolink.jit
def backward(u: Array) -> Array:
    u = jnp.fft.ifft(u, axis=0)
    u = hlolink.alltoall(u, 0, 1, IN_COLUMNS, split_counts=X_COUNTS, concat_counts=KY_COUNTS)
    u = jnp.fft.ifft(u, axis=1)
    u = hlolink.alltoall(u, 1, 2, IN_ROWS, split_counts=Y_COUNTS, concat_counts=KZ_COUNTS)
    return jnp.fft.irfft(u, NZ, axis=2)


def part(counts: tuple[int, ...], index: int) -> slice:
    return slice(sum(counts[:index]), sum(counts[: index + 1]))


def main() -> None:
    whole = np.random.default_rng(0).normal(size=(NX, NY, NZ)).astype("f4")
    in_space = part(X_COUNTS, ROW), part(Y_COUNTS, COLUMN)
    in_spectrum = slice(None), part(KY_COUNTS, ROW), part(KZ_COUNTS, COLUMN)
    spectrum = forward(whole[in_space])
    gradient = jax.grad(lambda u: jnp.abs(forward(u)).sum())(whole[in_space])

    # The same in one process.
    pairs: list[tuple[Array, Array]] = [
        (spectrum, jnp.fft.rfftn(whole)[in_spectrum]),
        (backward(spectrum), jnp.asarray(whole[in_space])),
        (gradient, jax.grad(lambda u: jnp.abs(jnp.fft.rfftn(u)).sum())(whole)[in_space]),
    ]
    errors = [jnp.abs(got - wanted).max() / jnp.abs(wanted).max() for got, wanted in pairs]
    error = hlolink.allreduce(jnp.array(errors).max(), "max")
    if hlolink.rank() == 0:
        print(f"error {error:.1e} on {ROWS} x {COLUMNS} ranks")


if __name__ == "__main__":
    main()
