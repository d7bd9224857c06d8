"""Runs `hlolink trace`, and reads its table and its timeline."""

import json
import re
from dataclasses import dataclass

from jobs import HLOLINK, execute, succeeded

CALLS = {"collective", "message", "query", "kernel"}


@dataclass
class Merged:
    # Each is a dictionary by the table's headings, in the table's order.
    rows: list
    # Each also has the name of its process, without the host, under "who".
    events: list
    notes: str

    def row(self, source):
        [found] = [row for row in self.rows if (row["source"] + ":").startswith(f"{source}:")]
        return found

    def calls(self, who=None):
        return [e for e in self.events if e.get("cat") in CALLS and who in (None, e["who"])]

    def waits(self, who):
        return [e for e in self.events if e.get("cat") == "waiting" and e["who"] == who]

    def deliveries(self):
        """Each message's sender and receiver."""
        tails, heads = (
            {e["bind_id"]: e["who"] for e in self.events if e.get(end)}
            for end in ["flow_out", "flow_in"]
        )
        assert tails.keys() == heads.keys()
        return sorted((tails[number], heads[number]) for number in tails)


def try_merge(folder, *flags):
    return execute([HLOLINK, "trace", folder, *flags])


def merge(folder, *flags):
    output = folder.with_suffix(".json")
    done = try_merge(folder, "-o", output, *flags)
    headings, *rows = (re.split(r"  +", line) for line in succeeded(done).splitlines())
    events = json.loads(output.read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    events = [event | {"who": names[event["pid"]].partition(" on ")[0]} for event in events]
    return Merged([dict(zip(headings, row, strict=True)) for row in rows], events, done.stderr)
