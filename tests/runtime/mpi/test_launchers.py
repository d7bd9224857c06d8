"""Who is in the job, and on which MPI: nested launchers, Slurm, and the libraries of a process."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import slurm
from jobs import (
    FAMILIES,
    HLOLINK,
    ROOT,
    execute,
    failed,
    function,
    mpirun,
    script,
    succeeded,
)

long = pytest.mark.long
I32 = "tensor<i32>"
COUNT = function(
    f"%one = stablehlo.constant dense<1> : {I32}\n%y0 = mpi.allreduce sum %one : {I32}",
    [],
    [np.int32(0)],
)
MPICH_5 = ROOT / "target/mpich5"


@pytest.fixture
def count(job):
    """The command of a rank that prints how many ranks it has found."""
    return [HLOLINK, "run", "--host=pjrt", job.write(COUNT)]


def counts(done):
    return [line.split()[-3] for line in succeeded(done).splitlines()]


@pytest.mark.parametrize(
    ("family", "stale"), [("openmpi", "PMI_SIZE"), ("mpich", "OMPI_COMM_WORLD_SIZE")]
)
def test_a_size_that_the_other_launcher_left(count, family, stale):
    assert counts(execute([*mpirun(family, 2), *count], {stale: "1"})) == ["2", "2"]


@pytest.mark.parametrize(("outer", "inner"), [FAMILIES, FAMILIES[::-1]])
@long
def test_one_launcher_within_another(count, outer, inner):
    assert counts(execute([*mpirun(outer, 1), *mpirun(inner, 2), *count])) == ["2", "2"]


@pytest.mark.parametrize(
    ("option", "stale"),
    [
        ("pmix", "PMI_SIZE=1"),
        pytest.param("pmix", "OMPI_COMM_WORLD_SIZE=1", marks=long),
        pytest.param("pmi2", "OMPI_COMM_WORLD_SIZE=1", marks=long),
    ],
)
def test_srun_from_a_shell_that_was_a_rank(job, count, option, stale):
    done = slurm.run(job.folder, "env", stale, "srun", f"--mpi={option}", "-n2", *count)
    assert counts(done) == ["2", "2"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("option", ["pmix", "pmi2"])
@long
def test_mpirun_of_one_rank_within_a_larger_step(job, count, family, option):
    local = ["-launcher", "fork"] if family == "mpich" else []
    done = slurm.run(
        job.folder, "srun", f"--mpi={option}", "-n2", *mpirun(family, 1), *local, *count
    )
    assert counts(done) == ["1", "1"]


@pytest.mark.parametrize("stale", ["UNUSED=1", pytest.param("PMI_SIZE=1", marks=long)])
def test_srun_with_no_mpi_names_its_options(job, count, stale):
    error = failed(slurm.run(job.folder, "env", stale, "srun", "--mpi=none", "-n2", *count))
    assert "--mpi=pmix" in error and "--mpi=pmi2" in error and "mpirun" not in error


@pytest.mark.parametrize("option", ["pmix", "pmi2"])
@pytest.mark.parametrize("leave", ["pass", "raise SystemExit(3)"])
@long
def test_a_rank_that_leaves_early_under_srun(job, option, leave):
    text = f"import hlolink\nhlolink.init()\nif hlolink.rank(): {leave}\nelse: print(hlolink.recv(1, 1))"
    done = slurm.run(job.folder, "srun", f"--mpi={option}", "-n2", sys.executable, "-c", text)
    assert done.returncode != 0 and (leave != "pass" or "it has finished" in done.stderr)


def test_a_file_that_is_no_mpi_is_named(count):
    error = failed(execute(count, {"HLOLINK_MPI_LIBRARY": "libm.so.6"}))
    assert "'libm.so.6', but that file is no MPI library" in error


@pytest.fixture
def mpich_5():
    if not MPICH_5.exists():
        pytest.skip("`scripts/setup.sh test` installs MPICH 5")
    return MPICH_5


@pytest.mark.parametrize("library", ["libmpi.so.12", "libmpi_abi.so.1"])
def test_both_abis_of_mpich_5(count, mpich_5, library):
    env = {"HLOLINK_MPI_LIBRARY": str(mpich_5 / "lib" / library), "HLOLINK_PLAN": "mpi"}
    assert counts(execute([mpich_5 / "bin/mpiexec", "-n", 2, *count], env)) == ["2", "2"]


def findings(done):
    return dict(re.split(r"\s\s+", line, maxsplit=1) for line in succeeded(done).splitlines())


def environment_with(folder, library, name, mark="pyvenv.cfg"):
    """The folder of an environment whose MPI has this name."""
    (folder / "lib").mkdir(parents=True)
    (folder / mark).touch()
    (folder / "lib" / name).symlink_to(library)
    # The wheel's library finds its own dependencies there.
    (folder / "lib/mpich").symlink_to(MPICH_5 / "lib/mpich")
    return folder


@pytest.mark.parametrize(
    ("variable", "mark", "name"),
    [
        ("VIRTUAL_ENV", "pyvenv.cfg", "libmpi.so.12"),
        ("CONDA_PREFIX", "conda-meta", "libmpi.so.0"),
        ("LD_LIBRARY_PATH", "unused", "libmpi_gnu_123.so.12"),
    ],
)
def test_the_users_mpi_comes_before_the_systems(tmp_path, mpich_5, variable, mark, name):
    prefix = environment_with(tmp_path, mpich_5 / "lib/libmpi.so.12", name, mark)
    env = {"HLOLINK_PJRT_PLUGIN": "unused"}
    env[variable] = str(prefix / "lib" if variable == "LD_LIBRARY_PATH" else prefix)
    found = findings(execute([mpich_5 / "bin/mpiexec", "-n", 2, HLOLINK, "doctor"], env))
    assert found["MPI library"] == str(prefix / "lib" / name)
    assert str(prefix) in findings(execute([HLOLINK, "doctor"], env))["MPICH"]

    text = "import hlolink; print(hlolink.size(), open('/proc/self/maps').read().count('mpich5/lib/libmpi.so') > 0)"
    launch = [mpich_5 / "bin/mpiexec", "-n", 2, sys.executable, "-c", text]
    assert succeeded(execute(launch, env)).splitlines() == ["2 True"] * 2


def test_a_broken_mpi_of_the_users_is_passed_over_with_a_warning(tmp_path, kernel_library):
    (tmp_path / "libmpi.so.12").write_text("damaged")
    (tmp_path / "libmpi.so.0").symlink_to(kernel_library)
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    done = execute([*mpirun("mpich", 2), HLOLINK, "doctor"], env)
    assert findings(done)["allreduce"] == "right"
    assert f"because '{tmp_path}/libmpi.so.12' cannot be used" in done.stderr
    assert "libmpi.so.0: it is no MPI library" in done.stderr
    assert str(tmp_path) not in findings(execute([HLOLINK, "doctor"], env))["MPICH"]


def test_only_pmix_lets_the_environment_choose_the_family(tmp_path, mpich_5):
    prefix = environment_with(tmp_path, mpich_5 / "lib/libmpi.so.12", "libmpi.so.12")
    env = {"CONDA_PREFIX": str(prefix)}
    assert "Open MPI" in findings(execute([*mpirun("openmpi", 2), HLOLINK, "doctor"], env))["MPI"]
    # These are the words of MPICH's wheel, which was built without PMIx.
    refusal = failed(execute([HLOLINK, "doctor"], env | {"PMIX_RANK": "0"}))
    assert "launcher not compatible with PMI1 client" in refusal


@pytest.mark.parametrize("family", FAMILIES)
def test_a_variable_chooses_the_thread_level(family):
    doctor = [*mpirun(family, 2), HLOLINK, "doctor"]
    found = findings(execute(doctor, {"HLOLINK_THREAD_LEVEL": "serialized"}))
    assert (found["thread level"], found["allreduce"]) == ("MPI_THREAD_SERIALIZED", "right")
    error = failed(execute(doctor, {"HLOLINK_THREAD_LEVEL": "single"}))
    assert "HLOLINK_THREAD_LEVEL is 'single', but must be serialized or multiple" in error


@long
def test_the_advice_on_a_low_thread_level_works():
    text = """import concurrent.futures, mpi4py
mpi4py.rc.thread_level = "funneled"
from mpi4py import MPI
print(concurrent.futures.ThreadPoolExecutor().submit(lambda: int(hlolink.allreduce(1))).result())"""
    [advice] = set(re.findall(r"for mpi4py is (\w+)=(\w+)", failed(script("openmpi", 2, text))))
    assert succeeded(script("openmpi", 2, text, env=dict([advice]))).split() == ["2", "2"]


@pytest.mark.parametrize("option", ["pmix", "pmi2"])
@long
def test_the_manuals_batch_script(job, option):
    """It runs explicit calls and then a sharded program, here on one node."""
    [text] = re.findall(r"(?s)```sh\n(#!/bin/bash.*?)```", (ROOT / "docs/cluster.md").read_text())
    batch = job.write(text.replace("--mpi=pmix", f"--mpi={option}"), "job.sh")
    x = np.float32([1, 2])
    job.write(function("%y0 = mpi.allreduce sum %x0 : tensor<2xf32>", [x], [x]), "lowered.mlir")
    for rank in range(2):
        np.save(job.folder / f"x{rank}.npy", x)
    (job.folder / "examples").symlink_to(ROOT / "examples")
    size = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1"]
    path = f"{HLOLINK.parent}:{Path(sys.executable).parent}"
    submit = f"PATH={path}:$PATH sbatch --wait --output=log {' '.join(size)} {batch} || cat log >&2"
    done = slurm.run(job.folder, "sh", "-c", submit)
    assert done.stderr == ""
    assert np.load(job.folder / "y1.npy").tolist() == [2, 4]
    assert "with jax.device_count() = 2" in (job.folder / "log").read_text()


@pytest.fixture(params=FAMILIES)
def renamed(request, tmp_path):
    """A family, and the variables under which mpi4py links a copy of its library that has a new name."""
    family = request.param
    usual, installed = {
        "openmpi": (b"libmpi.so.40", b"libmpi.so.40"),
        "mpich": (b"libmpi.so.12", b"libmpich.so.12"),
    }[family]
    mpirun(family, 1)
    new = b"libmpi.so.99"
    library = next(Path("/usr/lib").glob(f"*/{installed.decode()}")).read_bytes()
    (tmp_path / new.decode()).write_bytes(
        library.replace(installed, new.ljust(len(installed), b"\0"))
    )
    if family == "openmpi":
        # Its own components ask for it by the usual name.
        (tmp_path / usual.decode()).symlink_to(new.decode())
    package = Path(importlib.util.find_spec("mpi4py").origin).parent
    [module] = shutil.copytree(package, tmp_path / "mpi4py").glob(f"MPI.{family}.*.so")
    module.write_bytes(module.read_bytes().replace(usual, new))
    env = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    return family, env


def test_the_mpi_in_the_process_is_used_whatever_its_name(renamed):
    family, env = renamed
    text = """from mpi4py import MPI
assert "libmpi.so.99" in open("/proc/self/maps").read()
print(hlolink.allreduce(1, comm=MPI.COMM_WORLD.Split(hlolink.rank())), hlolink.allreduce(1))"""
    assert succeeded(script(family, 2, text, env=env)).splitlines() == ["1 2", "1 2"]


@long
def test_a_communicator_of_a_second_mpi_is_refused():
    text = """import ctypes
ctypes.CDLL("libmpich.so.12").MPI_Init(None, None)
from mpi4py import MPI
hlolink.allreduce(1, comm=MPI.COMM_WORLD.Dup())"""
    mpirun("mpich", 1)
    assert "two MPI libraries are running" in failed(script("openmpi", 1, text))


@long
def test_a_world_that_hlolink_did_not_see_is_refused():
    """As under a launcher that hlolink does not know."""
    text = """import os, unittest.mock
with unittest.mock.patch.dict(os.environ, clear=True):
    assert hlolink.size() == 1
from mpi4py import MPI
hlolink.allreduce(1, comm=MPI.COMM_WORLD)"""
    assert "of 2, but hlolink says 0 of 1" in failed(script("mpich", 2, text))


@long
def test_a_communicator_is_checked_against_its_owner():
    text = """import pytest
from mpi4py import MPI
with pytest.raises(hlolink.Error, match="owner says that this is rank 0 of 1, but .* of 2"):
    hlolink._runtime.call("hlolink_check_comm", MPI.COMM_WORLD.py2f(), 0, 1)"""
    succeeded(script("openmpi", 2, text))
