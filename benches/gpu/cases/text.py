"""Writes a case's MLIR, with the types of its arrays."""

from collections.abc import Sequence

from .case import Array, Module

ELEMENTS = {"bool": "i1", "bfloat16": "bf16", "complex64": "complex<f32>"}
# The ops that state their results' types as well as their operands'.
CHANGE_TYPE = ("gather", "scatter", "alltoall")
INT = "tensor<i32>"


def tensor(array: Array) -> str:
    name = array.dtype.name
    element = ELEMENTS.get(name, name.replace("float", "f").replace("int", "i"))
    return f"tensor<{''.join(f'{dim}x' for dim in array.shape)}{element}>"


def types(arrays: Sequence[Array]) -> str:
    return ", ".join(map(tensor, arrays))


def names(letter: str, arrays: Sequence[Array]) -> str:
    return ", ".join(f"%{letter}{index}" for index in range(len(arrays)))


def of_body(
    body: str, inputs: Sequence[Array], expected: Sequence[Array], tolerance: float = 0
) -> Module:
    """The body takes %x0, %x1... of the types !x0, !x1..., and makes %y0... of the types !y0..."""
    aliases = [f"!x{index} = {tensor(array)}" for index, array in enumerate(inputs)]
    aliases += [f"!y{index} = {tensor(array)}" for index, array in enumerate(expected)]
    parameters = ", ".join(f"%x{index}: !x{index}" for index in range(len(inputs)))
    lines = [
        *aliases,
        f"func.func @main({parameters}) -> ({types(expected)}) {{",
        body,
        f"return {names('y', expected)} : {types(expected)}",
        "}",
    ]
    return Module("\n".join(lines), inputs, expected, tolerance)


def of_op(
    op: str, inputs: Sequence[Array], expected: Sequence[Array], tolerance: float = 0
) -> Module:
    """One op, with {} for its operands and no type."""
    if op.startswith("kernel."):
        signature = f"({types(inputs)}) -> ({types(expected)})"
    elif op.split()[0].endswith(CHANGE_TYPE):
        signature = f"{types(inputs)} -> {types(expected)}"
    else:
        signature = types(expected)
    line = f"{names('y', expected)} = {op.replace('{}', names('x', inputs))} : {signature}"
    return of_body(line, inputs, expected, tolerance)


def chain(op: str, length: int) -> str:
    """A body that applies an op, with {} for its operand, so many times.

    The barriers keep XLA from fusing its own ops, and from merging any.
    """
    signature = "(!x0) -> !x0" if op.startswith("kernel.") else "!x0"
    values = ["%x0", *(f"%v{link}" for link in range(1, length)), "%y0"]
    lines = []
    for link in range(length):
        lines.append(f"%w{link} = {op.replace('{}', values[link])} : {signature}")
        lines.append(f"{values[link + 1]} = stablehlo.optimization_barrier %w{link} : !x0")
    return "\n".join(lines)


def loop(step: str, trips: int) -> str:
    """A body that repeats a step, which makes %new from %old and %trip. %zero is defined."""
    return f"""%zero = stablehlo.constant dense<0> : {INT}
    %one = stablehlo.constant dense<1> : {INT}
    %trips = stablehlo.constant dense<{trips}> : {INT}
    %end, %y0 = stablehlo.while(%trip = %zero, %old = %x0) : {INT}, !x0 cond {{
      %goes_on = stablehlo.compare LT, %trip, %trips : ({INT}, {INT}) -> tensor<i1>
      stablehlo.return %goes_on : tensor<i1>
    }} do {{
      {step}
      %next = stablehlo.add %trip, %one : {INT}
      stablehlo.return %next, %new : {INT}, !x0
    }}"""
