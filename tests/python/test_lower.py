"""`hlolink.lower`."""

import hlolink
import numpy as np
import pytest
from jobs import function, kernel_call
from kernel_cases import elementwise

X = np.ones(4, "f4")
SUM = function("%y0 = mpi.allreduce sum %x0 : tensor<4xf32>", [X], [X])


def test_keywords_are_the_passes_options(job):
    lowered = hlolink.lower(job.write(SUM), platform="cuda", abi="legacy", fuse_bytes=8, fuse=False)
    assert lowered == job.lower(SUM, "platform=cuda abi=legacy fuse-bytes=8 fuse=false")
    assert "@hlolink_cpu_allreduce" in hlolink.lower(SUM)


def test_a_folder_may_have_any_name(tmp_path):
    folder = tmp_path / "a b'\"{c} abi=legacy"
    source = function(kernel_call("same", [X], [X]), [X], [X], elementwise("same", "f32", ""))
    assert "legacy" not in hlolink.lower(source, dump=folder)
    assert list(folder.iterdir())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (SUM.replace("sum", "xor"), {}, "<stdin>:2:7: error"),
        (SUM, {"platform": "tpu"}, "tpu"),
        (SUM, {"unknown": 1}, "unknown"),
        (SUM, {"platform": "cpu abi=legacy"}, "is not an option"),
        ("main.mlir", {}, "pass pathlib.Path"),
    ],
)
def test_faults(source, options, message):
    with pytest.raises(ValueError, match=message):
        hlolink.lower(source, **options)
