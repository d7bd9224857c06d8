"""The picture in the docs can be drawn again."""

import os
import sys
from xml.etree import ElementTree

import pytest
from jobs import BUILT, ROOT, execute, mpirun, succeeded


@pytest.mark.long
def test_it_shows_both_ranks_and_each_kind_of_call(tmp_path):
    (tmp_path / "mpirun").symlink_to(mpirun("openmpi", 2)[0])
    env = {"PATH": f"{tmp_path}:{BUILT}:{os.environ['PATH']}"}
    picture = tmp_path / "trace.svg"
    table = succeeded(execute([sys.executable, ROOT / "benches/trace_picture.py", picture], env))
    calls = dict(line.split()[1:3] for line in table.splitlines()[1:])
    assert calls == {"allreduce": "400", "barrier": "2", "relax": "400", "sendrecv": "400"}
    words = {element.text for element in ElementTree.parse(picture).iter()}
    assert {"rank 0", "rank 1", "relax (kernel)", "allreduce (collective)"} <= words
