"""Runs the tools and MPI jobs for the tests: each under a deadline, with traffic on loopback."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
import other_mpis
import pytest
from packaging.version import Version

ROOT = Path(__file__).parents[2]
HELPERS = Path(__file__).parent
BUILT = ROOT / "target/release"
HLOLINK, OPT, RUNTIME = BUILT / "hlolink", BUILT / "hlolink-opt", BUILT / "libhlolink_runtime.so"
FAMILIES, HOSTS = ["openmpi", "mpich"], ["pjrt", "jaxlib"]
DOORS = [("pjrt", "ffi"), ("jaxlib", "ffi"), ("jaxlib", "legacy")]
DEADLINE = 180
# Has MPICH treat one machine as two nodes.
TWO_NODES = {"MPIR_CVAR_NUM_CLIQUES": "2"}
# In Python, with no MPI started.
RANK = "int(os.environ.get('PMI_RANK') or os.environ['OMPI_COMM_WORLD_RANK'])"
# How many times the randomised tests repeat.
ROUNDS = int(os.environ.get("HLOLINK_TEST_ROUNDS", "1"))

each_family = pytest.mark.parametrize("family", FAMILIES)
_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
needs_single_copy = pytest.mark.skipif(
    _PTRACE_SCOPE.exists() and int(_PTRACE_SCOPE.read_text()) > 0,
    reason="this system restricts process_vm_readv",
)
needs_sharding = pytest.mark.skipif(
    Version(importlib.metadata.version("jaxlib")) < Version("0.10.2"),
    reason="sharded programs need JAX 0.10.2 or later",
)
each_route = pytest.mark.parametrize("env", [{}, {"HLOLINK_PLAN": "mpi"}], ids=["selected", "mpi"])

ENVIRONMENT = {
    "VIRTUAL_ENV": sys.prefix,
    "HLOLINK_CACHE_DIR": str(ROOT / "target/cache"),
    "PYTHONPATH": str(ROOT / "tools/src/host"),
    # Unbuffered, `print` writes piece by piece, and the ranks' lines run into one another.
    "PYTHONUNBUFFERED": "",
    "TI_SKIP_VERSION_CHECK": "ON",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    # A rank that is bound to one core gets one XLA thread, which would hide ordering faults.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "UCX_TLS": "self,sm",
}

ELEMENTS = {
    "i1": np.bool_,
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
}
REDUCTIONS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
NAMES = {np.dtype(dtype): name for name, dtype in ELEMENTS.items()}


def tensor(array):
    """An array's MLIR type."""
    return f"tensor<{''.join(f'{dim}x' for dim in array.shape)}{NAMES[array.dtype]}>"


def execute(command, env=None, deadline=DEADLINE, **options):
    """Runs a command, and kills all that it started if it passes the deadline. None unsets a variable."""
    env = other_mpis.adapt(os.environ | ENVIRONMENT | (env or {}))
    process = subprocess.Popen(
        list(map(str, command)),
        env={name: value for name, value in env.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
        **options,
    )
    try:
        stdout, stderr = process.communicate(timeout=deadline)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
    except subprocess.TimeoutExpired:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(f"{command} passed its deadline:\n{process.communicate()[1]}")


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def failed(done):
    """The message of a run that ended in an error, and not in a panic or a signal."""
    assert 0 < done.returncode < 128, (done.returncode, done.stderr)
    assert "panicked" not in done.stderr
    return done.stderr


def mpirun(family, ranks):
    launcher = other_mpis.launcher() or shutil.which(f"mpirun.{family}")
    if launcher is None:
        pytest.skip(f"mpirun.{family} is not installed")
    return [launcher, "-n", ranks]


@functools.cache
def mpich_for_mpi4py():
    """mpi4py's wheel needs MPICH under its usual name, which Debian's lacks."""
    folder = ROOT / "target/mpich"
    folder.mkdir(exist_ok=True)
    for library in Path("/usr/lib").glob("*/libmpich.so.12"):
        with contextlib.suppress(FileExistsError):
            (folder / "libmpi.so.12").symlink_to(library)
    return {"MPI4PY_MPIABI": "mpich", "LD_LIBRARY_PATH": str(folder)}


def python(family, ranks, *arguments, env=None, **options):
    launcher = mpirun(family, ranks) if family else []
    mpi4py = mpich_for_mpi4py() if family == "mpich" else {"MPI4PY_MPIABI": "openmpi"}
    env = {"HLOLINK_TIMEOUT": "100"} | mpi4py | (env or {})
    return execute([*launcher, sys.executable, *arguments], env, **options)


def script(family, ranks, text, **options):
    return python(family, ranks, "-c", f"import hlolink, jax, jax.numpy as jnp\n{text}", **options)


def digest_of_folder(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    content = b"".join(path.name.encode() + path.read_bytes() for path in files)
    return hashlib.sha256(content).hexdigest()


def function(body, arguments, results, prelude=""):
    """A module whose @main takes %x0, %x1... and returns %y0, %y1... of these arrays' types."""
    parameters = ", ".join(f"%x{i}: {tensor(array)}" for i, array in enumerate(arguments))
    types = ", ".join(map(tensor, results))
    returned = ", ".join(f"%y{i}" for i in range(len(results))) + f" : {types}" * bool(types)
    return f"{prelude}func.func @main({parameters}) -> ({types}) {{\n{body}\nreturn {returned}\n}}"


def kernel_call(kernel, inputs, outputs, attributes="", first=(0, 0)):
    """Calls a kernel on %x0, %x1... for %y0, %y1..., or from the `first` numbers on."""
    xs = ", ".join(f"%x{first[0] + i}" for i in range(len(inputs)))
    ys = ", ".join(f"%y{first[1] + i}" for i in range(len(outputs))) + " = " * bool(outputs)
    types = [", ".join(map(tensor, side)) for side in (inputs, outputs)]
    return f"{ys}kernel.call @{kernel}({xs}) {{{attributes}}} : ({types[0]}) -> ({types[1]})\n"


def kernel_calls(*calls):
    """The body, inputs and expected results of `Job.check`, from (kernel, inputs, outputs, attributes)."""
    body, xs, ys = "", [], []
    for kernel, inputs, outputs, *attributes in calls:
        body += kernel_call(kernel, inputs, outputs, *attributes, first=(len(xs), len(ys)))
        xs, ys = [*xs, *inputs], [*ys, *outputs]
    return body, [xs], [ys]


@dataclass
class Job:
    """Runs modules in a folder. With `ranks=None` there is no launcher."""

    folder: Path
    # What the last launch wrote to standard error.
    log: str = field(default="", init=False)

    def write(self, source, name="main.mlir"):
        (self.folder / name).write_text(source)
        return self.folder / name

    def lower(self, source, options="", **env):
        return succeeded(self.try_lower(source, options, **env))

    def try_lower(self, source, options="", **env):
        return execute([OPT, f"--hlolink-lower={options}", self.write(source)], env)

    def launch(
        self,
        source,
        inputs=(),
        *flags,
        ranks=None,
        family="openmpi",
        host="pjrt",
        env=None,
        launcher=None,
    ):
        """`inputs` holds each rank's arguments."""
        for rank, arrays in enumerate(inputs):
            for index, array in enumerate(arrays):
                np.save(self.folder / f"x{index}-{rank}.npy", array)
        files = [
            f"--input=x{index}-{{rank}}.npy" for index in range(len(inputs[0]) if inputs else 0)
        ]
        if ranks and not launcher:
            # Open MPI forwards a long log in blocks, which cut into other ranks' lines.
            is_long = bool({"HLOLINK_LOG", "STANDIN_TRACE"} & set(env or {}))
            launcher = mpirun(family, ranks) + ["sh", "-c", 'exec "$@" 2>$$.log', "sh"] * is_long
        launcher = launcher or []
        command = [*launcher, HLOLINK, "run", self.write(source), f"--host={host}", *files, *flags]
        done = execute(command, env, cwd=self.folder)
        for log in self.folder.glob("[0-9]*.log"):
            done.stderr += log.read_text(errors="replace")
            log.unlink()
        self.log = done.stderr
        return done

    def run(self, source, inputs, count, **options):
        """Each rank's `count` results."""
        flags = [f"--output=y{index}-{{rank}}.npy" for index in range(count)]
        succeeded(self.launch(source, inputs, *flags, **options))
        ranks = range(options.get("ranks") or 1)
        return [[np.load(self.folder / f"y{i}-{rank}.npy") for i in range(count)] for rank in ranks]

    def check(self, body, inputs, expected, prelude="", abi="ffi", **options):
        """Asserts that each rank's results are exactly the expected ones."""
        source = function(body, inputs[0], expected[0], prelude)
        if abi == "legacy":
            source, options = self.lower(source, "abi=legacy"), options | {"host": "jaxlib"}
        self.compare(source, inputs, expected, **options)

    def compare(self, source, inputs, expected, **options):
        options.setdefault("ranks", len(inputs) if len(inputs) > 1 else None)
        results = self.run(source, inputs, len(expected[0]), **options)
        for rank, pairs in enumerate(map(zip, results, expected)):
            for index, (got, wanted) in enumerate(pairs):
                if got.dtype.kind == "V":
                    got, wanted = got.view(wanted.dtype).astype(float), wanted.astype(float)
                where = f"rank {rank}, %y{index}, in {self.folder}"
                np.testing.assert_array_equal(got, wanted, where, strict=True)
