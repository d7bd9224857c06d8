"""The variables of a job that compiles many small programs with the kernels of ranks/kernels.c."""

import functools
from importlib.metadata import version

from jobs import ROOT

SCRIPTS = ROOT / "tests/helpers/ranks"
# In jaxlib 0.12 this pass crashes on a nested `jit` that has an ordered effect and no arguments.
SAFE = "--xla_disable_hlo_passes=nullary-function-wrap-inliner"
QUICK = f"{SAFE} --xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):
    # The older code generator, which later versions lack, is four times as quick.
    QUICK += " --xla_cpu_use_fusion_emitters=false"


@functools.cache
def variables(compile_c):
    library = compile_c(SCRIPTS / "kernels.c", "libkernels.so", "-shared", "-fPIC")
    return {"HLOLINK_TEST_KERNELS": str(library), "XLA_FLAGS": QUICK}
