"""Simulates a spiking network whose neurons are split over ranks, and checks it against NumPy.

In each step the ranks exchange their spikes, and propagate.mlir delivers them. Voltages are whole
microvolts, so sums are exact in any order: a chaotic network would amplify any rounding.

usage: spiking.py [RANKS]     (with hlolink and mpirun on PATH)
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

NEURONS, SYNAPSES_EACH, STEPS = 4800, 96, 300
THRESHOLD, LEAK, EXCITATION, INHIBITION = 20_000.0, 0.9375, 150.0, -800.0
Array = NDArray[Any]


def network() -> tuple[Array, Array, Array, Array]:
    """Each neuron's steady drive, and each synapse's source, target and weight, by source."""
    random = np.random.default_rng(0)
    drive = random.integers(1200, 1800, NEURONS).astype(np.float32)
    targets = np.arange(NEURONS).repeat(SYNAPSES_EACH)
    sources = random.integers(0, NEURONS, targets.size)
    weights = np.where(sources % 5 == 0, INHIBITION, EXCITATION).astype(np.float32)
    order = np.argsort(sources)
    return drive, sources[order], targets[order], weights[order]


def share(rank: int, ranks: int) -> list[Array]:
    """A rank's arguments: its neurons' drive, and the synapses onto them as a CSR matrix."""
    drive, sources, targets, weights = network()
    own = NEURONS // ranks
    kept = targets // own == rank
    starts = np.searchsorted(sources[kept], np.arange(NEURONS + 1)).astype(np.int32)
    return [
        drive[rank * own :][:own],
        starts,
        (targets[kept] % own).astype(np.int32),
        weights[kept],
    ]


def program(ranks: int) -> str:
    here, own = Path(__file__).parent, NEURONS // ranks
    sizes = {"neurons": NEURONS, "own": own, "starts": NEURONS + 1, "synapses": own * SYNAPSES_EACH}
    template = Template((here / "network.mlir.in").read_text())
    text = template.substitute(sizes, steps=STEPS, threshold=THRESHOLD, leak=LEAK)
    return (here / "propagate.mlir").read_text() + text


def simulate_with_numpy() -> tuple[Array, Array]:
    drive, sources, targets, weights = network()
    counts, voltage = np.zeros(NEURONS, np.int32), np.zeros(NEURONS)
    for _ in range(STEPS):
        fired = voltage >= THRESHOLD
        current = np.bincount(targets, weights * fired[sources], NEURONS)
        voltage = np.where(fired, 0, np.floor(voltage * LEAK)) + drive + current
        counts += fired
    return counts, voltage


def main(ranks: int = 2) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "network.mlir").write_text(program(ranks))
        for rank in range(ranks):
            for index, array in enumerate(share(rank, ranks)):
                np.save(folder / f"x{index}-{rank}.npy", array)
        run = [
            "hlolink",
            "run",
            "network.mlir",
            *(f"-ix{index}-{{rank}}.npy" for index in range(4)),
        ]
        run += ["-o", "counts.npy", "-o", "voltage.npy"]
        subprocess.run(["mpirun", "-n", str(ranks), *run], cwd=folder, check=True)
        counts, voltage = np.load(folder / "counts.npy"), np.load(folder / "voltage.npy")
    wanted_counts, wanted_voltage = simulate_with_numpy()
    wrong = np.sum((counts != wanted_counts) | (voltage != wanted_voltage))
    print(f"{counts.sum()} spikes in {STEPS} steps; {wrong} of {NEURONS} neurons differ from NumPy")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
