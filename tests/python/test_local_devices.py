"""Explicit calls in a process that has several devices."""

import pytest
from jax_jobs import SCRIPTS, variables
from jobs import python, script, succeeded

pytestmark = pytest.mark.jax_version


def test_the_main_cases(compile_c):
    names = ["where_results_go", "under_a_mesh", "a_compiled_function_is_told_what_to_do"]
    done = python("openmpi", 2, SCRIPTS / "local_devices.py", *names, env=variables(compile_c))
    assert succeeded(done).count("done") == 2


@pytest.mark.long
def test_every_case(compile_c):
    done = python("mpich", 3, SCRIPTS / "local_devices.py", env=variables(compile_c))
    assert succeeded(done).count("done") == 3


@pytest.mark.sharded
def test_an_array_that_is_split_between_processes_is_refused():
    text = """import numpy as np, pytest
hlolink.distributed.initialize()
mesh = jax.make_mesh((2,), ("x",))
own = np.float32([1 << hlolink.rank()])
x = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("x")), own)
with pytest.raises(ValueError, match="split between processes.*addressable_data"):
    hlolink.allreduce(x)
assert hlolink.allreduce(x.addressable_data(0)).tolist() == [3]
with jax.set_mesh(mesh):
    assert hlolink.allreduce(own).tolist() == [3]
print("done")"""
    assert succeeded(script("openmpi", 2, text)) == "done\n" * 2


def test_the_shortest_way_is_taken_only_on_one_device_and_warns_of_nothing():
    text = """import warnings
from hlolink._jax_internals import runs_at_once_on_one_device as is_taken
jax.config.update("jax_num_cpu_devices", 2)
warnings.filterwarnings("error", category=DeprecationWarning, module="hlolink")
x, mesh = jnp.ones(2), jax.make_mesh((2,), ("x",))
print(is_taken(x), is_taken(jax.device_put(x, jax.NamedSharding(mesh, jax.P()))))
with jax.set_mesh(mesh):
    print(is_taken(x))
with jax.disable_jit():
    print(is_taken(x))
print(is_taken(x), hlolink.allreduce(x), hlolink.allgather(x))"""
    printed = succeeded(script("openmpi", 1, text))
    assert printed == "True False\nFalse\nFalse\nTrue [1. 1.] [1. 1.]\n"
