"""The dense kernels as numba's users write them. Its products call the BLAS that SciPy brings."""

import numpy as np
from numba import prange

from .in_numba import Array


def exp_tanh(x: Array, y: Array) -> None:
    for i in prange(x.size):
        y[i] = np.exp(x[i]) * np.tanh(x[i])


def sin_log(x: Array, y: Array) -> None:
    for i in prange(x.size):
        y[i] = np.sin(x[i]) * np.log1p(abs(x[i]))


def matmul(a: Array, b: Array, c: Array) -> None:
    np.dot(a, b, c)


def transposed(a: Array, b: Array, c: Array) -> None:
    np.dot(a, b.T, c)


def batched(a: Array, b: Array, c: Array) -> None:
    for i in range(len(c)):
        np.dot(a[i], b[i], c[i])


def in_scf(a: Array, b: Array, c: Array) -> None:
    for i in prange(c.shape[0]):
        for j in range(c.shape[1]):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total


def attention(q: Array, k: Array, v: Array, y: Array) -> None:
    weights = np.dot(q, k.T)
    for i in range(len(weights)):
        row = np.exp((weights[i] - weights[i].max()) * np.float32(0.125))
        weights[i] = row / row.sum()
    np.dot(weights, v, y)


def chain(x: Array, y: Array) -> None:
    for i in prange(len(x)):
        normal = (x[i] - x[i].mean()) / x[i].std()
        y[i] = ((normal[:-2] + normal[2:] - 2 * normal[1:-1]) ** 2).sum()
