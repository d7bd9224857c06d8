"""Kernels on sharded arrays, with a `sharding_rule` and without."""

import re

import hlolink
import jax
import numpy as np
import pytest
from jax_jobs import SCRIPTS, variables
from jobs import python, script, succeeded

pytestmark = pytest.mark.jax_version
KINDS = ["Auto", "Explicit"]
QUICK = [
    "each_device_gets_its_shard",
    "a_kernel_with_no_rule_gathers",
    "a_dimension_with_no_name_is_gathered",
    "the_gradient",
    "one_device_lowers_as_with_no_rule",
]


@pytest.fixture
def env(compile_c, tmp_path):
    own = {"HLOLINK_CACHE_DIR": str(tmp_path / "cache"), "TI_SKIP_VERSION_CHECK": "ON"}
    return variables(compile_c) | own


@pytest.mark.parametrize("kind", KINDS)
def test_a_sharded_operand(kind, env):
    done = python(None, 1, SCRIPTS / "sharded_kernels.py", 4, kind, *QUICK, env=env)
    assert "done" in succeeded(done)


@pytest.mark.sharded
@pytest.mark.parametrize("devices", [2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_every_check(kind, devices, env):
    done = python(None, 1, SCRIPTS / "sharded_kernels.py", devices, kind, env=env)
    assert "done" in succeeded(done)


CACHED = """import numpy as np, os
from jax.sharding import AxisType, NamedSharding, PartitionSpec
jax.config.update("jax_num_cpu_devices", 2)
jax.monitoring.register_event_listener(lambda name, **_: name.endswith("cache_hits") and print("hit"))
mesh = jax.make_mesh((2,), ("i",), (AxisType[os.environ["KIND"]],))
x = jax.device_put(np.ones(4, "f4"), NamedSharding(mesh, PartitionSpec("i")))
FACTOR, SHIFT = map(int, os.environ["NUMBERS"].split())
def scale(y, ins):
    y[:] = FACTOR * ins[0] + ins[1][()]
scale = hlolink.kernel(scale, sharding_rule="n -> n")
print(*np.asarray(jax.jit(lambda x: scale(x, out=x, shift=SHIFT))(x), int))"""


@pytest.mark.sharded
@pytest.mark.parametrize("kind", KINDS)
def test_the_persistent_cache_tells_kernels_apart(kind, tmp_path):
    env = {
        "KIND": kind,
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY": str(kind == "Auto"),
    }
    printed = [
        succeeded(script(None, 1, CACHED, env=env | {"NUMBERS": numbers})).splitlines()
        for numbers in ["2 0", "3 0", "2 5", "2 0"]
    ]
    assert printed == [["2 2 2 2"], ["3 3 3 3"], ["7 7 7 7"], ["hit", "2 2 2 2"]]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("m n, n", "needs one '->'"),
        ("m n, n -> m -> m", "needs one '->'"),
        ("(m k) n, n -> m n", "has '(m', but a dimension must be a name or '_'"),
        ("m ..., n -> m n", "only an array's first may be '...'"),
        ("m m, n -> m n", "names two dimensions of one array 'm'"),
        ("m n -> m n", "has 1 inputs, but the call has 2"),
        ("m n, n -> m n, m", "has 2 outputs, but the call has 1"),
        ("mn, n -> mn", "gives input 0 the dimensions ['mn'], but its shape is (2, 3)"),
        ("m n, ... m n -> m n", "gives input 1 the dimensions ['...', 'm', 'n'], but its shape is (3,)"),
        ("m n, m -> m n", "has 'm' for both 2 and 3"),
        ("..., ... -> ...", "has '...' for both (2, 3) and (3,)"),
        ("m _, n -> m n", "must split output 0 as input 0, which it aliases"),
    ],
)  # fmt: skip
def test_a_bad_rule(rule, message):
    x = np.ones((2, 3), "f4")
    with pytest.raises(ValueError, match=f"rule '.*' of kernel 'f' .*{re.escape(message)}"):
        made = hlolink.kernel(hlolink.Symbol("absent.so", "f"), aliases={0: 0}, sharding_rule=rule)
        jax.eval_shape(lambda: made(x, x[0], out=x))


def test_a_rule_is_a_string_and_needs_a_pure_kernel():
    code = hlolink.Symbol("absent.so", "f")
    with pytest.raises(TypeError, match="needs a sharding_rule like"):
        hlolink.kernel(code, sharding_rule=(0, 0))
    with pytest.raises(ValueError, match="JAX runs a side effect on one device only"):
        hlolink.kernel(code, side_effect=True, sharding_rule="n -> n")
