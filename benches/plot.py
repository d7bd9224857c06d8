"""Draws a sweep as SVG: how many times faster than mpi4jax each op is, by size."""

import math

from sizes import HEADLINE

COLOURS = {
    "allreduce": "#1f6feb",
    "allgather": "#d1242f",
    "bcast": "#1a7f37",
    "alltoall": "#9a6700",
}


def x(size: int) -> float:
    return 50 + 22 * (math.log2(size) - 3)


def y(ratio: float) -> float:
    return 210 - 55 * math.log2(ratio)


def text(left: float, top: float, words: str, colour: str = "#444") -> str:
    return f'<text x="{left:.0f}" y="{top:.0f}" fill="{colour}" text-anchor="middle">{words}</text>'


def svg(sweep: dict[str, dict[str, list[float]]]) -> str:
    """`sweep` is what collectives.py saves."""
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for ratio in [0.5, 1, 2, 4, 8]:
        parts += [f'<path d="M50 {y(ratio):.0f}H512" stroke="{"#444" if ratio == 1 else "#ddd"}"/>']
        parts += [text(25, y(ratio) + 4, f"{ratio}&#215;")]
    for size, label in zip(HEADLINE, ["8 B", "1 KiB", "64 KiB", "1 MiB", "16 MiB"], strict=True):
        parts += [text(x(size), 285, label)]
    for row, (name, colour) in enumerate(COLOURS.items()):
        points = (f"{x(int(size)):.0f},{y(t[0] / t[1]):.0f}" for size, t in sweep[name].items())
        parts += [f'<polyline points="{" ".join(points)}" fill="none" stroke="{colour}"/>']
        parts += [text(110 + 110 * row, 18, name, colour)]
    start = '<svg xmlns="http://www.w3.org/2000/svg" width="550" height="295" stroke-width="2"'
    return "\n".join([f'{start} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
