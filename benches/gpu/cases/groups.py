"""The groups of cases whose modules are lowered when the bundle is built."""

from pathlib import Path

from . import collectives, messages, native, samples, slices, timings
from .case import Modules

KERNELS = native.CASES | slices.KERNELS
CALLS = collectives.CASES | messages.CASES | slices.CALLS

CHECKED: dict[str, Modules] = {
    "kernels": KERNELS,
    "calls": CALLS,
    "example_modules": samples.MODULES,
    "legacy_kernels": KERNELS | native.LEGACY_ONLY,
    "legacy_calls": CALLS,
}
TIMED: dict[str, timings.Contests] = {
    "timed_kernels": timings.kernels(timings.FULL),
    "timed_calls": timings.calls(timings.FULL),
    "small_timed_kernels": timings.kernels(timings.SMALL),
    "small_timed_calls": timings.calls(timings.SMALL),
}


def module_file(bundle: Path, group: str, ranks: int, name: str) -> Path:
    return bundle / "modules" / group / str(ranks) / f"{name}.mlir"
