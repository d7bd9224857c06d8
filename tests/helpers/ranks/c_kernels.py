"""The kernels of kernels.c, from the library that HLOLINK_TEST_KERNELS names."""

import os

import hlolink
import jax.numpy as jnp


def kernel(symbol, **options):
    code = hlolink.Symbol(os.environ["HLOLINK_TEST_KERNELS"], symbol)
    return hlolink.kernel(code, out=lambda first, *_: first, **options)


def with_derivatives(made):
    made.defjvp(lambda t, a, b: product(t, b), lambda t, a, b: product(a, t))
    made.deftranspose(lambda t, a, b: product(t, b), lambda t, a, b: product(a, t))
    return made


product = with_derivatives(kernel("product"))
product_with_effect = with_derivatives(kernel("product", side_effect=True))
product_without_rules = kernel("product")
batched_product = with_derivatives(kernel("product"))
tally = kernel("tally", side_effect=True)


@batched_product.defbatch
def _(is_mapped, a, b):
    shape = (a if is_mapped[0] else b).shape
    return batched_product(jnp.broadcast_to(a, shape), jnp.broadcast_to(b, shape))
