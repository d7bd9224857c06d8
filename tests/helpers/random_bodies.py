"""Random `linalg` and `scf` bodies, each with its inputs and what NumPy makes of them.

The values are small integers, so any order of sums gives the same result.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from jobs import NAMES

# Around the widths of vectors and of tiles.
SIZES = [1, 2, 3, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 47, 48, 63, 64, 65, 97, 130, 257]
MOST_TRIPS = 300_000
FOLDS = {"add": np.add, "max": np.maximum, "min": np.minimum}
INTEGER_OPS = {"add": "addi", "sub": "subi", "mul": "muli", "max": "maxsi", "min": "minsi"}
FLOAT_OPS = {"add": "addf", "sub": "subf", "mul": "mulf", "max": "maximumf", "min": "minimumf"}


@dataclass
class Buffer:
    name: str
    # The loop of each dimension.
    dims: str
    value: np.ndarray
    layout: str = ""


@dataclass
class Body:
    text: str
    inputs: list
    results: list


class Writer:
    """Writes a body a statement at a time. Each makes a buffer from earlier ones."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = np.dtype(self.pick(["float32", "float32", "float64", "int32", "int64"]))
        self.element = NAMES[self.dtype]
        self.sizes = dict.fromkeys("ijkl", MOST_TRIPS)
        while math.prod(self.sizes.values()) > MOST_TRIPS:
            self.sizes = {dim: self.pick(SIZES) for dim in "ijk"} | {"l": self.pick([1, 2, 3, 9])}
        self.inputs, self.made, self.lines = [], [], []
        self.names = (f"%v{number}" for number in itertools.count())

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def some_dims(self, dims, least=0):
        """Mostly in their order, which is what fuses."""
        kept = self.random.choice(len(dims), self.random.integers(least, len(dims) + 1), False)
        return "".join(dims[at] for at in (kept if self.random.random() < 0.3 else sorted(kept)))

    def shape(self, dims):
        return [self.sizes[dim] for dim in dims]

    def type(self, buffer):
        dims = "".join(f"{size}x" for size in buffer.value.shape)
        return f"memref<{dims}{self.element}{buffer.layout}>"

    def op(self, name):
        return "arith." + (FLOAT_OPS if self.dtype.kind == "f" else INTEGER_OPS)[name]

    def constant(self, number):
        name = next(self.names)
        self.lines.append(f"{name} = arith.constant {self.dtype.type(number)} : {self.element}")
        return name

    def input(self, dims):
        """Sometimes a window of a wider array."""
        margin = self.pick([0, 0, 3]) * bool(dims)
        shape = self.shape(dims)
        wider = [*shape[:-1], shape[-1] + margin] if dims else []
        whole = Buffer(
            next(self.names), dims, self.random.integers(-2, 3, wider).astype(self.dtype)
        )
        self.inputs.append(whole)
        if not margin:
            return whole
        strides = [stride // self.dtype.itemsize for stride in whole.value.strides]
        part = Buffer(
            next(self.names), dims, whole.value[..., 1:-2], f", strided<{strides}, offset: 1>"
        )
        start, steps = [0] * (len(dims) - 1) + [1], [1] * len(dims)
        self.lines.append(
            f"{part.name} = memref.subview {whole.name}{start} {shape} {steps}"
            f" : {self.type(whole)} to {self.type(part)}"
        )
        return part

    def operand(self, loops, largest=20):
        """The latest buffer that fits, or a new input."""
        fits = [one for one in self.made if set(one.dims) <= set(loops)]
        fits = [one for one in fits if np.abs(one.value).max() <= largest]
        if fits and self.random.random() < 0.7:
            return self.pick(fits[-2:])
        return self.input(self.some_dims(loops, max(len(loops) - 1, 0)))

    def spread(self, buffer, loops):
        """Its value on each trip."""
        present = "".join(dim for dim in loops if dim in buffer.dims)
        turned = np.einsum(f"{buffer.dims}->{present}", buffer.value)
        shape = [self.sizes[dim] if dim in present else 1 for dim in loops]
        return np.broadcast_to(turned.reshape(shape), self.shape(loops))

    def statement(self):
        loops = self.some_dims("lijk", 2) if self.random.random() < 0.6 else "ijk"
        reduces = self.random.random() < 0.6
        kept = self.some_dims(loops) if reduces else self.some_dims(loops, len(loops))
        operands = [self.operand(loops, 20 if reduces else 2000)]
        operands.append(self.operand(loops, 2))
        if missing := "".join(dim for dim in loops if all(dim not in one.dims for one in operands)):
            operands[1] = self.input(self.some_dims(missing + operands[1].dims, len(missing + operands[1].dims)))  # fmt: skip
        term, fold = self.pick(["mul", "mul", "sub"]), self.pick(["add", "add", "max", "min"])
        index, start = self.pick([None, None, None, *loops]), int(self.random.integers(-3, 4))

        left, right = (self.spread(one, loops) for one in operands)
        terms = left * right if term == "mul" else left - right
        if index:
            parity = Buffer("", index, np.arange(self.sizes[index]) % 2)
            terms = np.where(self.spread(parity, loops), terms, right)
        reduced = tuple(at for at, dim in enumerate(loops) if dim not in kept)
        value = FOLDS[fold].reduce(terms, reduced, self.dtype, initial=start)
        order = "".join(dim for dim in loops if dim in kept)
        result = Buffer(next(self.names), kept, np.asarray(np.einsum(f"{order}->{kept}", value)))

        flags = self.pick(["", "fastmath<reassoc, contract>"]) * (self.dtype.kind == "f")
        lines = [f"%term = {self.op(term)} %a, %b {flags} : {self.element}"]
        if index:
            lines += [
                f"%is_odd = arith.index_cast %{index} : index to i1",
                f"%chosen = arith.select %is_odd, %term, %b : {self.element}",
            ]
        lines.append(f"%new = {self.op(fold)} %old, {'%chosen' if index else '%term'} {flags} : {self.element}")  # fmt: skip
        first = self.constant(start)
        self.lines.append(f"{result.name} = memref.alloc() : {self.type(result)}")
        self.lines.append(f"linalg.fill ins({first} : {self.element}) outs({result.name} : {self.type(result)})")  # fmt: skip
        form = self.pick([self.generic, self.generic, self.with_sums_in_memory, self.with_carried_sums])  # fmt: skip
        self.lines.append(form(loops, operands, result, "\n".join(lines)))
        self.made.append(result)

    def product(self):
        """A named op, with either operand transposed."""
        batch = self.pick(["", "l"])
        wanted = [batch + self.pick(["ik", "ki"]), batch + self.pick(["kj", "jk"])]
        known = {one.dims: one for one in self.made if np.abs(one.value).max() <= 2000}
        left, right = known.get(wanted[0]) or self.input(wanted[0]), self.input(wanted[1])
        value = np.einsum(f"{left.dims},{right.dims}->{batch}ij", left.value, right.value)
        result = Buffer(next(self.names), batch + "ij", value)
        zero = self.constant(0)
        self.lines += [
            f"{result.name} = memref.alloc() : {self.type(result)}",
            f"linalg.fill ins({zero} : {self.element}) outs({result.name} : {self.type(result)})",
            f"linalg.{'batch_' * len(batch)}matmul indexing_maps = {self.maps(batch + 'ijk', [left, right, result])}",
            self.ins_and_outs([left, right], result),
        ]
        self.made.append(result)

    def maps(self, loops, buffers):
        maps = (f"affine_map<({', '.join(loops)}) -> ({', '.join(one.dims)})>" for one in buffers)
        return f"[{', '.join(maps)}]"

    def ins_and_outs(self, operands, result):
        names, types = ", ".join(one.name for one in operands), ", ".join(map(self.type, operands))
        return f"ins({names} : {types}) outs({result.name} : {self.type(result)})"

    def generic(self, loops, operands, result, body):
        kinds = ", ".join('"parallel"' if dim in result.dims else '"reduction"' for dim in loops)
        indices = "".join(f"%{dim} = linalg.index {at} : index\n" for at, dim in enumerate(loops))
        return f"""linalg.generic {{indexing_maps = {self.maps(loops, [*operands, result])},
            iterator_types = [{kinds}]}} {self.ins_and_outs(operands, result)} {{
          ^bb0(%a: {self.element}, %b: {self.element}, %old: {self.element}):
            {indices}{body}
            linalg.yield %new : {self.element}
          }}"""

    def place(self, buffer):
        return f"{buffer.name}[{', '.join(f'%{dim}' for dim in buffer.dims)}] : {self.type(buffer)}"

    def loads(self, operands):
        return f"%a = memref.load {self.place(operands[0])}\n%b = memref.load {self.place(operands[1])}"

    def around(self, dims, result, text):
        for dim in reversed(dims):
            if dim in result.dims and self.random.random() < 0.5:
                text = f"scf.forall (%{dim}) in ({self.sizes[dim]}) {{\n{text}\n}}"
            else:
                text = f"scf.for %{dim} = %c0 to %size_{dim} step %c1 {{\n{text}\n}}"
        return text

    def with_sums_in_memory(self, loops, operands, result, body):
        text = f"{self.loads(operands)}\n%old = memref.load {self.place(result)}\n{body}"
        return self.around(loops, result, f"{text}\nmemref.store %new, {self.place(result)}")

    def with_carried_sums(self, loops, operands, result, body):
        reduced = [dim for dim in loops if dim not in result.dims]
        carried = ["%old", *(f"%sum_{dim}" for dim in reduced)]
        text, last = f"{self.loads(operands)}\n{body}", "%new"
        for at, dim in enumerate(reversed(reduced)):
            text = f"""%after_{dim} = scf.for %{dim} = %c0 to %size_{dim} step %c1
                iter_args({carried[at]} = {carried[at + 1]}) -> {self.element} {{
              {text}
              scf.yield {last} : {self.element}
            }}"""
            last = f"%after_{dim}"
        text = f"{carried[-1]} = memref.load {self.place(result)}\n{text}\nmemref.store {last}, {self.place(result)}"
        return self.around(result.dims, result, text) if result.dims else f"scf.execute_region {{\n{text}\nscf.yield\n}}"  # fmt: skip


def random_body(seed, name):
    writer = Writer(seed)
    for _ in range(writer.random.integers(1, 5)):
        writer.pick([writer.statement, writer.statement, writer.product])()
    returned = [one for one in writer.made[:-1] if writer.random.random() < 0.3] + writer.made[-1:]
    for index, one in enumerate(returned):
        writer.lines.append(f"memref.copy {one.name}, %out{index} : {writer.type(one)} to {writer.type(one)}")  # fmt: skip
    parameters = ", ".join(f"{one.name}: {writer.type(one)}" for one in writer.inputs)
    outs = ", ".join(f"%out{index}: {writer.type(one)}" for index, one in enumerate(returned))
    numbers = {"c0": 0, "c1": 1} | {f"size_{dim}": size for dim, size in writer.sizes.items()}
    lines = [f"%{key} = arith.constant {number} : index" for key, number in numbers.items()]
    body = "\n".join([*lines, *writer.lines, "kernel.return"])
    text = f"kernel.func @{name}({parameters}) outs({outs}) {{\n{body}\n}}\n"
    values = [
        [np.array(one.value, order="C") for one in side] for side in (writer.inputs, returned)
    ]
    return Body(text, *values)


def module(seeds):
    """The calls of some bodies, for `kernel_calls`, and the bodies' text."""
    bodies = {f"seed{seed}": random_body(seed, f"seed{seed}") for seed in seeds}
    calls = [(name, body.inputs, body.results) for name, body in bodies.items()]
    return calls, "".join(body.text for body in bodies.values())
