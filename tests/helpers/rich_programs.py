"""Random programs with counts, several tensors, run-time roots, reducers and requests.

Their steps nest within the loops, branches and calls of programs.py, and those within theirs.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jobs import ELEMENTS, REDUCTIONS, Job, tensor
from programs import I32, Generator, Scope, only

Array = np.ndarray[Any, Any]
# From what each rank holds to what each then holds.
Model = Callable[[list[Array]], list[Array]]
Step = tuple[str, str, Model]
# From each rank's tensors to each rank's results.
JointModel = Callable[[list[list[Array]]], list[list[Array]]]

IN_PLACE = ["allreduce", "reduce", "scan", "bcast"]
SPLITTING = ["scatter", "reduce_scatter", "alltoall"]
JOINING = ["allgather", "gather", "alltoall"]
REDUCING = ["allreduce", "reduce", "scan", "reduce_scatter"]
ROOTED = ["reduce", "bcast", "gather", "scatter"]
# The last op of each case in turn.
ENDINGS = [*IN_PLACE, *SPLITTING, *JOINING, "messages"]


@dataclass
class Reducer:
    """`name` stands in front of an op's operands, and `region` after its types."""

    name: str
    region: str
    combine: Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]

    def fold(self, held: Sequence[Sequence[Array]]) -> list[Array]:
        return [np.asarray(one) for one in functools.reduce(self.combine, held)]


@dataclass
class Pending:
    """Writes the ops that start some communication, and those that wait for it."""

    requests: int
    start: Callable[[str, list[str]], str]
    wait: Callable[[list[str], str, str], str]
    model: Model


def types(arrays: Sequence[Array]) -> str:
    return ", ".join(map(tensor, arrays))


def scalar(like: Array) -> str:
    return tensor(np.zeros((), like.dtype))


def zero(name: str, like: Array) -> str:
    return f"""{name}.i = stablehlo.constant dense<0> : {I32}
        {name} = stablehlo.convert {name}.i : ({I32}) -> {scalar(like)}\n"""


def resized(array: Array, axis: int, length: int) -> Array:
    """Cut short along an axis, or padded with zeros."""
    padding = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    return np.concatenate([array, padding], axis).take(range(length), axis)


def cut(array: Array, axis: int, counts: Sequence[int]) -> list[Array]:
    return np.split(array, np.cumsum(counts), axis)[:-1]


def named(name: str) -> Reducer:
    return Reducer(name, "", lambda low, high: list(map(REDUCTIONS[name], low, high)))


def last_nonzero(v: str, like: Array) -> Reducer:
    t = scalar(like)
    region = f"""reducer({v}.a: {t}, {v}.b: {t}) {{ {zero(f"{v}.zero", like)}
        {v}.set = stablehlo.compare NE, {v}.b, {v}.zero : ({t}, {t}) -> tensor<i1>
        {v}.c = stablehlo.select {v}.set, {v}.b, {v}.a : tensor<i1>, {t}
        stablehlo.return {v}.c : {t} }}"""
    return Reducer("", region, lambda low, high: [np.where(high[0] != 0, high[0], low[0])])


def argmax(v: str) -> Reducer:
    """Of equal values, the lowest rank's wins."""
    f = "tensor<f32>"
    region = f"""reducer({v}.a: {f}, {v}.i: {I32}, {v}.b: {f}, {v}.j: {I32}) {{
        {v}.more = stablehlo.compare GT, {v}.b, {v}.a : ({f}, {f}) -> tensor<i1>
        {v}.c = stablehlo.select {v}.more, {v}.b, {v}.a : tensor<i1>, {f}
        {v}.k = stablehlo.select {v}.more, {v}.j, {v}.i : tensor<i1>, {I32}
        stablehlo.return {v}.c, {v}.k : {f}, {I32} }}"""

    def combine(low: Sequence[Array], high: Sequence[Array]) -> list[Array]:
        return [np.where(high[0] > low[0], b, a) for a, b in zip(low, high, strict=True)]

    return Reducer("", region, combine)


def composition(v: str, like: Array) -> Reducer:
    """Whole tensors that stand for x -> a * x + b. A missing, repeated or misplaced rank shows."""
    t = tensor(like)
    region = f"""reducer({v}.a: {t}, {v}.b: {t}, {v}.c: {t}, {v}.d: {t}) {{
        {v}.ac = stablehlo.multiply {v}.a, {v}.c : {t}
        {v}.bc = stablehlo.multiply {v}.b, {v}.c : {t}
        {v}.sum = stablehlo.add {v}.bc, {v}.d : {t}
        stablehlo.return {v}.ac, {v}.sum : {t}, {t} }}"""
    return Reducer("", region, lambda low, high: [low[0] * high[0], low[1] * high[0] + high[1]])


def in_place(op: str, reducer: Reducer, root: int, held: list[list[Array]]) -> list[list[Array]]:
    size = len(held)
    if op == "bcast":
        return [held[root]] * size
    if op == "scan":
        return [reducer.fold(held[: rank + 1]) for rank in range(size)]
    if op == "allreduce":
        return [reducer.fold(held)] * size
    by_tensor = [only(root, one, size) for one in reducer.fold(held)]
    return [list(results) for results in zip(*by_tensor, strict=True)]


@dataclass
class Blocks:
    """An op that cuts or joins. Each rank's operands and results are padded to the longest."""

    op: str
    split_axis: int
    concat_axis: int
    # By rank. The rows are all alike, but for an alltoall along one axis.
    split_counts: list[list[int]]
    concat_counts: list[list[int]]

    def has_one_axis(self) -> bool:
        return self.op == "alltoall" and self.split_axis == self.concat_axis

    def operand_lengths(self, rank: int) -> dict[int, int]:
        lengths = {self.concat_axis: self.concat_counts[rank][rank]} if self.op in JOINING else {}
        if self.op in SPLITTING:
            lengths[self.split_axis] = sum(self.split_counts[rank])
        return lengths

    def result_lengths(self, rank: int) -> dict[int, int]:
        lengths = {self.split_axis: self.split_counts[rank][rank]} if self.op in SPLITTING else {}
        if self.op in JOINING:
            lengths[self.concat_axis] = sum(self.concat_counts[rank])
        return lengths

    def longest(self, lengths: Callable[[int], dict[int, int]]) -> dict[int, int]:
        by_rank = [lengths(rank) for rank in range(len(self.split_counts))]
        return {axis: max(one[axis] for one in by_rank) for axis in by_rank[0]}

    def attributes(self, rank: int, is_uneven: bool) -> dict[str, object]:
        split, concat = self.split_counts[rank], self.concat_counts[rank]
        if self.op == "alltoall":
            axes = {"split_axis": self.split_axis, "concat_axis": self.concat_axis}
            counts = {"split_counts": split, "concat_counts": concat}
        elif self.op in SPLITTING:
            axes, counts = {"axis": self.split_axis}, {"counts": split}
        else:
            axes, counts = {"axis": self.concat_axis}, {"counts": concat}
        return {**axes, **counts} if is_uneven else {**axes}

    def move(self, xs: list[Array], root: int) -> list[Array]:
        """For a reduce_scatter, `xs` is already reduced."""
        ranks = range(len(xs))
        xs = [fitted(x, self.operand_lengths(rank)) for rank, x in enumerate(xs)]
        if self.op == "alltoall":
            sent = [cut(xs[rank], self.split_axis, self.split_counts[rank]) for rank in ranks]
            results = [np.concatenate([row[to] for row in sent], self.concat_axis) for to in ranks]
        elif self.op in SPLITTING:
            results = cut(xs[root], self.split_axis, self.split_counts[0])
        else:
            joined = np.concatenate(xs, self.concat_axis)
            results = only(root, joined, len(xs)) if self.op == "gather" else [joined] * len(xs)
        return [fitted(result, self.longest(self.result_lengths)) for result in results]


def fitted(array: Array, lengths: dict[int, int]) -> Array:
    for axis, length in lengths.items():
        array = resized(array, axis, length)
    return array


class RichGenerator(Generator):
    def program(self, cases: int) -> tuple[str, str, list[Any], list[Any]]:
        """A case takes some arrays through steps of their own, and then all through one op."""
        lines: list[str] = []
        inputs: list[list[Array]] = []
        expected: list[list[Array]] = []
        for index in range(cases):
            scope, op = self.scope(equal=True), ENDINGS[index % len(ENDINGS)]
            blocks = self.blocks(op, len(scope.groups[0])) if op in SPLITTING + JOINING else None
            reducer, by_tensor = self.operands(op, blocks)
            xs, held = [], []
            for arrays in by_tensor:
                text, x, model = self.step(f"%x{len(inputs)}", arrays[0], 2)
                lines.append(text)
                inputs.append(arrays)
                xs.append(x)
                with np.errstate(all="ignore"):
                    held.append(model(arrays))
            like = [arrays[0] for arrays in by_tensor]
            ys = [f"%y{len(expected) + at}" for at in range(len(xs) + (op == "messages"))]
            if op == "messages":
                text, finish = self.messages(xs, ys, like, scope)
            else:
                text, finish = self.collective(op, xs, ys, like, scope, reducer, blocks)
            lines.append(text)
            results: dict[int, list[Array]] = {}
            for group in scope.groups:
                with np.errstate(all="ignore"):
                    given = finish([[arrays[rank] for arrays in held] for rank in group])
                results |= zip(group, given, strict=True)
            expected += [[results[rank][at] for rank in sorted(results)] for at in range(len(ys))]
        ins, outs = (list(zip(*side, strict=True)) for side in (inputs, expected))
        return "\n".join(lines), "".join(self.functions), ins, outs

    def blocks(self, op: str, size: int) -> Blocks:
        axes = self.random.integers(2, size=2).tolist()
        if self.random.random() < 0.25:
            counts = np.full((2, size), self.pick([1, 2]))
        else:
            counts = self.random.choice([0, 1, 2, 3, 3, 11], (2, size))
        split, concat = ([row.tolist()] * size for row in counts)
        blocks = Blocks(op, axes[0], axes[1], split, concat)
        if blocks.has_one_axis():
            sent = self.random.choice([0, 1, 2, 5], (size, size))
            blocks.split_counts, blocks.concat_counts = sent.tolist(), sent.T.tolist()
        return blocks

    def operands(self, op: str, blocks: Blocks | None) -> tuple[Reducer, list[list[Array]]]:
        """An op's reducer, and for each of its tensors every rank's array."""

        def shape() -> list[int]:
            dims = [self.pick([1, 2, 3]) for _ in range(self.pick([2, 3] if blocks else [0, 1, 2]))]
            if dims and self.random.random() < 0.2:
                dims[-1] = 1201
            for axis, length in (blocks.longest(blocks.operand_lengths) if blocks else {}).items():
                dims[axis] = length
            return dims

        kind = self.pick(["named", "argmax", "composition"]) if op in REDUCING else "none"
        if kind == "argmax":
            dims = shape()
            return argmax(self.name()), [self.values("f4", dims), self.values("i4", dims)]
        if kind == "composition":
            dims = shape()
            pair = [self.values("u4", dims), self.values("u4", dims)]
            return composition(self.name(), pair[0][0]), pair
        dtypes = [t for name, t in ELEMENTS.items() if kind == "none" or not name.startswith("f8")]
        by_tensor = [self.values(self.pick(dtypes), shape()) for _ in range(self.pick([1, 2, 3]))]
        return named(self.pick(["sum", "prod", "min", "max"])), by_tensor

    def root(self, scope: Scope) -> tuple[str, str, int]:
        """The text that computes a root, its name, and a number that is it modulo the size."""
        v, number = self.name(), int(self.random.integers(100))
        text = f"""{v}.size = mpi.comm_size {scope.braces()} : {I32}
            {v}.number = stablehlo.constant dense<{number}> : {I32}
            {v} = stablehlo.remainder {v}.number, {v}.size : {I32}\n"""
        return text, v, number

    def collective(
        self,
        op: str,
        xs: list[str],
        ys: list[str],
        like: list[Array],
        scope: Scope,
        reducer: Reducer,
        blocks: Blocks | None,
    ) -> tuple[str, JointModel]:
        size = len(scope.groups[0])
        text, root_name, number = self.root(scope)
        root, is_traced = number % size, self.random.random() < 0.6
        root_operand = f"root {root_name}" if op in ROOTED and is_traced else ""
        settings: dict[str, object] = {"root": root} if op in ROOTED and not is_traced else {}
        name, region = (reducer.name, reducer.region) if op in REDUCING else ("", "")

        def write(xs: list[str], ys: list[str], signature: str, more: dict[str, object]) -> str:
            operands = f"{', '.join(xs)} {root_operand} {scope.braces(**settings, **more)}"
            return f"{', '.join(ys)} = mpi.{op} {name} {operands} : {signature} {region}\n"

        if blocks is None:
            model = functools.partial(in_place, op, reducer, root)
            return text + write(xs, ys, types(like), {}), model

        def move(held: list[list[Array]]) -> list[list[Array]]:
            if op in REDUCING:
                held = [reducer.fold(held)] * size
            by_tensor = [blocks.move(list(one), root) for one in zip(*held, strict=True)]
            return [list(results) for results in zip(*by_tensor, strict=True)]

        padded = move([like] * size)[0]
        counts = [blocks.split_counts[0], blocks.concat_counts[0]]
        is_even = all(len(set(one)) == 1 for one in counts) and not blocks.has_one_axis()
        if is_even or (self.random.random() < 0.5 and not blocks.has_one_axis()):
            signature = f"{types(like)} -> {types(padded)}"
            return text + write(xs, ys, signature, blocks.attributes(0, not is_even)), move

        # Each rank takes a branch whose blocks have exactly its counts.
        v, branches = self.name(), []
        for rank in range(size):
            own = [fitted(one, blocks.operand_lengths(rank)) for one in like]
            got = [fitted(one, blocks.result_lengths(rank)) for one in padded]
            ins, outs, ends = ([self.name() for _ in xs] for _ in range(3))
            branch = "".join(map(self.shortened, ins, xs, like, own))
            branch += write(
                ins, outs, f"{types(own)} -> {types(got)}", blocks.attributes(rank, True)
            )
            branch += "".join(map(self.padded, ends, outs, got, padded))
            branches.append(f"{{ {branch} stablehlo.return {', '.join(ends)} : {types(padded)} }}")
        text += f"""{v} = mpi.comm_rank {scope.braces()} : {I32}
            {", ".join(ys)} = "stablehlo.case"({v}) ({", ".join(branches)})
              : ({I32}) -> ({types(padded)})"""
        return text, move

    def shortened(self, y: str, x: str, long: Array, short: Array) -> str:
        ranges = ", ".join(f"0:{dim}" for dim in short.shape)
        return f"{y} = stablehlo.slice {x} [{ranges}] : ({tensor(long)}) -> {tensor(short)}\n"

    def padded(self, y: str, x: str, short: Array, long: Array) -> str:
        none, high = [0] * short.ndim, np.subtract(long.shape, short.shape).tolist()
        return f"""{zero(f"{y}.zero", short)}
            {y} = stablehlo.pad {x}, {y}.zero, low = {none}, high = {high}, interior = {none}
              : ({tensor(short)}, {scalar(short)}) -> {tensor(long)}\n"""

    def ring(self, v: str, scope: Scope) -> str:
        """Computes `v.next` and `v.previous`."""
        return f"""{v}.one = stablehlo.constant dense<1> : {I32}
            {v}.rank = mpi.comm_rank {scope.braces()} : {I32}
            {v}.size = mpi.comm_size {scope.braces()} : {I32}
            {v}.after = stablehlo.add {v}.rank, {v}.one : {I32}
            {v}.next = stablehlo.remainder {v}.after, {v}.size : {I32}
            {v}.around = stablehlo.add {v}.rank, {v}.size : {I32}
            {v}.before = stablehlo.subtract {v}.around, {v}.one : {I32}
            {v}.previous = stablehlo.remainder {v}.before, {v}.size : {I32}\n"""

    def messages(
        self, xs: list[str], ys: list[str], like: list[Array], scope: Scope
    ) -> tuple[str, JointModel]:
        """Round a ring, with a status. A reducer runs meanwhile, whose messages `any_tag` must leave."""
        v, tag = self.name(), int(self.random.integers(1000))
        receive = scope.braces(any_tag="true", tensors=len(xs))
        region = last_nonzero(v, np.zeros((), "i4")).region
        text = f"""{self.ring(v, scope)}
            {v}.got = mpi.irecv from {v}.previous {receive}
            {v}.unused = mpi.scan {v}.rank {scope.braces()} : {I32} {region}
            {v}.sent = mpi.isend {", ".join(xs)} to {v}.next {scope.braces(tag=tag)} : {types(like)}
            {", ".join(ys)} = mpi.wait {v}.got {{status}} : {types(like)}, tensor<2xi32>
            mpi.wait {v}.sent"""

        def model(held: list[list[Array]]) -> list[list[Array]]:
            sources = [(rank - 1) % len(held) for rank in range(len(held))]
            return [[*held[source], np.array([source, tag], "i4")] for source in sources]

        return text, model

    def step(self, x: str, like: Array, depth: int) -> Step:
        own = [self.reduced, self.rooted, self.across_calls, self.across_trips, self.half_blocking]
        nested = (
            [self.overlapped, self.sequence, self.loop, self.branch, self.call] if depth else []
        )
        step: Step = self.pick([*own, *nested])(x, like, depth - 1)
        return step

    def reduced(self, x: str, like: Array, depth: int) -> Step:
        op, y = self.pick(["allreduce", "reduce", "scan"]), self.name()
        return self.one_in_place(op, last_nonzero(y, like), x, y, like)

    def rooted(self, x: str, like: Array, depth: int) -> Step:
        name, _ = self.reduction(like, False)
        op = self.pick(["bcast", "reduce"]) if name else "bcast"
        return self.one_in_place(op, named(name if op == "reduce" else ""), x, self.name(), like)

    def one_in_place(self, op: str, reducer: Reducer, x: str, y: str, like: Array) -> Step:
        """The groups may differ in size, and so in their roots."""
        scope = self.scope()
        text, root, number = self.root(scope)
        operands = f"{x} root {root}" if op in ROOTED else x
        text += f"{y} = mpi.{op} {reducer.name} {operands} {scope.braces()} : {tensor(like)}"

        def model(xs: list[Array]) -> list[Array]:
            return [one for (one,) in in_place(op, reducer, number % len(xs), [[x] for x in xs])]

        return f"{text} {reducer.region}", y, scope.map(model)

    def pending(self, like: Array) -> Pending:
        """An allreduce, or a shift round a ring."""
        scope, t, (name, fold) = self.scope(), tensor(like), self.reduction(like, False)
        if name and self.random.random() < 0.4:
            return Pending(
                1,
                lambda x, rs: f"{rs[0]} = mpi.iallreduce {name} {x} {scope.braces()} : {t}\n",
                lambda rs, overlap, y: f"{y} = mpi.wait {rs[0]} {overlap} : {t}\n",
                scope.map(lambda xs: [fold(xs)] * len(xs)),
            )
        tag, any_source = self.random.integers(1 << 30), self.pick(["true", "false"])
        sends_first, waits_for_send_first = self.random.random(2) < 0.5

        def start(x: str, rs: list[str]) -> str:
            v, settings = self.name(), scope.braces(tag=tag, any_source=any_source)
            receive = f"{rs[0]} = mpi.irecv from {v}.previous {settings}\n"
            send = f"{rs[1]} = mpi.isend {x} to {v}.next {scope.braces(tag=tag)} : {t}\n"
            return self.ring(v, scope) + (send + receive if sends_first else receive + send)

        def wait(rs: list[str], overlap: str, y: str) -> str:
            receive, send = f"{y} = mpi.wait {rs[0]} {overlap} : {t}\n", f"mpi.wait {rs[1]}\n"
            return send + receive if waits_for_send_first else receive + send

        return Pending(2, start, wait, scope.map(lambda xs: xs[-1:] + xs[:-1]))

    def requests(self, pending: Pending) -> list[str]:
        return [self.name() for _ in range(pending.requests)]

    def overlapped(self, x: str, like: Array, depth: int) -> Step:
        """Another step runs between the start and the wait, and XLA may give it the buffer of `x`."""
        pending, y = self.pending(like), self.name()
        requests, (between, z, _) = self.requests(pending), self.step(x, like, depth)
        wait = pending.wait(requests, f"overlapping({z} : {tensor(like)})", y)
        return f"{pending.start(x, requests)}{between}\n{wait}", y, pending.model

    def across_calls(self, x: str, like: Array, depth: int) -> Step:
        pending, y, t = self.pending(like), self.name(), tensor(like)
        inner, outer = self.requests(pending), ", ".join(self.requests(pending))
        numbers = ", ".join([I32] * pending.requests)
        parameters = ", ".join(f"{request}: {I32}" for request in inner)
        self.functions.append(
            f"""func.func private @start{y[1:]}(%x: {t}) -> ({numbers}) {{
              {pending.start("%x", inner)} return {", ".join(inner)} : {numbers} }}
            func.func private @wait{y[1:]}({parameters}) -> {t} {{
              {pending.wait(inner, "", "%y")} return %y : {t} }}\n"""
        )
        text = f"""{outer} = func.call @start{y[1:]}({x}) : ({t}) -> ({numbers})
            {y} = func.call @wait{y[1:]}({outer}) : ({numbers}) -> {t}"""
        return text, y, pending.model

    def across_trips(self, x: str, like: Array, depth: int) -> Step:
        """Each trip waits for what the one before has started."""
        pending, y, trips = self.pending(like), self.name(), self.random.integers(4)
        first, carried, following, last = (self.requests(pending) for _ in range(4))
        state = ", ".join(f"{a} = {b}" for a, b in zip(carried, first, strict=True))
        numbers = ", ".join([I32] * (1 + pending.requests))
        text = "".join(f"{y}.c{n} = stablehlo.constant dense<{n}> : {I32}\n" for n in range(4))
        text += f"""{pending.start(x, first)}
            {y}.end, {", ".join(last)} = stablehlo.while({y}.i = {y}.c0, {state}) : {numbers}
            cond {{
              {y}.go = stablehlo.compare LT, {y}.i, {y}.c{trips} : ({I32}, {I32}) -> tensor<i1>
              stablehlo.return {y}.go : tensor<i1>
            }} do {{
              {pending.wait(carried, "", f"{y}.x")} {pending.start(f"{y}.x", following)}
              {y}.j = stablehlo.add {y}.i, {y}.c1 : {I32}
              stablehlo.return {y}.j, {", ".join(following)} : {numbers}
            }}
            {pending.wait(last, "", y)}"""

        def model(xs: list[Array]) -> list[Array]:
            return functools.reduce(lambda xs, _: pending.model(xs), range(trips + 1), xs)

        return text, y, model

    def half_blocking(self, x: str, like: Array, depth: int) -> Step:
        """Round a ring, with a request on one side of each message."""
        scope, y, t = self.scope(), self.name(), tensor(like)
        settings = scope.braces(tag=self.random.integers(1 << 30))
        receives_blocking = f"""{y}.request = mpi.isend {x} to {y}.next {settings} : {t}
            {y} = mpi.recv from {y}.previous {settings} : {t}
            mpi.wait {y}.request"""
        sends_blocking = f"""{y}.request = mpi.irecv from {y}.previous {settings}
            mpi.send {x} to {y}.next {settings} : {t}
            {y} = mpi.wait {y}.request : {t}"""
        text = self.ring(y, scope) + self.pick([receives_blocking, sends_blocking])
        return text, y, scope.map(lambda xs: xs[-1:] + xs[:-1])


def check_rich_program(job: Job, seed: int, ranks: int, **options: Any) -> None:
    body, functions, inputs, expected = RichGenerator(seed, ranks).program(len(ENDINGS))
    job.check(body, inputs, expected, functions, **options)
