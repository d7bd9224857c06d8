"""The Python package's collectives, in processes of their own."""

import importlib.util
import re

import pytest
from jax_jobs import SCRIPTS
from jobs import FAMILIES, RANK, ROOT, ROUNDS, each_family, failed, python, script, succeeded

pytestmark = pytest.mark.jax_version


@pytest.mark.parametrize(
    ("family", "ranks"),
    [
        ("openmpi", 2),
        *(pytest.param(*job, marks=pytest.mark.long) for job in [("openmpi", 1), ("mpich", 2)]),
        *(pytest.param(*job, marks=pytest.mark.stress) for job in [("mpich", 1), ("openmpi", 3)]),
    ],
)
@pytest.mark.parametrize("name", ["ops", "compat"])
def test_on_ranks(name, family, ranks):
    assert succeeded(python(family, ranks, SCRIPTS / f"{name}.py")).count("done") == ranks


@pytest.mark.long
def test_the_same_program_on_mpi4jax():
    if not importlib.util.find_spec("mpi4jax"):
        pytest.skip("mpi4jax is installed by `make test-long`, and not for the newest JAX")
    assert succeeded(python("openmpi", 2, SCRIPTS / "compat.py", "real")).count("done") == 2


@each_family
def test_importing_starts_no_mpi_and_needs_no_llvm(family):
    text = """maps = lambda: open("/proc/self/maps").read()
assert "libmpi" not in maps()
assert hlolink.allreduce(1) == 2 and "libmpi" in maps() and "libLLVM" not in maps()"""
    succeeded(script(family, 2, text))


@each_family
@pytest.mark.parametrize(
    "first", ["", "hlolink.init()", "from mpi4py import MPI; hlolink.barrier()"]
)
def test_an_exception_on_one_rank_ends_the_job(family, first):
    text = f"import os\n{first}\nif {RANK}: raise KeyError('oh')\nprint(hlolink.allreduce(1))"
    error = failed(script(family, 2, text))
    assert "KeyError: 'oh'" in error and "is stuck" not in error


def test_a_first_op_that_one_rank_never_reaches():
    text = "import time\nhlolink.allreduce(1) if hlolink.rank() == 0 else time.sleep(100)"
    error = failed(script("openmpi", 2, text, env={"HLOLINK_TIMEOUT": "5"}))
    assert "rank 0: setting up the world, in which every rank must take part, is stuck" in error


@pytest.mark.parametrize("first", ["", "from mpi4py import MPI"])
@pytest.mark.long
def test_exiting_with_an_allreduce_that_nobody_reads(first):
    """HLOLINK_TEST_ROUNDS=13 makes that 52 runs."""
    work = f"""{first}
m = jnp.ones((600, 600))
for _ in range(3): jax.jit(lambda m: hlolink.allreduce(m @ m))(m)"""
    for family in FAMILIES * ROUNDS:
        succeeded(script(family, 2, work))


def test_a_failed_kernel_that_skips_a_call_puts_its_rank_out_of_step():
    text = """import pytest
fail = hlolink.kernel(hlolink.CSource("int fail() { return 7; }", "fail"), out=lambda x: x)
with pytest.raises(Exception, match=r"at <string>:5:0: kernel 'fail' returned status 7"):
    fail(1.0).block_until_ready()
assert hlolink.allreduce(1) == 2
with pytest.raises(Exception, match="status 7"):
    jax.jit(lambda x: hlolink.allreduce(fail(x)))(1.0).block_until_ready()
with pytest.raises(Exception, match="out of step|status 7"):
    hlolink.allreduce(1).block_until_ready()
print("refused", flush=True)"""
    done = script("openmpi", 2, text)
    assert "refused" in done.stdout and "ending the job" in failed(done)


SAVED = """import numpy as np, pathlib
from mpi4py import MPI
FACTOR = 2
@hlolink.kernel
def scale(y, x):
    y[:] = FACTOR * x
add = hlolink.kernel(hlolink.CSource("void f(float *y, float **x) { *y = **x + 1; }", "f", "xla"))
comm, x, saved = MPI.COMM_WORLD.Dup(), np.float32([1]), pathlib.Path(f"saved{hlolink.rank()}")
def program(x):
    return hlolink.allreduce(hlolink.allgather(add(scale(x, out=x), out=x)), comm=comm)
"""


@pytest.mark.long
def test_an_export_runs_in_a_new_process(tmp_path):
    save = "saved.write_bytes(jax.export.export(jax.jit(program), disabled_checks=hlolink.export_checks())(x).serialize())"
    succeeded(script("openmpi", 2, SAVED + save, cwd=tmp_path))
    load = (
        "hlolink.init(comm)\nprint(jax.export.deserialize(bytearray(saved.read_bytes())).call(x))"
    )
    bare = {"HLOLINK_OPT": "absent"}
    again = script("mpich", 2, f"{SAVED}scale.register(x, out=x)\n{load}", cwd=tmp_path, env=bare)
    assert succeeded(again).count("[6. 6.]") == 2
    changed = script(
        "mpich", 2, f"{SAVED}FACTOR = 3\nscale.register(x, out=x)\n{load}", cwd=tmp_path
    )
    assert re.search(r"kernel 'scale\.\w{32}' .* the host has not registered it", failed(changed))


@pytest.mark.long
def test_the_persistent_cache(tmp_path):
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    listen = "jax.monitoring.register_event_listener(lambda event, **_: print(event))\n"
    for factor, is_hit, result in [(2, False, 3), (2, True, 3), (3, False, 4)]:
        text = (
            SAVED.replace("FACTOR = 2", f"FACTOR = {factor}")
            + listen
            + "print(jax.jit(program)(x))"
        )
        done = script(None, 1, text, env=env)
        assert f"[{result}.]" in succeeded(done)
        assert ("cache_hits" in done.stdout) == is_hit


@pytest.mark.parametrize(
    ("name", "ranks", "most"),
    [("data_parallel", 2, 0.1), ("conjugate_gradient", 2, 1e-4), ("numba_operator", 1, 1e-4), ("taichi_operator", 1, 1e-4)],
)  # fmt: skip
@pytest.mark.long
def test_the_examples(name, ranks, most):
    def error(ranks):
        printed = succeeded(python("openmpi", ranks, ROOT / f"examples/jax/{name}.py"))
        return float(re.search(r"error (\S+)", printed)[1])

    assert (found := error(ranks)) < most
    assert name != "data_parallel" or error(1) == pytest.approx(found, abs=2e-4)


@pytest.mark.long
@pytest.mark.parametrize(("name", "ranks"), [("pencil_fft", 3), ("pipeline", 2)])
def test_the_examples_that_compare_with_one_process(name, ranks):
    printed = succeeded(python("openmpi", ranks, ROOT / f"examples/jax/{name}.py"))
    assert float(re.search(r"error (\S+)", printed)[1]) < 1e-4


@pytest.mark.long
def test_the_guides_snippets(tmp_path):
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ["calls", "jax", "kernels"])
    snippets = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    (tmp_path / "guide.py").write_text("\n".join(snippets))
    assert len(snippets) > 3
    succeeded(python("openmpi", 2, "guide.py", cwd=tmp_path))
