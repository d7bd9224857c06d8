"""Packs the tools as the wheel `hlolink-compiler`. usage: compiler_wheel.py VERSION FOLDER OUTPUT

FOLDER has the `bin` and `lib` of the tarball. The install tests have auditwheel confirm the tag.
"""

import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
TAG = f"manylinux_2_34_{platform.machine()}"
METADATA = """Metadata-Version: 2.4
Name: hlolink-compiler
Version: {version}
Summary: The hlolink and hlolink-opt tools, with LLVM and MLIR inside
License-Expression: Apache-2.0 AND Apache-2.0 WITH LLVM-exception
License-File: LICENSE
"""
WHEEL = f"Wheel-Version: 1.0\nGenerator: hlolink\nRoot-Is-Purelib: false\nTag: py3-none-{TAG}\n"


def main(version: str, tools: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data, info = (
            Path(folder, f"hlolink_compiler-{version}.{end}") for end in ["data", "dist-info"]
        )
        shutil.copytree(tools / "bin", data / "scripts")
        (data / "data/lib").mkdir(parents=True)
        shutil.copy(tools / "lib/libhlolink_tools.so", data / "data/lib")
        (info / "licenses").mkdir(parents=True)
        (info / "METADATA").write_text(METADATA.format(version=version))
        (info / "WHEEL").write_text(WHEEL)
        shutil.copy(ROOT / "LICENSE", info / "licenses")
        subprocess.run([sys.executable, "-m", "wheel", "pack", folder, "-d", output], check=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
