"""Explicit calls in a process that has several devices."""

import pytest
from jax_jobs import SCRIPTS, variables
from jobs import python, script, succeeded

pytestmark = pytest.mark.jax_version


@pytest.mark.parametrize(
    ("family", "ranks"), [("openmpi", 2), pytest.param("mpich", 3, marks=pytest.mark.long)]
)
def test_on_ranks(compile_c, family, ranks):
    done = python(family, ranks, SCRIPTS / "local_devices.py", env=variables(compile_c))
    assert succeeded(done).count("done") == ranks


@pytest.mark.sharded
def test_an_array_that_spans_processes_is_refused():
    text = """import numpy as np, pytest
hlolink.distributed.initialize()
mesh = jax.make_mesh((2,), ("x",))
own = np.float32([1 << hlolink.rank()])
x = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("x")), own)
with pytest.raises(ValueError, match="spans processes.*addressable_data"):
    hlolink.allreduce(x)
assert hlolink.allreduce(x.addressable_data(0)).tolist() == [3]
with jax.set_mesh(mesh):
    assert hlolink.allreduce(own).tolist() == [3]
print("done")"""
    assert succeeded(script("openmpi", 2, text)) == "done\n" * 2
