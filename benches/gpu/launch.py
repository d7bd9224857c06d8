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
from protocol import Orders, Result, Steps, Verdict
from sections import Section

SANITIZER = "compute-sanitizer"
# XLA itself makes calls that fail, and starts CUDA only after the imports.
SANITIZER_FLAGS = ["--error-exitcode=99", "--report-api-errors=no", "--launch-timeout=0"]
FINDING = re.compile(r"^={9} (?!COMPUTE-SANITIZER|ERROR SUMMARY: 0 |Warning)(\S.*)", re.M)
# What XLA, the runtime and Python print when they end a process.
LAST_WORDS = re.compile(r"(?:Check failed|^hlolink(?!.*, plan )|Fatal Python error): .*", re.M)
# A start gets so many cases' time, since it may read XLA's and CUDA's libraries from a cold disk.
START_PATIENCE = 3
# The seconds that the other ranks get to explain themselves, once one has failed.
GRACE = 1
# The part of a case's time after which the runtime names a call that is stuck, and ends the job.
WATCHDOG = 0.8
# The user's own would change what a section means.
NOT_INHERITED = [f"HLOLINK_{name}" for name in ["LOG", "TRACE", "PLAN", "CHECK", "MPI_LIBRARY"]]
# How much is read from each end of a log.
MOST_BYTES = 1 << 20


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
        Orders(section.ranks, section.host, cases, settings.patience, lifetime).write(folder)
        command = [sys.executable, "-u", str(layout.HERE / "worker.py"), str(folder)]
        env = environment(section, settings, folder)
        if settings.sanitizes:
            command = [SANITIZER, *SANITIZER_FLAGS, *command]
        if section.ranks > 1:
            command = [*carried_mpi.launching(layout.HERE, section.ranks, env, folder), *command]
            env = {}
        # What the launcher and the sanitizer print, and how much of it has been read.
        self.output, self.bytes_read = folder / "launcher.log", 0
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                env=env,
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
            printed[f"rank {rank}"] = read_log(self.steps.log(step, rank))
        result = explained(result, "\n".join(printed.values()))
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
        start, self.bytes_read = self.bytes_read, self.output.stat().st_size
        return read_log(self.output, start)


def read_log(file: Path, start: int = 0) -> str:
    """A long one loses its middle."""
    if not file.exists():
        return ""
    with file.open("rb") as log:
        log.seek(start)
        head = log.read(MOST_BYTES)
        log.seek(max(log.tell(), file.stat().st_size - MOST_BYTES))
        tail = log.read(MOST_BYTES)
    return (head + b"\n" + tail).decode(errors="replace")


def explained(result: Result, printed: str) -> Result:
    if finding := FINDING.search(printed):
        verdict = result.verdict if result.verdict.ends_job else Verdict.FAILED
        return Result(verdict, f"{SANITIZER}: {finding[1]}")
    if result.verdict in (Verdict.CRASHED, Verdict.HUNG) and (words := LAST_WORDS.search(printed)):
        return Result(result.verdict, f"{result.note}; {words[0]}")
    return result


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
    # A rank that is alone starts no MPI, so it runs even if this one does not.
    if section.ranks > 1:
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
