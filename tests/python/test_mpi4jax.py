"""hlolink in place of mpi4jax, with no edit. test_jax.py runs the functions themselves."""

import re

import pytest
from jobs import ROOT, each_family, failed, python, script, succeeded

pytestmark = pytest.mark.jax_version

# It asks about mpi4jax in the ways that published packages do.
PACKAGE = """
import importlib.metadata, importlib.util, pickle, sys

assert importlib.util.find_spec("mpi4jax") and not importlib.util.find_spec("mpi4jax.experimental")
assert importlib.metadata.version("mpi4jax") == "0.9.1" != importlib.metadata.version("mpi4py")

import mpi4jax
assert mpi4jax._src.utils.has_cuda_support() and not mpi4jax.has_sycl_support()
assert mpi4jax.__version__ == "0.9.1" and importlib.util.find_spec("mpi4jax")

from mpi4jax import *
from mpi4jax._src.collective_ops.allreduce import allreduce as from_its_module
from mpi4jax._src.utils import HashableMPIType
from mpi4py import MPI
import hlolink.compat.mpi4jax, jax, pytest

assert allreduce is from_its_module is hlolink.compat.mpi4jax.allreduce
assert pickle.loads(pickle.dumps(allreduce)) is allreduce
with pytest.raises(ImportError, match="hlolink stands in for mpi4jax.*xla_bridge"):
    import mpi4jax._src.xla_bridge
hlolink.compat.install()
assert sys.modules["mpi4jax"] is mpi4jax

def total():
    add = jax.jit(lambda x, comm: allreduce(x, MPI.SUM, comm=comm), static_argnums=1)
    return add(1 << MPI.COMM_WORLD.rank, HashableMPIType(MPI.COMM_WORLD))
"""


@pytest.fixture
def folder(tmp_path):
    """It has that package, and an mpi4jax that must not be used."""
    (tmp_path / "package.py").write_text(PACKAGE)
    (tmp_path / "mpi4jax.py").write_text("IS_REAL = True")
    return tmp_path


def test_a_script_and_its_packages_get_hlolink(folder):
    (folder / "main.py").write_text("""import os, sys
assert not {"jax", "mpi4py", "hlolink"} & set(sys.modules)
os.environ["JAX_ENABLE_X64"] = "1"
import package, jax
total = package.total()
print(total, total.dtype, jax.process_count(), __name__, sys.argv)""")
    done = python("openmpi", 2, "-m", "hlolink", "--mpi4jax", "main.py", "--mpi4jax", cwd=folder)
    assert succeeded(done) == "3 int64 1 __main__ ['main.py', '--mpi4jax']\n" * 2


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "options", "first"),
    [
        ("openmpi", ["--distributed", "--mpi4jax"], "jax"),
        ("mpich", ["--mpi4jax", "--distributed"], "package"),
    ],
)
def test_a_module_may_be_distributed_too(folder, family, options, first):
    (folder / "program.py").write_text(f"""import {first}
import jax, numpy as np, package
split = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x"))
x = jax.make_array_from_process_local_data(split, np.int32([10 << jax.process_index()]))
print(jax.jit(lambda x: x.sum())(x), package.total())""")
    done = python(family, 2, "-m", "hlolink", *options, "-m", "program", cwd=folder)
    assert succeeded(done) == "30 3\n" * 2


def test_install_must_come_before_the_real_one(folder):
    text = """import mpi4jax, pytest, sys
with pytest.raises(RuntimeError, match="mpi4jax is already imported.*--mpi4jax"):
    hlolink.compat.install()
assert sys.modules.pop("mpi4jax").IS_REAL
hlolink.compat.install()
assert "mpi4py" not in sys.modules
import package
print(package.total())"""
    assert succeeded(script("openmpi", 1, text, cwd=folder)) == "1\n"


@pytest.mark.long
@pytest.mark.parametrize("arguments", [["--mpi4jax"], ["--mpi4jax", "--other", "a.py"], ["a.py"]])
def test_a_bad_command_is_refused(arguments):
    assert "usage:" in failed(python(None, 1, "-m", "hlolink", *arguments))


@pytest.mark.long
@each_family
def test_a_traced_source_cannot_be_any_source(family):
    text = """from mpi4py import MPI
from hlolink.compat import mpi4jax
print(jax.jit(mpi4jax.recv)(1.0, MPI.ANY_SOURCE))"""
    assert "a traced peer must be a rank or MPI.PROC_NULL" in failed(script(family, 1, text))


@pytest.mark.long
def test_an_exception_in_a_users_op_fails_the_job():
    text = """from mpi4py import MPI
from hlolink.compat import mpi4jax
print(mpi4jax.allreduce(1.0, MPI.Op.Create(lambda *_: 1 / 0)))"""
    assert "ZeroDivisionError" in failed(script("openmpi", 2, text))


@pytest.mark.long
def test_the_guides_snippets(tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/mpi4jax.md").read_text(), re.DOTALL)
    (tmp_path / "guide.py").write_text("\n".join(snippets))
    assert len(snippets) > 1
    succeeded(python("openmpi", 2, "guide.py", cwd=tmp_path))
