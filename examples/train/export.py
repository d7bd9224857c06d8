"""Writes train.mlir: a data-parallel training loop, as JAX prints it, with hlolink's ops in it.

JAX does not know those ops. So the model calls placeholders, and this script swaps each
placeholder's line for the op and leaves every other line as it was.

usage: export.py [--ranks N] > train.mlir
"""

import argparse
import re

import jax
import jax.numpy as jnp
import model

KERNEL = '  kernel.extern @momentum {library = "libmomentum.so", symbol = "momentum_step"}\n'
PLACEHOLDER = re.compile(r"stablehlo\.custom_call @(\w+)\((.*?)\) .*: \((.*)\) -> (.*)")


def placeholder(name: str, *operands: jax.Array) -> list[jax.Array]:
    return list(jax.ffi.ffi_call(name, operands)(*operands))


def allreduce(values: list[jax.Array]) -> list[jax.Array]:
    return placeholder("allreduce", *values)


def step(weight: jax.Array, velocity: jax.Array, gradient: jax.Array) -> list[jax.Array]:
    return list(jax.ffi.ffi_call("momentum", (weight, velocity))(weight, velocity, gradient))


def replacement(call: re.Match[str]) -> str:
    name, operands, operand_types, result_types = call.groups()
    if name == "allreduce":
        return f"mpi.allreduce sum {operands} : {operand_types}"
    constants = f"constants = [{model.RATE} : f32, {model.MOMENTUM} : f32]"
    return (
        f"kernel.call @momentum({operands}) {{{constants}, aliases = [[0, 0], [1, 1]]}}"
        f" : ({operand_types}) -> {result_types}"
    )


def export(ranks: int) -> str:
    """The program for one of `ranks` equal shares of the batch."""

    def train(x: jax.Array, y: jax.Array, *weights: jax.Array) -> list[jax.Array]:
        return model.train(x, y, list(weights), allreduce, step)

    x, y = (jnp.asarray(whole[: model.BATCH // ranks]) for whole in model.batch())
    text = jax.jit(train).lower(x, y, *model.initial_weights()).as_text()
    header, body = PLACEHOLDER.sub(replacement, text).split("\n", 1)
    return f"{header}\n{KERNEL}{body}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--ranks", type=int, default=2)
    print(export(parser.parse_args().ranks), end="")
