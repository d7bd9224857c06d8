"""Builds the stand-ins in gpu/, and runs jobs on them. No real GPU is involved."""

import base64
import fcntl
import functools
import hashlib
import importlib.util
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
from jobs import ROOT, Job, execute, function, succeeded

HERE = Path(__file__).with_name("gpu")


def package(name):
    return Path(importlib.util.find_spec(name).submodule_search_locations[0])


@functools.cache
def build():
    """The folder of the libraries, which is kept for as long as their sources stay the same."""
    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.[ch]*")))
    folder = ROOT / "target/standin" / hashlib.sha256(sources).hexdigest()[:12]
    for name in ["nccl", "run", "taichi/lib"]:
        (folder / name).mkdir(parents=True, exist_ok=True)
    taichi, driver = package("taichi") / "_lib/c_api", folder / "libcuda.so.1"
    headers = [
        package("nvidia") / "cuda_runtime/include",
        package("xla_plugins.xla_cpu_pjrt") / "include",
        taichi / "include",
        jax.ffi.include_dir(),
    ]
    cxx = ["c++", "-std=c++20", "-fpermissive", *(f"-I{path}" for path in headers)]
    commands = {
        "libcuda.so.1": [*cxx, HERE / "driver.cc"],
        "nccl/libnccl.so.2": [*cxx, HERE / "nccl.cc", driver],
        "plugin.so": [*cxx, HERE / "plugin.cc", driver],
        "taichi/lib/libtaichi_c_api.so": [*cxx, HERE / "taichi.cc", driver],
        "libhosts.so": [*cxx, f"-I{ROOT}/runtime/include", HERE / "hosts.cc", driver],
    }
    for family in ["openmpi", "mpich"]:
        if shutil.which(f"mpicc.{family}"):
            commands[f"libaware_{family}.so"] = [f"mpicc.{family}", HERE / "aware_mpi.c", driver]
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, command in commands.items():
            if not (folder / name).exists():
                flags = ["-O1", "-w", "-shared", "-fPIC", f"-Wl,-soname,{Path(name).name}"]
                succeeded(execute([*command, *flags, "-o", folder / name]))
        for target in [taichi / "runtime", taichi / "taichi", driver]:
            link = folder / "taichi" / target.name.removesuffix(".1")
            if not link.exists():
                link.unlink(missing_ok=True)
                link.symlink_to(target)
    return folder


def environment(route="staged", family="openmpi"):
    """`route` is the one that the stand-ins offer beside staging: nccl, or direct, which must be asked for."""
    folder = build()
    aware = {
        "HLOLINK_MPI_LIBRARY": str(folder / f"libaware_{family}.so"),
        "HLOLINK_GPU_ROUTE": route,
    }
    return (aware if route == "direct" else {}) | {
        "LD_LIBRARY_PATH": f"{folder}:{folder / 'nccl'}" if route == "nccl" else str(folder),
        "PYTHONPATH": f"{HERE}:{ROOT / 'tools/src/host'}",
        "HLOLINK_PJRT_PLUGIN": str(folder / "plugin.so"),
        "STANDIN_PLUGIN": str(package("xla_plugins.xla_cpu_pjrt") / "xla_cpu_pjrt.so"),
        "STANDIN_FOLDER": str(folder / "run"),
        "STANDIN_PYTHON": sys.executable,
        "STANDIN_TRANSLATOR": str(HERE / "ptx.py"),
    }


def images(lowered):
    """The code in a module that was lowered for cuda, in either ABI."""
    found = re.findall(r'image(?: = "|\\22:\\22)([\w+/=]+)', lowered)
    return [base64.b64decode(image) for image in dict.fromkeys(found)]


def assemble(ptx, architecture, folder):
    """The cubin that NVIDIA's own assembler makes."""
    source, cubin = folder / "assembled.ptx", folder / "assembled.cubin"
    source.write_bytes(ptx)
    ptxas = package("nvidia") / "cuda_nvcc/bin/ptxas"
    succeeded(execute([ptxas, f"-arch={architecture}", source, "-o", cubin]))
    return cubin.read_bytes()


@dataclass
class GpuJob(Job):
    """A `Job` on the stand-ins. Each module's PTX must also assemble for sm_80 and sm_90."""

    route: str = "staged"
    counts_calls = True

    def environment(self, family):
        return environment(self.route, family)

    def library(self, name):
        return build() / name

    def assemble_all(self, lowered):
        for ptx in images(lowered):
            for architecture in ["sm_80", "sm_90"] * (b".version" in ptx[:1000]):
                assemble(ptx, architecture, self.folder)

    def try_lower(self, source, options="", **env):
        done = super().try_lower(source, f"platform=cuda {options}", **env)
        self.assemble_all(done.stdout)
        return done

    def launch(self, source, inputs=(), *flags, env=None, family="openmpi", **options):
        if re.search(r"kernel\.(func|source)", source):
            self.try_lower(source, "checked" * ("--checked" in flags))
        env = self.environment(family) | (env or {})
        return super().launch(source, inputs, "--platform=cuda", *flags, env=env, family=family, **options)  # fmt: skip

    def check(self, body, inputs, expected, prelude="", abi="ffi", **options):
        source = function(body, inputs[0], expected[0], prelude)
        self.compare(self.lower(source, "abi=legacy") if abi == "legacy" else source, inputs, expected, **options)  # fmt: skip

    def calls(self, name):
        """How often the last run called a function, if it had STANDIN_TRACE."""
        return self.log.count(f"stand-in call: {name}")
