"""The files through which check.py tells a job's ranks what to do, and hears how each step went.

Step 0 is a rank's start, each further step is a case, and the last is its exit.
"""

import enum
import json
from dataclasses import asdict, dataclass
from pathlib import Path


class Verdict(enum.StrEnum):
    RIGHT = "right"
    NOT_RUN = "not run"
    WRONG = "WRONG"
    # It raised an error, or the sanitizer reported one.
    FAILED = "FAILED"
    CRASHED = "CRASHED"
    HUNG = "HUNG"

    @property
    def is_fault(self) -> bool:
        return self not in (Verdict.RIGHT, Verdict.NOT_RUN)

    @property
    def ends_job(self) -> bool:
        """After an error, neither the device nor the ranks' pairing of calls can be trusted."""
        return self in (Verdict.FAILED, Verdict.CRASHED, Verdict.HUNG)


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    note: str = ""


@dataclass(frozen=True)
class Orders:
    ranks: int
    # The module that runs the cases.
    host: str
    # Each is `group/name`.
    cases: list[str]
    # The seconds that a case may take, and those that a rank may live.
    patience: float
    lifetime: int

    def write(self, folder: Path) -> None:
        (folder / "orders.json").write_text(json.dumps(asdict(self)))

    @staticmethod
    def read(folder: Path) -> "Orders":
        return Orders(**json.loads((folder / "orders.json").read_text()))


@dataclass(frozen=True)
class Steps:
    folder: Path
    ranks: int

    def log(self, step: int, rank: int) -> Path:
        """All that the rank printed during the step."""
        return self.folder / f"{step}-{rank}.log"

    def finish(self, step: int, rank: int, result: Result) -> None:
        partial = self.folder / f"{step}-{rank}.partial"
        partial.write_text(json.dumps([result.verdict, result.note]))
        partial.rename(partial.with_suffix(".json"))

    def results(self, step: int) -> dict[int, Result]:
        """Those of the ranks that have finished the step."""
        found = {}
        for rank in range(self.ranks):
            file = self.folder / f"{step}-{rank}.json"
            if file.exists():
                verdict, note = json.loads(file.read_text())
                found[rank] = Result(Verdict(verdict), note)
        return found
