"""lit's configuration. `make test` builds the tools, and says where LLVM is."""

import os
from pathlib import Path

import lit.formats

config = globals()["config"]
root = Path(__file__).parent.parent
llvm = Path(os.environ.get("MLIR_SYS_220_PREFIX", "/usr/lib/llvm-22"))

config.name = "hlolink"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.test_exec_root = str(root / "target/lit")
config.substitutions.append(("%plugin", str(root / "target/plugin/libhlolink_plugin.so")))
config.environment["HLOLINK_CACHE_DIR"] = str(root / "target/cache")
folders = [root / "target/release", llvm / "bin", config.environment["PATH"]]
config.environment["PATH"] = os.pathsep.join(map(str, folders))
