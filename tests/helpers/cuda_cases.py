"""The kernels of kernels/kernels.cu, and a module that calls one."""

import numpy as np
from jobs import ROOT, function, kernel_call

SOURCE = ROOT / "tests/helpers/kernels/kernels.cu"
SYMBOLS = {"scale": "scale<float>", "counts": "histogram", "places": "places", "widen": "widen"}
SOURCES = "".join(
    f'kernel.source @{name} {{language = "cuda", file = "{SOURCE}", symbol = "{symbol}"}}\n'
    for name, symbol in SYMBOLS.items()
)
ONE_BLOCK = "grid = [1, 1, 1], block = [16, 1, 1]"
SCALED = f"constants = [16 : i32, 2.0 : f32], {ONE_BLOCK}"
X = np.arange(16, dtype=np.float32)
DOORS = [("pjrt", "ffi"), ("pjrt", "legacy"), ("jaxlib", "ffi")]


def module(prelude, kernel="k", attributes=SCALED):
    return function(kernel_call(kernel, [X], [X], attributes), [X], [X], prelude)
