"""Reads what XLA's CUDA compiler dumps of a module: its instructions, buffers and command buffers."""

import itertools
import re
from dataclasses import dataclass

OURS = ("hlolink_cuda_", "taichi_kernel_aot_call_gpu")
INSTRUCTION = re.compile(r"  (?:ROOT )?%(\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)")
CALLED = re.compile(r"(?:calls|body|condition|to_apply|\w+_computations?)=(\{.*?\}|%[\w.-]+)")
# From JAX 0.11 on, `%name#1` stands for an element of a tuple.
NAME = re.compile(r"%([\w.#-]+)")


@dataclass
class Instruction:
    name: str
    type: str
    opcode: str
    operands: list
    attributes: str

    @property
    def target(self):
        """That of a call of hlolink's, and else nothing."""
        found = re.search(r'custom_call_target="(\w+)"', self.attributes)
        return found[1] if found and found[1].startswith(OURS) else None

    @property
    def is_ordered(self):
        return bool(self.target) and "token[]" in self.type

    @property
    def callees(self):
        return NAME.findall(" ".join(CALLED.findall(self.attributes)))

    @property
    def aliases(self):
        """The pairs of a result and an operand that the call declares."""
        pairs = re.findall(r"\{(\d*)\}: \((\d+), \{\}\)", self.attributes)
        return {(int(result or 0), int(operand)) for result, operand in pairs}


@dataclass(frozen=True)
class Memory:
    allocation: int
    start: int
    end: int

    def overlaps(self, other):
        is_beside = max(self.start, other.start) >= min(self.end, other.end)
        return self.allocation == other.allocation and not is_beside


class Compiled:
    def __init__(self, folder):
        self.folder = folder
        # Each one's instructions, in the order in which they run.
        self.computations = {}
        for line in self.read("after_optimizations.txt").splitlines():
            if header := re.match(r"(?:ENTRY )?%(\S+) \(", line):
                instructions = self.computations[header[1]] = []
            elif found := INSTRUCTION.match(line):
                name, type, opcode, operands, attributes = found.groups()
                operands = NAME.findall(operands)
                instructions.append(Instruction(name, type, opcode, operands, attributes))
        self.instructions = {one.name: one for each in self.computations.values() for one in each}
        self.calls = [one for one in self.instructions.values() if one.target]
        self.memory = self.read_memory()

    def read(self, ending):
        return "".join(path.read_text() for path in self.folder.glob(f"*{ending}"))

    def read_memory(self):
        """By the name of an instruction, with `#` and an index for each level of its tuple."""
        of_values = {}
        for line in self.read("buffer-assignment.txt").splitlines():
            if found := re.match(r"allocation (\d+):", line):
                allocation = int(found[1])
            elif found := re.match(r" value: <(\d+) .*?size=(\d+),offset=(\d+)", line):
                value, size, start = map(int, found.groups())
                of_values[value] = Memory(allocation, start, start + size)
        listed = re.findall(r"^<(\d+) .*\n positions:\n((?:  .*\n)+)", self.read("assignment-values.txt"), re.M)  # fmt: skip
        return {
            re.sub(r" \{|,", "#", position.strip()).rstrip("}#"): of_values[int(value)]
            for value, positions in listed
            for position in positions.splitlines()
        }

    def buffers(self, call):
        """The memory of a call's operands, and that of its results."""
        results = [call.name]
        if call.type.startswith("("):
            results = [f"{call.name}#{index}" for index in range(call.type.count("["))]
        return [[self.memory[name] for name in side] for side in (call.operands, results)]

    def command_buffers(self):
        """For each, the targets of the calls that it holds."""
        pairs = re.findall(r'annotation: "(.*)"\s+thunk_id: (\d+)', self.read("thunk_metadata.txt"))
        names = {int(number): name for name, number in pairs}
        found, depth = [], None
        for line in self.read("thunk_sequence_after_thunk_passes.txt").splitlines():
            if not (thunk := re.match(r"( *)(\d+): (\w+)", line)):
                continue
            if depth is not None and len(thunk[1]) > depth:
                if thunk[3] == "kCustomCall":
                    found[-1].append(self.instructions[names[int(thunk[2])]].target)
            elif thunk[3] == "kCommandBuffer":
                found.append([])
                depth = len(thunk[1])
            else:
                depth = None
        return [[target for target in targets if target] for targets in found]

    def faults(self):
        fused = list(self.fused_calls())
        # Within a fusion, XLA assigns no buffers.
        return fused or [*self.breaks_in_the_chain(), *self.overlaps(), *self.wrongly_recorded()]

    def fused_calls(self):
        for fusion in self.instructions.values():
            for callee in fusion.callees if fusion.opcode == "fusion" else []:
                for call in self.computations[callee]:
                    if call.target:
                        yield f"{call.name} is fused into {fusion.name}"

    def breaks_in_the_chain(self):
        for instructions in self.computations.values():
            ordered = filter(self.holds_an_ordered_call, instructions)
            for earlier, later in itertools.pairwise(ordered):
                if earlier.name not in self.tokens_before(later):
                    yield f"{later.name} does not take the token of {earlier.name}"

    def holds_an_ordered_call(self, instruction):
        inner = (one for callee in instruction.callees for one in self.computations[callee])
        return instruction.is_ordered or any(map(self.holds_an_ordered_call, inner))

    def tokens_before(self, instruction):
        """The instructions from which a token leads to this one."""
        found, pending = set(), [instruction]
        while pending:
            for operand in pending.pop().operands:
                name = operand.partition("#")[0]
                if name not in found and "token[]" in self.instructions[name].type:
                    found.add(name)
                    pending.append(self.instructions[name])
        return found

    def overlaps(self):
        """What the runtime would refuse."""
        for call in self.calls:
            operands, results = self.buffers(call)
            for index, result in enumerate(results):
                for other, operand in enumerate(operands):
                    is_declared = (index, other) in call.aliases and result == operand
                    if result.overlaps(operand) and not is_declared:
                        yield f"result {index} of {call.name} lies on operand {other}"
                if any(result.overlaps(earlier) for earlier in results[:index]):
                    yield f"result {index} of {call.name} lies on another"

    def wrongly_recorded(self):
        for target in itertools.chain(*self.command_buffers()):
            if target != "hlolink_cuda_launch":
                yield f"a command buffer holds {target}"
