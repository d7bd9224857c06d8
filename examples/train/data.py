"""Writes each rank's share of the batch, and the first weights, as .npy files.

usage: data.py FOLDER RANKS
"""

import sys
from pathlib import Path

import model
import numpy as np


def write(folder: Path, ranks: int) -> None:
    for name, whole in zip("xy", model.batch(), strict=True):
        for rank, share in enumerate(np.split(whole, ranks)):
            np.save(folder / f"{name}{rank}.npy", share)
    for name, weight in zip(["w1", "b1", "w2", "b2"], model.initial_weights(), strict=True):
        np.save(folder / f"{name}.npy", weight)


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]))
