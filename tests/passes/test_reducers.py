"""What the expansion of a reducer must check. tests/runtime/comm/test_property.py has its results."""

import numpy as np
import pytest
from jobs import failed, function

BODY = """%y0 = mpi.reduce %x0 root %x0 : tensor<i32> reducer(%a: tensor<i32>, %b: tensor<i32>) {
    stablehlo.return %b : tensor<i32>
  }"""


@pytest.mark.parametrize("roots", [[-1, -1], [0, 1]], ids=["out of range", "not agreed"])
def test_a_bad_root_is_an_error_at_the_op(job, roots):
    inputs = [[np.int32(root)] for root in roots]
    error = failed(job.launch(function(BODY, inputs[0], inputs[0]), inputs, ranks=2))
    assert "main.mlir:2:7" in error and "root" in error
