"""A trace that a release recorded still reads as it did."""

import pytest
from frozen import COMPAT
from jobs import digest_of_folder, succeeded
from traces import try_merge

TRACES = {"0.1.0-trace": "dd407c2c02b19ca5c855ec5d0103a99ae8eb3d3bf9ea61ed7f5fcdc99f8eeef6"}

pytestmark = pytest.mark.parametrize("folder", [COMPAT / name for name in TRACES], ids=list(TRACES))


def test_nothing_was_edited(folder):
    assert digest_of_folder(folder) == TRACES[folder.name]


def test_the_table_and_the_hang(folder):
    done = try_merge(folder / "trace")
    rows = [line.split() for line in succeeded(done).splitlines()]
    assert rows == [line.split() for line in (folder / "table.txt").read_text().splitlines()]
    assert "rank 0, rank 2: allreduce at make.py:36 never returned" in done.stderr
