"""Starts one job of workers, and watches each of its steps."""

import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import carried_mpi
import layout
from sections import Section
from steps import Result, Steps, Verdict

SANITIZER = "compute-sanitizer"
# XLA itself makes calls that fail, and starts CUDA only after the imports.
SANITIZER_FLAGS = ["--error-exitcode=99", "--report-api-errors=no", "--launch-timeout=0"]
SANITIZERS_FINDING = re.compile(r"^=+ (?!COMPUTE-SANITIZER|ERROR SUMMARY: 0 |Warning)(\S.*)", re.M)
# A start may have to read XLA and CUDA's libraries from a cold disk.
START_PATIENCE = 4
# The seconds that the other ranks get to explain themselves, once one has failed.
GRACE = 1
# The part of a case's time after which the runtime names a call that is stuck, and ends the job.
WATCHDOG = 0.8
# The user's own would change what a section means.
NOT_INHERITED = ("HLOLINK_LOG", "HLOLINK_TRACE", "HLOLINK_PLAN", "HLOLINK_CHECK")


class OutOfTime(Exception):
    """The whole run's time is over."""


@dataclass(frozen=True)
class Settings:
    # On the monotonic clock.
    deadline: float
    # The seconds that a case may take.
    patience: float
    sanitizes: bool
    mpi_library: Path | None


@dataclass(frozen=True)
class Outcome:
    """A step on all ranks."""

    result: Result
    seconds: float
    # By who printed it.
    printed: dict[str, str]


class Job:
    def __init__(self, section: Section, cases: list[str], settings: Settings, folder: Path):
        self.steps, self.settings = Steps(folder, section.ranks), settings
        self.exit_step = len(cases) + 1
        lifetime = int(settings.deadline - time.monotonic()) + 10
        arguments = [folder, section.ranks, section.host, settings.patience, lifetime, *cases]
        command = [sys.executable, "-u", layout.HERE / "worker.py", *arguments]
        if settings.sanitizes:
            command = [SANITIZER, *SANITIZER_FLAGS, *command]
        if section.ranks > 1:
            command = [carried_mpi.launcher(layout.HERE), "-n", section.ranks, *command]
        # What the launcher and the sanitizer print, and how much of it has been read.
        self.output, self.bytes_read = folder / "launcher.log", 0
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=environment(section, settings, folder),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def watch(self, step: int) -> Outcome:
        start = time.monotonic()
        result = self.wait_for(step, start)
        printed = {"the launcher": self.new_output()}
        for rank in range(self.steps.ranks):
            log = self.steps.log(step, rank)
            printed[f"rank {rank}"] = log.read_text(errors="replace") if log.exists() else ""
        finding = SANITIZERS_FINDING.search(printed["the launcher"])
        if finding and self.settings.sanitizes:
            result = Result(Verdict.FAILED, f"{SANITIZER}: {finding[1]}")
        return Outcome(result, time.monotonic() - start, printed)

    def wait_for(self, step: int, start: float) -> Result:
        patience = self.settings.patience * (START_PATIENCE if step == 0 else 1)
        failed_at = None
        while True:
            status, now = self.process.poll(), time.monotonic()
            results = self.steps.results(step)
            if failed_at is None and any(one.verdict.ends_job for one in results.values()):
                failed_at = now
            if len(results) == self.steps.ranks or (failed_at and now > failed_at + GRACE):
                return worst(results, self.steps.ranks)
            if status is not None and failed_at is None:
                if status == 0 and step == self.exit_step:
                    return Result(Verdict.RIGHT)
                if step > 0 and now > start + WATCHDOG * patience:
                    return Result(Verdict.HUNG, f"a call was stuck; {ending(status)}")
                return Result(Verdict.CRASHED, ending(status))
            if now > self.settings.deadline:
                raise OutOfTime
            if now > start + patience:
                return Result(Verdict.HUNG, f"it was ended after {patience:g} s")
            time.sleep(0.01)

    def new_output(self) -> str:
        new = self.output.read_bytes()[self.bytes_read :]
        self.bytes_read += len(new)
        return new.decode(errors="replace")


def worst(results: dict[int, Result], ranks: int) -> Result:
    order = list(Verdict)
    rank, result = max(results.items(), key=lambda item: order.index(item[1].verdict))
    if result.verdict == Verdict.WRONG and ranks > 1:
        return Result(result.verdict, f"rank {rank}: {result.note}")
    return result


def ending(status: int) -> str:
    if status < 0:
        return f"the job ended by a signal: {signal.strsignal(-status)}"
    return f"the job ended with status {status}"


def environment(section: Section, settings: Settings, folder: Path) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    env |= layout.environment(layout.HERE)
    env |= carried_mpi.environment(layout.HERE, settings.mpi_library)
    env |= {
        "HLOLINK_GPU_ROUTE": section.route,
        "HLOLINK_TIMEOUT": f"{WATCHDOG * settings.patience:g}",
        "HLOLINK_CACHE_DIR": str(folder / "cache"),
        "JAX_PLATFORMS": "cuda",
        # Without it a product of floats keeps ten bits.
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        # Ranks may share a GPU, and each would take three quarters of its memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # Taichi would ask the network for its newest version.
        "TI_SKIP_VERSION_CHECK": "ON",
    }
    if section.communicates:
        env["HLOLINK_LOG"] = "1"
    if settings.sanitizes:
        # In XLA's pool, an access past one buffer lands in another and is not seen.
        env["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
    return env
