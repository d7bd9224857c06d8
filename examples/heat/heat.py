"""Solves the steady 2-D heat equation by Jacobi iteration, with the plate's rows split over ranks.

The program is heat.mlir.in with one rank's share of the rows filled in, since shapes are static.

usage: heat.py [RANKS]     (with hlolink and mpirun on PATH)
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

import numpy as np
from numpy.typing import NDArray

ROWS, COLUMNS, TOLERANCE = 48, 32, 1e-6
Plate = NDArray[np.float64]


def program(ranks: int) -> str:
    rows = ROWS // ranks
    sizes = {"rows": rows, "last": rows - 1, "columns": COLUMNS, "all_rows": ROWS}
    template = Template(Path(__file__).with_name("heat.mlir.in").read_text())
    return template.substitute(sizes, tolerance=f"{TOLERANCE:e}")


def heaters() -> Plate:
    """The heat that each cell gets in a step. The plate's edges stay at zero."""
    heat = np.zeros((ROWS, COLUMNS))
    heat[10:14, 6:10], heat[35:38, 20:26] = 1.0, 0.5
    return heat


def solve_with_numpy(heat: Plate) -> tuple[Plate, int]:
    plate, steps = np.zeros_like(heat), 0
    while True:
        padded = np.pad(plate, 1)
        around = (padded[:-2, 1:-1] + padded[2:, 1:-1]) + (padded[1:-1, :-2] + padded[1:-1, 2:])
        before, plate, steps = plate, 0.25 * around + heat, steps + 1
        if np.abs(plate - before).max() <= TOLERANCE:
            return plate, steps


def main(ranks: int = 2) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "heat.mlir").write_text(program(ranks))
        for rank, share in enumerate(np.split(heaters(), ranks)):
            np.save(folder / f"heat{rank}.npy", share)
        run = ["hlolink", "run", "heat.mlir", "-i", "heat{rank}.npy", "-o", "u.npy", "-o", "n.npy"]
        subprocess.run(["mpirun", "-n", str(ranks), *run], cwd=folder, check=True)
        plate, steps = np.load(folder / "u.npy"), np.load(folder / "n.npy")
    error = np.abs(plate - solve_with_numpy(heaters())[0]).max()
    print(f"{steps} steps; hottest cell {plate.max():.3f}; most difference from NumPy {error:.1e}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
