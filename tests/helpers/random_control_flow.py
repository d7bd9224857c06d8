"""Random nests of loops and branches around parallel loops, reductions and serial accesses.

They compute on integers, so every platform must give the same results.
"""

import itertools

import numpy as np

# For a warp, for one block, and for launches of their own.
SIZES = [20, 1100, 17_000, 17_000]


class Writer:
    """Each statement takes a state and gives the next: a number, and two buffers that may be swapped."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.size = self.pick(SIZES)
        self.line = f"memref<{self.size}xi64>"
        self.types = f"i64, {self.line}, {self.line}"
        self.lines = []
        self.names = (f"%v{number}" for number in itertools.count())

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def value(self, op):
        name = next(self.names)
        self.lines.append(f"{name} = {op}")
        return name

    def below(self, number, bound):
        """An index that the data decides."""
        limit = self.value(f"arith.constant {bound} : i64")
        rest = self.value(f"arith.remui {number}, {limit} : i64")
        return self.value(f"arith.index_cast {rest} : i64 to index")

    def mix(self, one, other):
        scaled = self.value(f"arith.muli {one}, %factor : i64")
        high = self.value(f"arith.shrui {scaled}, %seven : i64")
        return self.value(f"arith.addi {high}, {other} : i64")

    def block(self, state, depth):
        plain = [self.reverse, self.reverse, self.reduce, self.dot, self.poke, self.swap]
        nesting = [self.branch, self.switch, self.counted, self.counted, self.until]
        for _ in range(self.random.integers(1, 4)):
            if depth and self.random.random() < 0.25 * depth:
                state = self.pick(nesting)(state, depth - 1)
            else:
                state = self.pick(plain)(*state)
        return state

    def reverse(self, number, source, target):
        """Sometimes by way of a buffer of its own, whose shape may be dynamic."""
        between, kind = target, self.line
        way = self.pick(["direct"] * 5 + ["alloc", "alloca", "dynamic"])
        if way == "dynamic":
            size = self.value(f"arith.addi %n, {self.below(number, 2)} : index")
            between, kind = self.value(f"memref.alloc({size}) : memref<?xi64>"), "memref<?xi64>"
        elif way != "direct":
            between = self.value(f"memref.{way}() : {kind}")
        self.lines.append("scf.forall (%i) in (%n) {")
        at = self.value("arith.subi %last, %i : index")
        new = self.mix(self.value(f"memref.load {source}[{at}] : {self.line}"), number)
        self.lines.append(f"memref.store {new}, {between}[%i] : {kind}\n}}")
        if way != "direct":
            self.lines.append("scf.forall (%i) in (%n) {")
            at = self.value("arith.subi %last, %i : index")
            new = self.value(f"memref.load {between}[{at}] : {kind}")
            self.lines.append(f"memref.store {new}, {target}[%i] : {self.line}\n}}")
        return number, source, target

    def reduce(self, number, source, target):
        """The second keeps the last odd term, so its order matters."""
        odd = "%is_odd = arith.trunci %q : i64 to i1 %r = arith.select %is_odd, %q, %p : i64"
        total = self.value(f"""scf.parallel (%i) = (%c0) to (%n) step (%c1) init ({number}) -> i64 {{
          %term = memref.load {self.pick([source, target])}[%i] : {self.line}
          scf.reduce(%term : i64) {{
          ^bb0(%p: i64, %q: i64):
            {self.pick(["%r = arith.xori %p, %q : i64", odd])}
            scf.reduce.return %r : i64
          }}
        }}""")
        return self.mix(number, total), source, target

    def dot(self, number, source, target):
        self.lines.append(f"linalg.dot ins({source}, {target} : {self.line}, {self.line}) outs(%sum : memref<i64>)")  # fmt: skip
        return self.mix(number, self.value("memref.load %sum[] : memref<i64>")), source, target

    def poke(self, number, source, target):
        place = f"{self.pick([source, target])}[{self.below(number, self.size)}]"
        if self.random.random() < 0.5:
            old = self.value(
                f"memref.atomic_rmw addi {number}, {place} : (i64, {self.line}) -> i64"
            )
        else:
            old = self.value(f"memref.load {place} : {self.line}")
            self.lines.append(f"memref.store {number}, {place} : {self.line}")
        return self.mix(number, old), source, target

    def swap(self, number, source, target):
        return number, target, source

    def begin(self, op):
        """Opens an op whose results are a state."""
        name = next(self.names)
        self.lines.append(f"{name}:3 = {op}")
        return [f"{name}#{at}" for at in range(3)]

    def region(self, state, depth, then=""):
        self.lines.append("{")
        state = self.block(state, depth)
        self.lines.append(f"scf.yield {', '.join(state)} : {self.types}\n}} {then}")

    def branch(self, state, depth):
        condition = self.value(f"arith.trunci {state[0]} : i64 to i1")
        results = self.begin(f"scf.if {condition} -> ({self.types})")
        self.region(state, depth, "else")
        self.region(state, depth)
        return results

    def switch(self, state, depth):
        results = self.begin(f"scf.index_switch {self.below(state[0], 3)} -> {self.types}\ncase 2")
        for then in ["case 0", "default", ""]:
            self.region(state, depth, then)
        return results

    def carried(self, state):
        names = [next(self.names) for _ in state]
        return names, ", ".join(map(" = ".join, zip(names, state, strict=True)))

    def counted(self, state, depth):
        trips = self.below(state[0], 4) if self.random.random() < 0.3 else self.pick(["%c2", "%c3"])
        names, carried = self.carried(state)
        results = self.begin(f"scf.for {next(self.names)} = %c0 to {trips} step %c1 iter_args({carried}) -> ({self.types})")  # fmt: skip
        self.region(names, depth)
        return results

    def until(self, state, depth):
        """It counts its trips in memory, and ends after three at most."""
        count = self.value("memref.alloca() : memref<index>")
        self.lines.append(f"memref.store %c0, {count}[] : memref<index>")
        names, carried = self.carried(state)
        results = self.begin(f"scf.while ({carried}) : ({self.types}) -> ({self.types}) {{")
        state = self.block(names, 0)
        trips = self.value(f"memref.load {count}[] : memref<index>")
        more = self.value(f"arith.addi {trips}, %c1 : index")
        self.lines.append(f"memref.store {more}, {count}[] : memref<index>")
        goes_on = self.value(f"arith.cmpi ult, {trips}, {self.below(state[0], 4)} : index")
        names = [next(self.names) for _ in state]
        self.lines += [
            f"scf.condition({goes_on}) {', '.join(state)} : {self.types}\n}} do {{",
            f"^bb0({names[0]}: i64, {names[1]}: {self.line}, {names[2]}: {self.line}):",
        ]
        self.lines.append(f"scf.yield {', '.join(self.block(names, depth))} : {self.types}\n}}")
        return results


def random_body(seed, name):
    """A call for `kernel_calls`, whose results have only the right types, and the body's text."""
    writer = Writer(seed)
    nest = writer.pick([writer.branch, writer.switch, writer.counted, writer.until])
    number, _, _ = writer.block(nest(("%start", "%a", "%b"), 2), 1)
    line, size = writer.line, writer.size
    indices = {"c0": 0, "c1": 1, "c2": 2, "c3": 3, "n": size, "last": size - 1}
    lines = [
        f"kernel.func @{name}(%x: {line}, %start: i64) outs(%a: {line}, %b: {line}, %sum: memref<i64>, %end: memref<i64>) {{",
        *(f"%{key} = arith.constant {index} : index" for key, index in indices.items()),
        "%factor = arith.constant 6364136223846793005 : i64\n%seven = arith.constant 7 : i64",
        f"memref.copy %x, %a : {line} to {line}",
        *writer.lines,
        f"memref.store {number}, %end[] : memref<i64>\nkernel.return\n}}\n",
    ]
    x = writer.random.integers(0, 2**62, size)
    return (name, [x, x[1]], [x, x, x[0], x[0]]), "\n".join(lines)


def module(seeds):
    calls, texts = zip(*(random_body(seed, f"seed{seed}") for seed in seeds), strict=True)
    return calls, "".join(texts)
