"""The one report: the machine, a row for each case, what each fault printed, and a summary."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from launch import Outcome
from protocol import Verdict
from sections import ROUTES, Section

# A line of HLOLINK_LOG, with its op and its route. A call that moves nothing has the route `-`.
LOGGED = re.compile(r"^hlolink: rank \d+: mpi\.(\w+) at .* bytes, plan ([^,]+), ", re.M)
LOCAL = "none (one rank)"
# How much of what one process printed is kept for a fault.
FIRST_LINES, LAST_LINES, WIDTH = 25, 25, 400


@dataclass(frozen=True)
class Row:
    section: str
    case: str
    verdict: Verdict
    note: str
    # For each route that the log names, the ops that took it.
    routes: dict[str, list[str]]
    seconds: float = 0
    printed: str = ""

    def __str__(self) -> str:
        if len(self.routes) > 1:
            taken = "; ".join(f"{route}: {', '.join(ops)}" for route, ops in self.routes.items())
        else:
            taken = next(iter(self.routes), "-")
        name = f"{self.section}/{self.case}"
        return f"{name:40} {self.verdict:8} {self.seconds:5.1f} s  {taken:15}  {self.note}".rstrip()


class Report:
    """Its file is rewritten after each row, so that a run that is killed leaves one too."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.machine: dict[str, None] = {}
        self.rows: list[Row] = []
        self.is_complete = False
        self.save()

    def describe_machine(self, lines: list[str]) -> None:
        for line in lines:
            # That line is about one section's setting, and the rows say what was taken.
            if line not in self.machine and not line.startswith("GPU route"):
                self.machine[line] = None
                print(line, flush=True)

    def add(self, section: Section, case: str, outcome: Outcome) -> None:
        verdict, note = outcome.result.verdict, outcome.result.note
        printed = excerpts(outcome.printed) if verdict.is_fault else ""
        routes = routes_taken(section, "\n".join(outcome.printed.values()))
        self.rows.append(Row(section.name, case, verdict, note, routes, outcome.seconds, printed))
        print(self.rows[-1], flush=True)
        self.save()

    def leave_out(self, section: Section, cases: list[str], reason: str) -> None:
        self.rows += [Row(section.name, case, Verdict.NOT_RUN, reason, {}) for case in cases]
        self.save()

    @property
    def has_passed(self) -> bool:
        verdicts = {row.verdict for row in self.rows}
        is_sound = Verdict.RIGHT in verdicts and not any(one.is_fault for one in verdicts)
        return self.is_complete and is_sound

    def save(self) -> None:
        columns = f"{'section/case':40} {'verdict':8} {'time':>7}  route taken"
        parts = [["# Machine", *self.machine], ["# Cases", columns, *map(str, self.rows)]]
        parts += [
            [f"# What {row.section}/{row.case} printed", row.printed]
            for row in self.rows
            if row.printed
        ]
        self.file.write_text("\n\n".join([*map("\n".join, parts), self.summary()]) + "\n")

    def summary(self) -> str:
        right = [row for row in self.rows if row.verdict == Verdict.RIGHT]
        lines = ["# Summary"]
        lines += [f"{row.section}/{row.case}: {row.note}" for row in right if row.note]
        lines += map(self.of_route, ROUTES)
        if alone := sum(LOCAL in row.routes for row in self.rows):
            lines.append(f"on one rank: {alone} rows, which are local copies and test no route")
        lines += self.left_out()
        lines += [str(row) for row in self.rows if row.verdict.is_fault]
        counts = Counter(row.verdict for row in self.rows)
        total = ", ".join(f"{counts[one]} {one}" for one in Verdict if counts[one])
        ending = "" if self.is_complete else "; the run did not finish"
        lines.append(f"{'PASSED' if self.has_passed else 'NOT PASSED'}: {total}{ending}")
        return "\n".join(lines)

    def of_route(self, route: str) -> str:
        verdicts = [row.verdict for row in self.rows if route in row.routes]
        if not verdicts:
            return f"route {route}: no row took it"
        return f"route {route}: {verdicts.count(Verdict.RIGHT)} right of {len(verdicts)} rows"

    def left_out(self) -> list[str]:
        cases: dict[tuple[str, str], list[str]] = {}
        for row in self.rows:
            if row.verdict == Verdict.NOT_RUN:
                cases.setdefault((row.section, row.note), []).append(row.case)
        return [
            f"not run in {section}: {names[0] if len(names) == 1 else f'{len(names)} cases'}, "
            f"since {reason}"
            for (section, reason), names in cases.items()
        ]


def routes_taken(section: Section, log: str) -> dict[str, list[str]]:
    calls = dict.fromkeys(LOGGED.findall(log))
    # Whatever the log names, nothing has travelled.
    if calls and section.ranks == 1:
        return {LOCAL: []}
    routes: dict[str, list[str]] = {}
    for op, route in calls:
        # A barrier has no data, and names the host's way of meeting.
        if route != "-" and op != "barrier":
            routes.setdefault(route, []).append(op)
    return routes


def excerpts(printed: dict[str, str]) -> str:
    kept = []
    for who, text in printed.items():
        lines = [line[:WIDTH] for line in text.splitlines() if line.strip()]
        # Of the calls that returned, the last ones tell how far it got.
        logged = [line for line in lines if line.startswith("hlolink: rank") and ", plan " in line]
        earlier = set(logged[:-3])
        lines = [line for line in lines if line not in earlier]
        if len(lines) > FIRST_LINES + LAST_LINES:
            lines = [*lines[:FIRST_LINES], "...", *lines[-LAST_LINES:]]
        kept += [f"{who}: {line}" for line in lines]
    return "\n".join(kept)
