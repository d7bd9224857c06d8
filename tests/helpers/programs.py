"""Random programs, each built together with a plain serial model of what every rank then holds."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from jobs import ELEMENTS, REDUCTIONS, tensor

I32 = "tensor<i32>"


@dataclass
class Scope:
    attribute: str
    groups: list

    def map(self, model):
        """Lifts a model of one communicator, from a list of arrays to a list, to the world."""

        def lifted(arrays):
            results = {}
            for group in self.groups:
                results |= zip(group, model([arrays[rank] for rank in group]), strict=True)
            return [np.asarray(results[rank]) for rank in range(len(arrays))]

        return lifted

    def braces(self, **attributes):
        listed = [f"{name} = {value}" for name, value in attributes.items()] + [self.attribute]
        return "{" + ", ".join(filter(None, listed)) + "}"


def only(root, array, size):
    return [array if rank == root else np.zeros_like(array) for rank in range(size)]


class Generator:
    """A step is MLIR that makes a value from `x`: its text, that value's name, and its model."""

    def __init__(self, seed, ranks):
        self.random, self.ranks = np.random.default_rng([seed, ranks]), ranks
        self.names, self.functions = itertools.count(), []

    def program(self, cases):
        """Gives the body, the functions, each rank's inputs and each rank's results."""
        lines, inputs, expected = [], [], []
        for index in range(cases):
            scope = self.scope(equal=True)
            arrays = self.arrays(len(scope.groups[0]))
            text, y, model = self.step(f"%x{index}", arrays[0], 3)
            last, z, finish = self.reshaping(y, arrays[0], scope)
            with np.errstate(all="ignore"):
                results = finish(model(arrays))
            lines += [
                text,
                last,
                f"%y{index} = stablehlo.optimization_barrier {z} : {tensor(results[0])}",
            ]
            inputs.append(arrays)
            expected.append(results)
        by_rank = [list(zip(*side, strict=True)) for side in (inputs, expected)]
        return "\n".join(lines), "".join(self.functions), *by_rank

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def name(self):
        return f"%v{next(self.names)}"

    def arrays(self, multiple):
        dtype = np.dtype(self.pick(list(ELEMENTS.values())))
        dims = [
            multiple * self.pick([0, 1, 1, 1, 2, 2, 3, 5])
            for _ in range(self.pick([0, 1, 1, 2, 2, 3]))
        ]
        if 0 < len(dims) < 3 and self.random.random() < 0.2:
            dims[-1] *= 1201
        return self.values(dtype, dims)

    def values(self, dtype, dims):
        """An array for each rank."""
        dtype, shape = np.dtype(dtype), (self.ranks, *dims)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            values = self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        else:
            # Sums and products of so few of these are exact in any order.
            real, imaginary = self.random.integers(-2, 3, (2, *shape))
            values = {"b": real > 0, "c": real + 1j * imaginary}.get(dtype.kind, real).astype(dtype)
        return list(map(np.asarray, values))

    def scope(self, equal=False):
        if self.random.random() < 0.5:
            return Scope("", [list(range(self.ranks))])
        ranks = self.random.permutation(self.ranks)
        if equal:
            cuts = self.pick([n for n in range(1, self.ranks + 1) if self.ranks % n == 0])
        else:
            cuts = [cut for cut in range(1, self.ranks) if self.random.random() < 0.3]
        groups = [group.tolist() for group in np.split(ranks, cuts)]
        return Scope(f"groups = {groups}", groups)

    def reduction(self, like, is_last):
        """Only a last op sums or multiplies floats, which would otherwise grow inexact."""
        if like.dtype.name.startswith("float8"):
            return None, None
        exact = (
            list(REDUCTIONS)
            if like.dtype.kind in "biu"
            else ["min", "max"] + ["sum", "prod"] * is_last
        )
        name = self.pick(exact)
        return name, lambda arrays: np.asarray(functools.reduce(REDUCTIONS[name], arrays))

    def step(self, x, like, depth):
        nested = [self.sequence, self.loop, self.branch, self.call] if depth else []
        return self.pick([self.in_place, self.in_place, self.shift, *nested])(x, like, depth - 1)

    def in_place(self, x, like, depth, is_last=False):
        scope, y, (name, fold) = self.scope(), self.name(), self.reduction(like, is_last)
        root = self.random.integers(min(map(len, scope.groups)))
        op, attributes, model = self.pick(
            [
                ("bcast", {"root": root}, lambda xs: [xs[root]] * len(xs)),
                (f"allreduce {name}", {}, lambda xs: [fold(xs)] * len(xs)),
                (f"reduce {name}", {"root": root}, lambda xs: only(root, fold(xs), len(xs))),
                (f"scan {name}", {}, lambda xs: [fold(xs[: r + 1]) for r in range(len(xs))]),
            ][: 4 if name else 1]
        )
        return (
            f"{y} = mpi.{op} {x} {scope.braces(**attributes)} : {tensor(like)}",
            y,
            scope.map(model),
        )

    def shift(self, x, like, depth):
        """To the next rank: round a ring with sendrecv, or down a line with send and recv."""
        scope, y, t, tag = self.scope(), self.name(), tensor(like), self.random.integers(1 << 31)
        text = f"""{y}.one = stablehlo.constant dense<1> : {I32}
            {y}.rank = mpi.comm_rank {scope.braces()} : {I32}
            {y}.size = mpi.comm_size {scope.braces()} : {I32}
            {y}.before = stablehlo.subtract {y}.rank, {y}.one : {I32}
            {y}.after = stablehlo.add {y}.rank, {y}.one : {I32}
            {y}.next = stablehlo.remainder {y}.after, {y}.size : {I32}\n"""
        if self.random.random() < 0.5:
            text += f"""{y}.around = stablehlo.add {y}.before, {y}.size : {I32}
                {y}.previous = stablehlo.remainder {y}.around, {y}.size : {I32}
                {y} = mpi.sendrecv {x} to {y}.next from {y}.previous {scope.braces(send_tag=tag, recv_tag=tag)} : {t} -> {t}"""
            return text, y, scope.map(lambda xs: xs[-1:] + xs[:-1])
        text += f"""{y}.nobody = stablehlo.constant dense<-1> : {I32}
            {y}.inside = stablehlo.compare LT, {y}.after, {y}.size : ({I32}, {I32}) -> tensor<i1>
            {y}.to = stablehlo.select {y}.inside, {y}.after, {y}.nobody : tensor<i1>, {I32}
            {y} = mpi.recv from {y}.before {scope.braces(tag=tag)} : {t}
            mpi.send {x} to {y}.to {scope.braces(tag=tag)} : {t}"""
        return text, y, scope.map(lambda xs: [np.zeros_like(like), *xs[:-1]])

    def sequence(self, x, like, depth):
        first, y, model = self.step(x, like, depth)
        second, z, then = self.step(y, like, depth)
        return f"{first}\n{second}", z, lambda xs: then(model(xs))

    def loop(self, x, like, depth):
        y, t, trips = self.name(), tensor(like), self.random.integers(4)
        body, z, model = self.step(f"{y}.x", like, depth)
        talk = self.pick(
            [
                "",
                f"mpi.barrier {self.scope().braces()}",
                f"{y}.unused = mpi.allreduce sum {y}.i : {I32}",
            ]
        )
        text = "".join(f"{y}.c{n} = stablehlo.constant dense<{n}> : {I32}\n" for n in range(4))
        text += f"""{y}.end, {y} = stablehlo.while({y}.i = {y}.c0, {y}.x = {x}) : {I32}, {t}
            cond {{ {talk}
              {y}.go = stablehlo.compare LT, {y}.i, {y}.c{trips} : ({I32}, {I32}) -> tensor<i1>
              stablehlo.return {y}.go : tensor<i1>
            }} do {{ {body}
              {y}.j = stablehlo.add {y}.i, {y}.c1 : {I32}
              stablehlo.return {y}.j, {z} : {I32}, {t}
            }}"""
        return text, y, lambda xs: functools.reduce(lambda xs, _: model(xs), range(trips), xs)

    def branch(self, x, like, depth):
        """The index is the number of ranks, which XLA cannot know. One too large takes the last branch."""
        y, t = self.name(), tensor(like)
        steps = [self.step(x, like, depth) for _ in range(self.pick([2, 3, 4]))]
        regions = ", ".join(f"{{ {text}\nstablehlo.return {z} : {t} }}" for text, z, _ in steps)
        text = f'{y}.size = mpi.comm_size : {I32}\n{y} = "stablehlo.case"({y}.size) ({regions}) : ({I32}) -> {t}'
        return text, y, steps[min(self.ranks, len(steps) - 1)][2]

    def call(self, x, like, depth):
        y, t, visibility = self.name(), tensor(like), self.pick(["private", "public"])
        body, z, model = self.step("%x", like, depth)
        self.functions.append(
            f"func.func {visibility} @{y[1:]}(%x: {t}) -> {t} {{ {body}\nreturn {z} : {t} }}\n"
        )
        return f"{y} = func.call @{y[1:]}({x}) : ({t}) -> {t}", y, model

    def reshaping(self, x, like, scope):
        if self.random.random() < 0.2:
            return self.in_place(x, like, 0, is_last=True)
        y, size, (name, fold) = self.name(), len(scope.groups[0]), self.reduction(like, True)
        root, (axis, other) = (
            self.random.integers(size),
            self.random.integers(max(like.ndim, 1), size=2),
        )

        def join(xs, axis):
            return np.concatenate(np.atleast_1d(*xs) if len(xs) > 1 else [np.atleast_1d(*xs)], axis)

        def transpose(xs):
            return [
                join([np.split(x, size, axis)[rank] for x in xs], other) for rank in range(size)
            ]

        op, attributes, model = self.pick(
            [
                ("allgather", {"axis": axis}, lambda xs: [join(xs, axis)] * size),
                (
                    "gather",
                    {"axis": axis, "root": root},
                    lambda xs: only(root, join(xs, axis), size),
                ),
                (
                    "scatter",
                    {"axis": axis, "root": root},
                    lambda xs: np.split(xs[root], size, axis),
                ),
                ("alltoall", {"split_axis": axis, "concat_axis": other}, transpose),
                (
                    f"reduce_scatter {name}",
                    {"axis": axis},
                    lambda xs: np.split(fold(xs), size, axis),
                ),
            ][: 2 if like.ndim == 0 else 5 if name else 4]
        )
        result = model([like] * size)[0]
        text = (
            f"{y} = mpi.{op} {x} {scope.braces(**attributes)} : {tensor(like)} -> {tensor(result)}"
        )
        return text, y, scope.map(model)


def check_random_program(job, seed, ranks, **options):
    body, functions, inputs, expected = Generator(seed, ranks).program(24)
    job.check(body, inputs, expected, functions, **options)
