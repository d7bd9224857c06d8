"""Random compositions of JAX's transformations give, on real ranks, what a simulation gives.

They run under `jax.jit`, under `hlolink.jit` and eagerly, in mixtures that differ between ranks.
HLOLINK_TEST_SEEDS=START:STOP chooses the programs. Each job runs a hundred at most.
"""

import collections
import functools
import json
import os
import sys

import jax
import numpy as np
import pytest
import two_hosts
from jax_jobs import SAFE, SCRIPTS, variables
from jobs import FAMILIES, execute, python
from ranks.random_programs import Program, function
from ranks.simulation import Simulation

pytestmark = pytest.mark.jax_version
START, STOP = map(int, os.environ.get("HLOLINK_TEST_SEEDS", "0:80").split(":"))
BLOCK = 100
# For each block in turn.
RANKS = [2, 2, 2, 3, 2, 2, 1, 2, 2, 4, 3, 2, 2, 2, 3, 2, 7]


def setting(block):
    """The family, the number of ranks and the variables of a block of seeds."""
    env = {"HLOLINK_CHECK": "1" if block % 3 == 1 else None}
    if block % 25 == 9:
        env["XLA_FLAGS"] = SAFE
    return FAMILIES[block % 2], RANKS[block % len(RANKS)], env


def outcomes(seeds, launch, ranks, folder):
    """Each seed with all ranks' lines. A program that ends its job has the job's message."""
    start = seeds.start
    while start < seeds.stop:
        files = [folder / f"rank{rank}.jsonl" for rank in range(ranks)]
        for file in files:
            file.write_text("")
        done = launch(SCRIPTS / "on_ranks.py", start, seeds.stop, cwd=folder, deadline=1800)
        for lines in zip(*(file.read_text().splitlines() for file in files), strict=False):
            yield start, [one for one in map(json.loads, lines) if one]
            start += 1
        if start == seeds.stop:
            assert done.returncode == 0, done.stderr
        else:
            yield start, [{"error": done.stderr}]
            start += 1


def simulated(program, ranks):
    with jax.enable_x64(True), jax.disable_jit():
        f = function(program.root, Simulation(ranks))
        return np.asarray(f(*map(jax.numpy.asarray, program.inputs(ranks))))


def verdict(program, lines):
    """Either "right", or "refused: " and a part of the message. Anything else is a fault."""
    errors = [line.get("error", "") for line in lines]
    if any(errors):
        known = [part for part in sorted(program.refusals) if all(part in one for one in errors)]
        return f"refused: {known[0]}" if known else f"failed with {max(errors)[-2000:]}"
    got, wanted = [line["values"] for line in lines], simulated(program, len(lines))
    return "right" if np.allclose(got, wanted, 1e-8, 1e-8) else f"gave {got}, not {wanted.tolist()}"


def check(seeds, launch, ranks, folder):
    """`launch` runs Python on the ranks."""
    counts, faults = collections.Counter(), []
    for seed, lines in outcomes(seeds, launch, ranks, folder):
        program = Program(seed)
        found = verdict(program, lines)
        if found.startswith(("right", "refused")):
            counts[found] += 1
        else:
            faults.append(f"seed {seed} ({program.route}): {program.root}\n  {found}")
    print(f"\nseeds {seeds.start}:{seeds.stop}: {len(faults)} faults, {dict(counts)}", *faults, sep="\n")  # fmt: skip
    assert not faults
    assert len(seeds) < 20 or counts["right"] >= 0.8 * len(seeds)


@pytest.mark.parametrize("block", range(START // BLOCK, (STOP - 1) // BLOCK + 1))
def test_programs(block, compile_c, tmp_path):
    seeds = range(max(START, block * BLOCK), min(STOP, (block + 1) * BLOCK))
    family, ranks, env = setting(block)
    launch = functools.partial(python, family, ranks, env=variables(compile_c) | env)
    check(seeds, launch, ranks, tmp_path)


@pytest.mark.parametrize(
    "ranks",
    [
        *(pytest.param(ranks, marks=pytest.mark.long) for ranks in [1, 3]),
        *(pytest.param(ranks, marks=pytest.mark.stress) for ranks in [4, 7]),
    ],
)
def test_a_few_programs_on_other_numbers_of_ranks(ranks, compile_c, tmp_path):
    launch = functools.partial(python, "openmpi", ranks, env=variables(compile_c))
    check(range(100 * ranks, 100 * ranks + 10), launch, ranks, tmp_path)


@pytest.mark.long
def test_a_few_programs_on_two_hosts(compile_c, tmp_path):
    env = variables(compile_c) | {"HLOLINK_TIMEOUT": "100"}
    with two_hosts.launcher(tmp_path, 2) as launcher:
        if launcher is None:
            pytest.skip(two_hosts.NEEDS)

        def launch(*arguments, **options):
            exported = [flag for name in env for flag in ("-x", name)]
            return execute([*launcher, *exported, sys.executable, *arguments], env, **options)

        check(range(800, 810), launch, 4, tmp_path)
