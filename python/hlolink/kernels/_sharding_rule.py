"""A kernel's `sharding_rule`, and the dimensions of a call that it allows to be split."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax

WHOLE, LEADING = "_", "..."
EXAMPLE = "'rows _, _ -> rows'"

Names: TypeAlias = tuple[str | None, ...]
"""For each dimension of an array its name, or None if the kernel must see all of it."""


class Splits(NamedTuple):
    """Dimensions of one name have one size, and must be split alike."""

    inputs: tuple[Names, ...]
    outputs: tuple[Names, ...]

    def shard_types(self, shards: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, ...]:
        """The outputs' types for a device that has these parts of the inputs."""
        sizes = {
            name: size
            for names, shard in zip(self.inputs, shards, strict=True)
            for name, size in zip(names, shard.shape, strict=True)
            if name is not None
        }
        types = []
        for names, output in zip(self.outputs, outputs, strict=True):
            dims = zip(names, output.shape, strict=True)
            shape = tuple(whole if name is None else sizes[name] for name, whole in dims)
            types.append(jax.core.ShapedArray(shape, output.dtype))
        return tuple(types)


class ShardingRule:
    def __init__(self, text: str, kernel: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"{kernel} needs a sharding_rule like {EXAMPLE}, not {text!r}")
        self.title = f"the sharding_rule {text!r} of {kernel}"
        sides = text.split("->")
        if len(sides) != 2:
            raise ValueError(f"{self.title} needs one '->', as in {EXAMPLE}")
        self.inputs = [self._words(array) for array in sides[0].split(",")]
        self.outputs = [self._words(array) for array in sides[1].split(",")]

    def splits(
        self, inputs: Sequence[Any], outputs: Sequence[Any], aliases: Mapping[int, int]
    ) -> Splits:
        """Checks the rule against a call's types."""
        input_names = self._side("input", self.inputs, inputs)
        output_names = self._side("output", self.outputs, outputs)
        self._check_sizes([*input_names, *output_names], [*inputs, *outputs])
        # An output that lacks a name may depend on all of that dimension. If no input has it,
        # nothing would tell a device which part to compute.
        allowed = {name for names in input_names for name in names if name != WHOLE}
        allowed = allowed.intersection(*output_names)

        def kept(side: list[list[str]]) -> tuple[Names, ...]:
            return tuple(tuple(one if one in allowed else None for one in names) for names in side)

        splits = Splits(kept(input_names), kept(output_names))
        for output, start in aliases.items():
            if splits.outputs[output] != splits.inputs[start]:
                raise ValueError(
                    f"{self.title} must split output {output} as input {start}, which it aliases"
                )
        return splits

    def _words(self, array: str) -> list[str]:
        words = array.replace(LEADING, f"{LEADING} ").split()
        for index, word in enumerate(words):
            if word == WHOLE or (word == LEADING and index == 0):
                continue
            if not re.fullmatch(r"[A-Za-z]\w*", word):
                raise ValueError(
                    f"{self.title} has {word!r}, but a dimension must be a name or '_', "
                    "and only an array's first may be '...'"
                )
            if word in words[:index]:
                raise ValueError(f"{self.title} names two dimensions of one array {word!r}")
        return words

    def _side(self, kind: str, arrays: list[list[str]], types: Sequence[Any]) -> list[list[str]]:
        """A name for each dimension of each array."""
        if len(arrays) != len(types):
            raise ValueError(
                f"{self.title} has {len(arrays)} {kind}s, but the call has {len(types)}"
            )
        side = []
        for index, (words, array) in enumerate(zip(arrays, types, strict=True)):
            names = [word for word in words if word != LEADING]
            if LEADING in words:
                count = array.ndim - len(names)
                names = [f"{LEADING}{dim}" for dim in range(count)] + names
            if len(names) != array.ndim:
                raise ValueError(
                    f"{self.title} gives {kind} {index} the dimensions {words}, "
                    f"but its shape is {array.shape}"
                )
            side.append(names)
        return side

    def _check_sizes(self, arrays: list[list[str]], types: Sequence[Any]) -> None:
        sizes: dict[str, Any] = {}
        for words, names, array in zip([*self.inputs, *self.outputs], arrays, types, strict=True):
            found = list(zip(names, array.shape, strict=True))
            if LEADING in words:
                count = array.ndim - (len(words) - 1)
                found = [(LEADING, array.shape[:count]), *found[count:]]
            for name, size in found:
                if name != WHOLE and sizes.setdefault(name, size) != size:
                    raise ValueError(f"{self.title} has {name!r} for both {sizes[name]} and {size}")
