"""The Python package under JAX's transformations: each gives the right value, or is refused."""

import importlib.util
import re

import pytest
from jax_jobs import SCRIPTS, variables
from jobs import FAMILIES, ROOT, failed, python, script, succeeded

pytestmark = pytest.mark.jax_version
ONE_SIDED = "only some ranks differentiate"
CHECKED = {"HLOLINK_CHECK": "1"}


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.fixture
def env(compile_c):
    return variables(compile_c)


@pytest.mark.parametrize(("family", "ranks"), [("openmpi", 2), long("mpich", 2), long("mpich", 3)])
def test_on_ranks(family, ranks, env):
    done = python(family, ranks, SCRIPTS / "transformations.py", env=env)
    assert succeeded(done).count("done") == ranks


def test_kernels_in_a_shard_map(env):
    assert "done" in succeeded(python(None, 1, SCRIPTS / "two_devices.py", env=env))


SWAPS = """rank = hlolink.rank()
swap = lambda u: hlolink.sendrecv(u, 1 - rank, 1 - rank)
def f(s):
    u = 10.0 * (rank + 1)
    return swap(swap(u + s if rank == 0 else u))
"""
ONE_SIDED_PROGRAMS = {
    "jvp of messages": SWAPS + "result = jax.jvp(f, [1.0], [1.0])",
    "grad of messages": SWAPS + "result = jax.jit(jax.grad(f))(1.0)",
    "jvp of allreduce": """f = lambda s: hlolink.allreduce(1.0 if hlolink.rank() else s) + hlolink.allreduce(5.0)
result = jax.jvp(f, [1.0], [1.0])""",
    "grad of scan": """f = lambda s: hlolink.scan(1.0 if hlolink.rank() else s)
result = jax.grad(f)(1.0)""",
    "grad of varying": """f = lambda s: hlolink.varying(1.0 if hlolink.rank() else s) * 2
result = hlolink.allreduce(jax.grad(f)(1.0))""",
    "other leaves of allreduce": """f = lambda s: hlolink.allreduce([s, 1.0] if hlolink.rank() else [1.0, s])
result = jax.jvp(f, [1.0], [1.0])""",
    "other leaves of varying": """f = lambda s: sum(hlolink.varying([s, 1.0] if hlolink.rank() else [1.0, s]))
result = jax.grad(f)(1.0)""",
    "a tangent and a cotangent": """f = lambda s: hlolink.allreduce(hlolink.varying(s))
result = jax.jvp(f, [1.0], [1.0]) if hlolink.rank() else jax.grad(f)(1.0)""",
}  # fmt: skip


@pytest.mark.parametrize(
    ("family", "name"),
    [
        (family, name) if (family, name) in [("openmpi", "jvp of messages"), ("mpich", "other leaves of allreduce")] else long(family, name)
        for family in FAMILIES
        for name in ONE_SIDED_PROGRAMS
    ],
)  # fmt: skip
def test_a_derivative_that_only_some_ranks_take(family, name):
    text = f"{ONE_SIDED_PROGRAMS[name]}\nprint('gave', jax.device_get(result), flush=True)"
    done = script(family, 2, text, env={"HLOLINK_TIMEOUT": "30"})
    assert ONE_SIDED in failed(done) and "gave" not in done.stdout


NORMALISED = """import numpy as np
x = jnp.array([[1.0, 2.0], [3.0, -4.0]])
weights = jnp.array([[1.0, 0.0], [-2.0, 5.0]])
def loss(own, mark):
    norm = mark(jnp.sqrt(hlolink.allreduce(jnp.sum(own * own))))
    return jnp.sum(weights[hlolink.rank()] * own / norm)
gradient = jax.jit(jax.grad(loss), static_argnums=1)
wanted = jax.grad(lambda x: jnp.sum(weights * x / jnp.linalg.norm(x)))(x)
np.testing.assert_allclose(gradient(x[hlolink.rank()], hlolink.varying), wanted[hlolink.rank()], 1e-5)
print("right", flush=True)
gradient(x[hlolink.rank()], lambda norm: norm).block_until_ready()"""


@pytest.mark.parametrize("family", ["openmpi", long("mpich")])
def test_a_forgotten_varying_is_caught(family):
    done = script(family, 2, NORMALISED, env=CHECKED)
    assert "right" in done.stdout
    assert re.search(r"at <string>:6:0: a replicated result's cotangent differs.*varying", failed(done))  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize(
    ("op", "cotangent"),
    [
        ("hlolink.allgather", "jnp.array([1.0, 1.0, 1.0, rank])"),
        ("hlolink.bcast", "jnp.array([1.0, jnp.nan if rank else 1.0])"),
        ("lambda x: hlolink.allreduce([x, x])", "[x, x * (1 + rank / 100)]"),
        ("hlolink.allreduce", "jnp.array([jnp.inf, rank])"),
    ],
)
def test_each_replicated_cotangent_is_compared(op, cotangent):
    text = f"rank, x = hlolink.rank(), jnp.ones(2)\nprint(jax.vjp({op}, x)[1]({cotangent}))"
    assert "cotangent differs" in failed(script("mpich", 2, text, env=CHECKED))


def test_cotangents_may_differ_by_rounding(env):
    text = """def pull_back(cotangent, **options):
    jax.vjp(lambda x: hlolink.allreduce(x, **options), cotangent)[1](cotangent)[0].block_until_ready()
for dtype in ["float32", "bfloat16", "complex64"]:
    rounded = 1 + hlolink.rank() * float(jnp.finfo(dtype).eps)
    pull_back(jnp.array([rounded, rounded - 1, jnp.nan, -jnp.inf], dtype))
pull_back(jnp.zeros(0))
pull_back(jnp.float32(hlolink.rank()), comm=[[0], [1]])"""
    succeeded(script("mpich", 2, text, env=env | CHECKED))


def test_an_unchecked_gradient_makes_no_more_calls():
    text = """f = lambda x: hlolink.allreduce(x) + hlolink.bcast(x) + hlolink.allgather(x).sum()
print(jax.jit(jax.grad(f)).lower(1.0).as_text())"""
    targets = re.findall(r"custom_call @hlolink_cpu_(\w+)", succeeded(script(None, 1, text)))
    assert [one for one in targets if one != "comm_rank"] == ["allreduce", "bcast", "allgather"]


@pytest.mark.parametrize(
    ("family", "call", "peer"),
    [
        ("openmpi", "sendrecv(1.0, peer, 0)", "int64(2**32)"),
        long("mpich", "sendrecv(1.0, 0, peer)", "int64(2**32)"),
        long("mpich", "send(1.0, peer)", "int64(2**32 - 1)"),
        long("openmpi", "send(1.0, peer)", "uint32(2**32 - 1)"),
        long("mpich", "recv(1.0, peer)", "uint64(2**64 - 1)"),
        long("openmpi", "recv(1.0, peer)", "int64(-2**32 - 1)"),
    ],
)
def test_a_wide_peer_that_does_not_fit(family, call, peer):
    text = f"""import numpy as np
jax.config.update("jax_enable_x64", True)
jax.jit(lambda peer: hlolink.{call})(np.{peer})
jax.effects_barrier()"""
    assert re.search(r"<string>:4:0.*a peer does not fit in int32", failed(script(family, 1, text)))


def test_a_call_names_the_users_line(env):
    calls = [
        "jax.jit(hlolink.allreduce)",
        "jax.vmap(hlolink.scan)",
        "jax.jacrev(jax.checkpoint(hlolink.allreduce))",
        "functools.partial(jax.tree.map, hlolink.bcast)",
        "jax.jit(functools.partial(hlolink.allreduce, op='max'))",
        "jax.named_scope('a')(hlolink.allgather)",
        "jax.jit(mpi4jax.allgather)",
        "functools.partial(jax.lax.map, hlolink.allreduce)",
        "jax.jit(hlolink.kernel(hlolink.Symbol('absent.so', 'f'), out=lambda x: x))",
    ]
    text = "import functools, re, hlolink.compat.mpi4jax as mpi4jax\n" + "\n".join(
        f"""print(*set(re.findall('site = "(.*?)"', jax.jit({call}).lower(jnp.ones(2)).as_text())))"""
        for call in calls
    )
    sites = succeeded(script(None, 1, text, env=env)).splitlines()
    assert sites == [f"<string>:{3 + index}:0" for index in range(len(calls))]


def test_programs_that_do_not_call_hlolink_are_left_to_jax():
    text = """import jax, jax.numpy as jnp
from jax import lax
def noisy(x):
    jax.debug.callback(lambda: None, ordered=True)
    return x
def f(x, w):
    halved = lambda x: lax.while_loop(lambda x: noisy(x) > 0.3, lambda x: x / 2, x)
    x = jax.vmap(lambda x: lax.cond(x > 0, noisy, noisy, x))(x) + jax.vmap(halved)(w)
    return lax.scan(lambda x, _: (x * jnp.sin(noisy(w)), None), x, length=2)[0].sum()
def lowered():
    jax.clear_caches()
    return [jax.jit(jax.grad(g)).trace(jnp.ones(2), jnp.ones(2)).lower().as_text() for g in (f, jax.checkpoint(f))]
before = lowered()
import hlolink
assert lowered() == before"""
    succeeded(python(None, 1, "-c", text))


def test_where_the_private_api_is_used():
    files = (ROOT / "python/hlolink").rglob("*.py")
    using = {file.name for file in files if re.search(r"\bjax\._src", file.read_text())}
    assert using == {"_jax_internals.py"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("library", "family"), [("mpi4jax", "openmpi"), *(("lineax", family) for family in FAMILIES)]
)
def test_beside_another_library(library, family):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is installed by `make test-long`, and not for the newest JAX")
    done = python(family, 2, SCRIPTS / "other_libraries.py", library)
    assert succeeded(done).count("done") == 2
