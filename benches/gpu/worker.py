"""One rank of a job that check.py starts. It runs cases until one ends in an error.

usage: worker.py FOLDER
"""

import faulthandler
import importlib
import os
import signal
import sys
import time
import traceback
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cases.case import NotRun, World, Wrong
from protocol import Orders, Result, Steps, Verdict


class Worker:
    def __init__(self, steps: Steps, patience: float) -> None:
        self.steps, self.patience = steps, patience
        self.rank = int(os.environ["PMI_RANK"]) if steps.ranks > 1 else 0

    def start(self, host: str) -> str:
        self.host = importlib.import_module(host)
        self.host.prepare()
        return "\n".join(importlib.import_module("rank").start(self.rank, self.steps.ranks))

    def run(self, case: str) -> str:
        group, name = case.split("/")
        world = World(self.rank, self.steps.ranks, zlib.crc32(case.encode()))
        # Shows where a case hangs, just before it is ended.
        faulthandler.dump_traceback_later(0.75 * self.patience)
        try:
            return str(self.host.run(group, name, world))
        finally:
            faulthandler.cancel_dump_traceback_later()

    def take(self, step: int, work: Callable[[], str]) -> None:
        self.print_to_log(step)
        self.steps.finish(step, self.rank, attempt(work))
        # No rank may go on alone, or a crash would be blamed on another case. This uses no MPI.
        while not self.may_follow(step):
            time.sleep(0.002)

    def may_follow(self, step: int) -> bool:
        results = self.steps.results(step).values()
        return len(results) == self.steps.ranks and not any(one.verdict.ends_job for one in results)

    def print_to_log(self, step: int) -> None:
        with self.steps.log(step, self.rank).open("ab") as log:
            for stream in [sys.stdout, sys.stderr]:
                os.dup2(log.fileno(), stream.fileno())


def attempt(work: Callable[[], str]) -> Result:
    try:
        return Result(Verdict.RIGHT, work())
    except NotRun as reason:
        return Result(Verdict.NOT_RUN, str(reason))
    except Wrong as difference:
        return Result(Verdict.WRONG, str(difference))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return Result(Verdict.FAILED, str(error).strip().partition("\n")[0] or repr(error))


def main(folder: Path) -> None:
    orders = Orders.read(folder)
    # If check.py is killed, its ranks still end.
    signal.alarm(orders.lifetime)
    faulthandler.enable()
    worker = Worker(Steps(folder, orders.ranks), orders.patience)
    worker.take(0, partial(worker.start, orders.host))
    for step, case in enumerate(orders.cases, 1):
        worker.take(step, partial(worker.run, case))
    worker.print_to_log(len(orders.cases) + 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
