"""The four ways to install, each by the README's own command. `make test-install` runs these.

What is installed then runs where the checkout and LLVM are hidden.
"""

import functools
import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import warnings
import zipfile
from pathlib import Path

import pytest
from jobs import FAMILIES, ROOT, execute, failed, mpirun, succeeded

pytestmark = [pytest.mark.install, pytest.mark.xdist_group("install")]

BUILD_DEADLINE = 3600
README = (ROOT / "README.md").read_text()
LLVM = Path(os.environ.get("MLIR_SYS_220_PREFIX", "/usr/lib/llvm-22"))
PYTHON = Path(sys.base_prefix) / "bin/python3"
# Nothing that `make` or this environment has set may help.
STRANGER = {
    "PATH": os.pathsep.join(p for p in os.get_exec_path() if not p.startswith(str(ROOT))),
    **dict.fromkeys(["VIRTUAL_ENV", "PYTHONPATH", "HLOLINK_CACHE_DIR"]),
    **dict.fromkeys(["MLIR_SYS_220_PREFIX", "TABLEGEN_220_PREFIX"]),
}
# Kept between runs, which saves building the dependencies again.
KEPT = {"CARGO_TARGET_DIR": str(ROOT / "target/install")}
UNSHARE = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
CANNOT_HIDE = "hiding files needs a mount namespace, which this machine does not allow"


@functools.cache
def repository():
    """A repository of the working tree as it is, committed or not."""
    folder = ROOT / "target/repository"
    shutil.rmtree(folder, ignore_errors=True)
    git = [
        "git",
        f"--git-dir={folder}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@invalid",
    ]
    succeeded(execute(["git", "init", "-q", "--bare", folder]))
    for step in [["add", "-A"], ["commit", "-q", "--no-verify", "--no-gpg-sign", "-m", "Snapshot"]]:
        succeeded(execute([*git, *step], cwd=ROOT))
    return folder


def command(start):
    """The README's command that starts so, for this checkout."""
    [line] = [line for line in README.splitlines() if re.match(rf"(\S+=\S+ )?{start}", line)]
    return (
        line.partition(" #")[0]
        .replace("$PWD", str(repository()))
        .replace("target/dist", str(ROOT / "target/dist"))
        .replace("/usr/lib/llvm-22", str(LLVM))
    )


@functools.cache
def can_hide():
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


def hiding(*paths):
    """A prefix for a command, to which these folders and files then look empty."""
    if not can_hide():
        pytest.skip(CANNOT_HIDE)
    mounts = [
        f"mount {'-t tmpfs none' if Path(path).is_dir() else '--bind /dev/null'} {shlex.quote(str(path))}"
        for path in paths
    ]
    return [*UNSHARE, "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"]


class Machine:
    """A folder with a new virtual environment, which is active."""

    def __init__(self, folder):
        self.folder, self.venv = folder, folder / "venv"
        self.env = STRANGER | {"XDG_CACHE_HOME": str(folder / "cache")}
        self.shell(f"{PYTHON} -m venv venv")
        self.add_to_path(self.venv / "bin")
        self.env["VIRTUAL_ENV"] = str(self.venv)
        shutil.copytree(ROOT / "examples", folder / "examples")

    def add_to_path(self, folder):
        self.env["PATH"] = f"{folder}{os.pathsep}{self.env['PATH']}"

    def try_shell(self, line, prefix=(), **env):
        run = [*prefix, "bash", "-ec", line]
        return execute(run, self.env | env, BUILD_DEADLINE, cwd=self.folder)

    def shell(self, line, **env):
        return succeeded(self.try_shell(line, **env))

    def run(self, *command, **env):
        llvm = [LLVM] * (str(LLVM) not in ("/usr", "/usr/local"))
        llvm += {Path(path).resolve() for path in glob.glob("/usr/lib/*-gnu/libLLVM*22*")}
        llvm = sorted(llvm, key=Path.is_dir)
        if can_hide():
            command = [*hiding(ROOT, *llvm), *command]
        else:
            warnings.warn(f"the checkout and LLVM stay in sight: {CANNOT_HIDE}", stacklevel=1)
        return succeeded(execute(command, self.env | env, cwd=self.folder))

    def check_demo(self, examples):
        before, after = re.search(
            r"loss: (\S+) before training, (\S+) after",
            self.run(examples / "train/demo.sh"),
        ).groups()
        assert float(after) < float(before) / 2

    def check_package(self):
        for family in FAMILIES:
            self.run(*mpirun(family, 2), "python", "examples/jax/data_parallel.py")
            script = "import hlolink; assert hlolink.allreduce(hlolink.rank() + 1) == 3"
            self.run(*mpirun(family, 2), "python", "-c", script)


@pytest.fixture
def machine(tmp_path):
    yield Machine(tmp_path)
    shutil.rmtree(tmp_path)


def test_the_tarball(machine):
    machine.shell(f"{command('tar ')} && pip install -q jax")
    [root] = machine.folder.glob("hlolink-*/")
    machine.add_to_path(root / "bin")
    machine.check_demo(root / "examples")

    build = f"cc {root}/examples/host/host.c $(pkg-config --cflags --libs hlolink) -o host"
    machine.run("sh", "-c", build, PKG_CONFIG_PATH=str(root / "lib/pkgconfig"))
    for family in FAMILIES:
        assert (root / f"lib/libhlolink_mpi_{family}.so").is_file()
        assert "rank 1 of 2: 5 200" in machine.run(*mpirun(family, 2), "./host")

    load = [f"--load-{kind}-plugin={root}/lib/libhlolink_plugin.so" for kind in ("dialect", "pass")]
    lower = ["--pass-pipeline=builtin.module(hlolink-lower)", ROOT / "tests/lowering/barrier.mlir"]
    assert "hlolink_cpu_barrier" in succeeded(execute([LLVM / "bin/mlir-opt", *load, *lower]))


KERNELS = """import hlolink, jax.numpy as jnp, numpy as np
body = '''kernel.func @square(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.square ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}'''
source = "void seven(float *y, const void **x) { *y = 7; }"
for code, wanted in [(hlolink.Body(body), 9), (hlolink.CSource(source, "seven", "xla"), 7)]:
    assert hlolink.kernel(code, out=lambda x: x)(jnp.float32([3]))[0] == wanted
assert "hlolink_cuda_barrier" in hlolink.lower("func.func @main() { mpi.barrier\\n return }", platform="cuda")"""


def test_the_wheels(machine):
    machine.shell(command("pip install --find-links"))
    machine.check_package()
    # The environment's own compiler comes before another on the PATH.
    (machine.folder / "hlolink-opt").symlink_to(shutil.which("false"))
    machine.run("python", "-c", KERNELS, PATH=f"{machine.folder}:{machine.env['PATH']}")
    shutil.copytree(ROOT / "runtime/include", machine.folder / "include")
    machine.check_demo(machine.folder / "examples")

    # The environment's own MPI and JAX, without the environment being active.
    machine.shell("pip install -q mpich==5.0.2")
    inactive = STRANGER | {"CONDA_PREFIX": "elsewhere"}
    launch = ["venv/bin/mpiexec", "-n", 2]
    found = machine.run(*launch, "venv/bin/hlolink", "doctor", **inactive)
    assert f"{machine.venv}/lib/libmpi" in found and f"{machine.venv}/bin/python" in found
    script = (
        "import hlolink; hlolink.init(); assert 'venv/lib/libmpi' in open('/proc/self/maps').read()"
    )
    machine.run(*launch, "venv/bin/python", "-c", script, **inactive)


@pytest.mark.parametrize(("name", "minor"), [("hlolink", 28), ("hlolink_compiler", 34)])
def test_the_wheels_tags_are_true(name, minor):
    [wheel] = ROOT.glob(f"target/dist/{name}-*-manylinux_2_{minor}_*.whl")
    shown = succeeded(execute([sys.executable, "-m", "auditwheel", "show", wheel]))
    needed = re.search(
        r'is consistent with the following platform tag: "manylinux_2_(\d+)_',
        " ".join(shown.split()),
    )
    assert needed and int(needed[1]) <= minor, shown
    assert wheel.stat().st_size < 80e6


def test_the_wheels_adapters_are_for_an_old_glibc_too():
    """They lie within the runtime, where auditwheel does not look."""
    [wheel] = ROOT.glob("target/dist/hlolink-*.whl")
    runtime = zipfile.ZipFile(wheel).read("hlolink/lib/libhlolink_runtime.so")
    assert runtime.count(b"\x7fELF\x02") >= 4
    assert max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", runtime))) <= 28


def test_cargo_install(machine):
    machine.shell(command("cargo install"), CARGO_INSTALL_ROOT="installed", **KEPT)
    machine.add_to_path(machine.folder / "installed/bin")
    machine.shell(f"pip install -q jax && cp -r {ROOT}/runtime/include .")
    machine.check_demo(machine.folder / "examples")
    for family in FAMILIES:
        assert re.search("allreduce +right", machine.run(*mpirun(family, 2), "hlolink", "doctor"))


def test_pip_install(machine):
    machine.shell(command('pip install "git'), **KEPT)
    machine.check_package()


@pytest.mark.parametrize(
    ("hidden", "package"),
    [
        ("", "llvm-22-dev libmlir-22-dev"),
        ("include/mlir-c", "libmlir-22-dev"),
        ("bin/mlir-tblgen", "mlir-22-tools"),
    ],
)
def test_cargo_names_a_missing_package(machine, hidden, package):
    if Path("/usr/lib/llvm-22") != LLVM:
        pytest.skip("this hides parts of Debian's LLVM, and another is in use")
    done = machine.try_shell(
        command("cargo install"), hiding(LLVM / hidden), CARGO_INSTALL_ROOT="installed"
    )
    assert f"install {package}" in failed(done)
    assert done.stderr.count("cannot be built yet") == 1
    assert "failed to run custom build command" not in done.stderr


def test_pip_names_a_missing_package(machine):
    # It stands in for an MPI whose headers are not installed.
    for compiler in ["mpicc", "mpicc.openmpi", "mpicc.mpich"]:
        (machine.venv / "bin" / compiler).symlink_to(shutil.which("false"))
    error = failed(machine.try_shell(command('pip install "git'), MPICC="mpicc", **KEPT))
    assert len(re.findall("cannot be built yet: install lib(?:openmpi|mpich)-dev", error)) == 1


def test_the_crates_pack_for_publishing(tmp_path):
    flags = ["--workspace", "--no-verify", "--allow-dirty", "--target-dir", tmp_path]
    private = ["hlolink-tests", "hlolink-fuzz", "hlolink-embed-example", "hlolink-shipped"]
    done = execute(
        ["cargo", "package", *flags, *(f"--exclude={name}" for name in private)], cwd=ROOT
    )
    succeeded(done)
    assert not re.search("manifest has no .*(description|license)", done.stderr)
    assert {"hlolink", "hlolink-passes", "hlolink-runtime"} <= {
        path.name.rsplit("-", 1)[0] for path in tmp_path.glob("package/*.crate")
    }
    for crate in tmp_path.glob("package/*.crate"):
        with tarfile.open(crate) as archive:
            archive.extractall(tmp_path / "unpacked", filter="data")
    included = [
        source.parent / name
        for source in tmp_path.glob("unpacked/**/*.rs")
        for name in re.findall(r'(?<!doc = )include_str!\("(.*?)"', source.read_text())
    ]
    assert included and [path for path in included if not path.is_file()] == []
