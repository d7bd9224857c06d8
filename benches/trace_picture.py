"""Traces a few steps of a small solver on two ranks, and draws the merged trace as SVG.

The second rank has more rows than the first, so that the picture shows a wait.

usage: trace_picture.py [OUTPUT]     (with hlolink and mpirun on PATH; docs/trace.svg by default)
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

ROWS, COLUMNS, STEPS, SHOWN_STEPS = [256, 384], 512, 200, 4
COLOURS = {"kernel": "#1f6feb", "message": "#1a7f37", "collective": "#9a6700"}
WAITING = "#d1242f"
WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 760, 60, 745, 36, 54
BAR, WAITING_BAR = 24, 16
# The width of a letter, for whether a label fits.
LETTER = 6.6

Event = dict[str, Any]


def solve() -> None:
    """One rank's part: Jacobi steps on its rows of a plate, with halos and a residual."""
    import hlolink
    import jax
    import jax.numpy as jnp

    rank = hlolink.rank()
    other = 1 - rank

    def relax(out: Any, u: Any) -> None:
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) + 1.0

    kernel = hlolink.kernel(relax, out=lambda u: u)
    edge, halo = (-2, -1) if rank == 0 else (1, 0)

    def step(u: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        u = u.at[halo].set(hlolink.sendrecv(u[edge], other, other))
        new = kernel(u)
        return new, hlolink.allreduce(jnp.abs(new[edge] - u[edge]).max(), "max")

    plate = jnp.zeros((ROWS[rank] + 2, COLUMNS))
    run = jax.jit(lambda u: jax.lax.scan(step, u, length=STEPS)).lower(plate).compile()
    # The ranks compile at different speeds. This takes that wait, so that the first step does not.
    hlolink.barrier()
    jax.block_until_ready(run(plate))


def record() -> list[Event]:
    """Runs the solver and merges its trace, which prints the table."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = ["mpirun", "-n", str(len(ROWS)), sys.executable, __file__, "--solve"]
        subprocess.run(ranks, env=os.environ | {"HLOLINK_TRACE": folder}, check=True)
        merged = Path(folder, "trace.json")
        subprocess.run(["hlolink", "trace", folder, "-o", merged], check=True)
        events: list[Event] = json.loads(merged.read_text())["traceEvents"]
        return events


def window(slices: list[Event]) -> tuple[float, float]:
    """The start and the end of a few steps in a row, of the median length for so many."""
    first = min(event["pid"] for event in slices)
    starts = [one["ts"] for one in slices if one["pid"] == first and one["name"] == "sendrecv"]
    spans = zip(starts, starts[SHOWN_STEPS:], strict=False)
    by_length: list[tuple[float, float]] = sorted(spans, key=lambda span: span[1] - span[0])
    return by_length[len(by_length) // 2]


def text(left: float, top: float, words: str, colour: str = "#444", anchor: str = "middle") -> str:
    place = f'x="{left:.1f}" y="{top:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def box(left: float, top: float, width: float, height: float, colour: str) -> str:
    place = f'x="{left:.1f}" y="{top}" width="{max(width, 1):.1f}" height="{height}"'
    return f'<rect {place} fill="{colour}"/>'


def bar(event: Event, left: float, right: float, row_top: float) -> list[str]:
    """A call, or under it its wait, with as much of a label as fits."""
    if event["cat"] == "waiting":
        top, height, colour = row_top + BAR + 1, WAITING_BAR, WAITING
    else:
        top, height, colour = row_top, BAR, COLOURS[event["cat"]]
    parts = [box(left, top, right - left, height, colour)]
    for label in [event["name"], event["name"].replace("waiting for ", "for ")]:
        if LETTER * len(label) < right - left:
            return [*parts, text((left + right) / 2, top + height / 2 + 4, label, "white")]
    return parts


def legend(slices: list[Event]) -> list[str]:
    names = {event["cat"]: f"{event['name']} ({event['cat']})" for event in slices}
    entries = [(names[kind], colour) for kind, colour in COLOURS.items()]
    parts = []
    for index, (words, colour) in enumerate([*entries, ("waiting for the other rank", WAITING)]):
        left = LEFT + 165 * index
        parts += [box(left, 10, 12, 12, colour), text(left + 17, 20, words, anchor="start")]
    return parts


def svg(events: list[Event]) -> str:
    slices = [one for one in events if one["ph"] == "X" and one["cat"] in [*COLOURS, "waiting"]]
    start, end = window(slices)
    slices = [one for one in slices if one["ts"] < end and one["ts"] + one["dur"] > start]

    def x(time: float) -> float:
        return LEFT + (RIGHT - LEFT) * (min(max(time, start), end) - start) / (end - start)

    parts = ['<rect width="100%" height="100%" fill="white"/>', *legend(slices)]
    processes = [one for one in events if one["name"] == "process_name"]
    for row, process in enumerate(processes):
        top = TOP + ROW_HEIGHT * row
        name = process["args"]["name"].partition(" on ")[0]
        parts.append(text(LEFT - 8, top + 16, name, anchor="end"))
        for event in slices:
            if event["pid"] == process["pid"]:
                parts += bar(event, x(event["ts"]), x(event["ts"] + event["dur"]), top)
    axis = TOP + ROW_HEIGHT * len(processes)
    parts.append(f'<path d="M{LEFT} {axis}H{RIGHT}" stroke="#444"/>')
    for quarter, anchor in enumerate(["start", "middle", "middle", "middle", "end"]):
        time = (end - start) * quarter / 4
        parts.append(f'<path d="M{x(start + time):.1f} {axis}v4" stroke="#444"/>')
        parts.append(text(x(start + time), axis + 17, f"{time:.0f} µs", anchor=anchor))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{axis + 26}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])


if __name__ == "__main__":
    if sys.argv[1:] == ["--solve"]:
        solve()
    else:
        output = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs/trace.svg"
        output.write_text(svg(record()), encoding="utf-8")
