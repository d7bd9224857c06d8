"""Where things lie in a bundle, and the variables with which a rank finds them."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The names of each group's cases.
INDEX = "cases.json"
RUNTIME = "site/hlolink/lib/libhlolink_runtime.so"
# Stands in for hlolink-opt, which is too large to carry.
RECORDED_OPT = "recorded/opt.sh"


def import_path(bundle: Path) -> list[str]:
    return [str(bundle / folder) for folder in ["site", "examples/heat", "examples/spiking"]]


def environment(bundle: Path) -> dict[str, str]:
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    return {
        "PYTHONPATH": os.pathsep.join([*import_path(bundle), *inherited]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "HLOLINK_KERNEL_PATH": str(bundle / "lib"),
        "HLOLINK_OPT": str(bundle / RECORDED_OPT),
    }
