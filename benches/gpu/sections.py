"""The sections of a run, in their order. A section's cases share a process until one fails."""

import json
import re
from dataclasses import dataclass

import layout

RANKS = (2, 4, 8)
ROUTES = ("nccl", "direct", "staged")
LOWERED, PACKAGE = "lowered_host", "package_host"


@dataclass(frozen=True)
class Section:
    name: str
    ranks: int
    # The module that runs its cases.
    host: str
    groups: tuple[str, ...]
    # What HLOLINK_GPU_ROUTE asks for.
    route: str = "auto"
    # Whether it has `mpi` ops, whose routes are logged.
    communicates: bool = True

    def cases(self, only: re.Pattern[str]) -> list[str]:
        """Each is `group/name`."""
        index = json.loads((layout.HERE / layout.INDEX).read_text())
        return [
            f"{group}/{name}"
            for group in self.groups
            for name in index[group]
            if only.search(f"{self.name}/{name}")
        ]


def sections(ranks: int, timing: str) -> list[Section]:
    """The most telling come first, in case time runs out. `timing` is full, small or none."""

    def timed(group: str) -> tuple[str, ...]:
        return {"full": (group,), "small": (f"small_{group}",), "none": ()}[timing]

    calls = ("calls", "example_modules", *timed("timed_calls"))
    examples = ("example_scripts", "examples_left_out")
    package_kernels = ("package_kernels", "taichi_scripts")
    return [
        Section("kernels", 1, LOWERED, ("kernels",), communicates=False),
        Section("timing", 1, LOWERED, timed("timed_kernels"), communicates=False),
        *(Section(route, ranks, LOWERED, calls, route) for route in ROUTES),
        Section("python-kernels", 1, PACKAGE, package_kernels, communicates=False),
        Section("python", ranks, PACKAGE, ("package_calls",)),
        Section("examples", ranks, PACKAGE, examples),
        Section("one-rank", 1, LOWERED, ("calls",)),
        Section("legacy-kernels", 1, LOWERED, ("legacy_kernels",), communicates=False),
        Section("legacy", ranks, LOWERED, ("legacy_calls",)),
    ]
