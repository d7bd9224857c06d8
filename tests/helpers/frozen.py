"""Runs a frozen module of tests/compat, and compares it with the results stored beside it."""

import json

import numpy as np
from jobs import ROOT

COMPAT = ROOT / "tests/compat"


def check(job, folder, name, **options):
    expected = json.loads((folder / "expected.json").read_text())
    inputs = [[np.float32(x)] for x in expected["x"]]
    results = [
        [np.concatenate(parts, dtype="f4")] for parts in zip(*expected["y"].values(), strict=True)
    ]
    job.compare((folder / name).read_text(), inputs, results, **options)
