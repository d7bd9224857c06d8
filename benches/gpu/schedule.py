"""Runs the sections in turn. After a failure, a section's other cases wait for their next turn."""

import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import descendants
from launch import Job, Outcome, OutOfTime, Settings
from protocol import Verdict
from report import Report
from sections import Section

REFUSAL = re.compile(r"HLOLINK_GPU_ROUTE is \w+, but (.*)")
NO_TIME = "the run was out of time"


@dataclass
class Pending:
    section: Section
    cases: list[str]
    # Whether the section's route has served a case.
    has_route: bool = False
    has_failed_to_start: bool = False


def run_all(queue: list[Pending], settings: Settings, report: Report) -> None:
    """Every case gets a row, also if this is interrupted."""
    descendants.adopt_orphans()
    reason = "the run was interrupted"
    try:
        while queue:
            run_job(queue[0], settings, report)
            pending = queue.pop(0)
            if pending.cases:
                queue.append(pending)
            if pending.has_failed_to_start:
                # Other jobs of as many ranks may hang in the same way, so they go last.
                queue.sort(key=lambda other: other.section.ranks == pending.section.ranks)
    except OutOfTime:
        reason = NO_TIME
    finally:
        for pending in queue:
            leave_out(pending, reason, report)
        report.is_complete = not queue


def run_job(pending: Pending, settings: Settings, report: Report) -> None:
    if time.monotonic() > settings.deadline:
        raise OutOfTime
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            follow(Job(pending.section, pending.cases, settings, Path(folder)), pending, report)
        finally:
            descendants.end_all()


def follow(job: Job, pending: Pending, report: Report) -> None:
    """Takes each case that gets a row off the list."""
    section, start = pending.section, job.watch(0)
    if is_refused(start, pending, report):
        return
    if start.result.verdict.is_fault:
        pending.has_failed_to_start = True
        report.add(section, "(start)", start)
        leave_out(pending, "its job did not start", report)
        return
    report.describe_machine(start.result.note.splitlines())
    for step in range(1, job.exit_step):
        outcome = job.watch(step)
        if is_refused(outcome, pending, report):
            return
        report.add(section, name_of(pending.cases.pop(0)), outcome)
        pending.has_route |= outcome.result.verdict == Verdict.RIGHT
        if outcome.result.verdict.ends_job:
            return
    end = job.watch(job.exit_step)
    if end.result.verdict.is_fault:
        report.add(section, "(exit)", end)


def is_refused(outcome: Outcome, pending: Pending, report: Report) -> bool:
    """Leaves the section out if the runtime says that its route cannot be had."""
    if pending.has_route or not outcome.result.verdict.ends_job:
        return False
    refusal = REFUSAL.search("\n".join(outcome.printed.values()))
    if refusal:
        leave_out(pending, refusal[1], report)
    return bool(refusal)


def leave_out(pending: Pending, reason: str, report: Report) -> None:
    report.leave_out(pending.section, list(map(name_of, pending.cases)), reason)
    pending.cases.clear()


def name_of(case: str) -> str:
    return case.partition("/")[2]
