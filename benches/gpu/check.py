"""Checks and times hlolink on this machine's GPU, and writes one report.

It needs Python 3.11 or later with JAX for CUDA, and nothing else: it starts its ranks with the MPI
that it carries. A case that fails, crashes or hangs gets its row, and the others still run.
"""

import argparse
import math
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import carried_mpi
import layout
from launch import SANITIZER, Settings
from report import Report
from schedule import Pending, run_all
from sections import RANKS, sections

# Half a minute is left of eight, for ending the last job.
BUDGET = 450
PATIENCE, SANITIZED_PATIENCE = 45, 120


def seconds(text: str) -> float:
    if not 0 < float(text) <= 1e6:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and a million seconds")
    return float(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text} is no regular expression: {error}") from None


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default="report.txt", metavar="FILE", help="default: report.txt")
    add("--ranks", type=int, choices=RANKS, default=2, help="they share GPUs if need be")
    add("--only", type=pattern, default="", metavar="REGEX", help="a part of `section/case`")
    add("--budget", type=seconds, default=BUDGET, help=f"seconds in all; default: {BUDGET}")
    add("--patience", type=seconds, help=f"seconds for a case; default: {PATIENCE}")
    add("--timing", choices=["full", "small", "none"], help="`small` only tries the timing's code")
    add("--sanitize", action="store_true", help=f"run each rank under {SANITIZER}, with no timing")
    add("--mpi-library", type=Path, metavar="FILE", help="a CUDA-aware MPICH, for `direct`")
    return parser.parse_args()


def check_machine(options: argparse.Namespace) -> None:
    if not (layout.HERE / layout.INDEX).exists():
        sys.exit("check.py: this is not a bundle; `make gpu-bundle` writes target/gpu-bundle")
    if any(os.environ.get(name, "1") != "1" for name in ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]):
        sys.exit("check.py: it starts its own ranks, so run it without mpirun")
    if options.sanitize and not shutil.which(SANITIZER):
        sys.exit(f"check.py: {SANITIZER} is not on the PATH")
    for program in [carried_mpi.launcher(layout.HERE), layout.HERE / layout.RECORDED_OPT]:
        # Some ways of copying a folder drop the permission.
        if not os.access(program, os.X_OK):
            program.chmod(0o755)


def main() -> int:
    start, options = time.monotonic(), parse_options()
    check_machine(options)
    timing = options.timing or ("none" if options.sanitize else "full")
    wanted = [Pending(one, one.cases(options.only)) for one in sections(options.ranks, timing)]
    queue = [pending for pending in wanted if pending.cases]
    if not queue:
        sys.exit(f"check.py: no section/case matches {options.only.pattern}")
    settings = Settings(
        deadline=start + options.budget,
        patience=options.patience or (SANITIZED_PATIENCE if options.sanitize else PATIENCE),
        sanitizes=options.sanitize,
        mpi_library=options.mpi_library and options.mpi_library.absolute(),
    )
    report = Report(options.report)
    for number in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(number, signal.default_int_handler)
    try:
        run_all(queue, settings, report)
    except KeyboardInterrupt:
        print("interrupted")
    report.save()
    print(f"\n{report.summary()}")
    print(f"The report is in {options.report}. It took {math.ceil(time.monotonic() - start)} s.")
    return 0 if report.has_passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"check.py: {error}")
