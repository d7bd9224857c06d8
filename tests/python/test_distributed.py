"""Joining a JAX job, running in it, and leaving it."""

import json
import re
import time

import pytest
from jobs import each_family, failed, needs_sharding, python, succeeded

pytestmark = pytest.mark.jax_version
START = """import os, sys, jax, jax.numpy as jnp, numpy as np
rank, mesh = jax.process_index(), jax.make_mesh((jax.device_count(),), ("x",))
def split(values):
    return jax.make_array_from_process_local_data(jax.NamedSharding(mesh, jax.P("x")), np.float32(values))
total = jax.jit(lambda x: x.sum(0))
"""
LINE_OF_TOTAL = 5


def run(folder, text, *arguments, family="openmpi", ranks=2, name="main.py", **options):
    (folder / name).write_text(text)
    command = ["-m", "hlolink", "--distributed", name, *arguments]
    return python(family, ranks, *command, cwd=folder, **options)


@needs_sharding
def test_a_script_runs_as_it_would_under_python(tmp_path):
    (tmp_path / "beside.py").write_text("VALUE = 7")
    text = f"""import os
os.environ["JAX_ENABLE_X64"] = "1"
import jax, beside
jax.distributed.initialize()
{START}
jax.distributed.initialize("127.0.0.1:1", 5, 4)
assert __name__ == "__main__" and sys.argv == ["main.py", "-m", "--help"]
assert jnp.zeros(1).dtype == np.float64 and beside.VALUE == 7
assert total(split([1 << rank])) == 3

import hlolink
assert hlolink.rank() == rank and hlolink.allreduce(np.int32(1 << rank)) == 3
threads = [open(f"/proc/self/task/{{one}}/comm").read() for one in os.listdir("/proc/self/task")]
assert not any("gloo" in name for name in threads), threads

sockets = [os.readlink(one.path) for one in os.scandir("/proc/self/fd")]
rows = [line.split() for name in ("tcp", "tcp6") for line in open(f"/proc/net/{{name}}")]
own = [row[1] for row in rows if row[3] == "0A" and f"socket:[{{row[9]}}]" in sockets]
assert all(address.split(":")[0].endswith("0100007F") for address in own), own
assert len(own) == (rank == 0), own
print("done")"""
    assert succeeded(run(tmp_path, text, "-m", "--help")) == "done\n" * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "usage:"), (["--distributed"], "usage:"), (["--distributed", "no.py"], "no script 'no.py'")],
)  # fmt: skip
@pytest.mark.sharded
def test_a_bad_command_is_refused(arguments, message):
    assert message in failed(python(None, 1, "-m", "hlolink", *arguments))


@pytest.mark.sharded
def test_a_module_runs_with_pythons_flags_and_may_import_hlolink_first(tmp_path):
    (tmp_path / "program.py").write_text(
        f"import hlolink\n{START}print(sys.flags.optimize, sys.argv[1:], total(split([2])))"
    )
    command = ["-Om", "hlolink", "--distributed", "-m", "program", "a b"]
    assert succeeded(python("mpich", 2, *command, cwd=tmp_path)) == "1 ['a b'] 4.0\n" * 2


@pytest.mark.sharded
def test_a_rank_that_is_alone_may_have_several_devices(tmp_path):
    env = {"JAX_NUM_CPU_DEVICES": "2"}
    text = f"{START}print(total(split([1, 2])))"
    assert succeeded(run(tmp_path, text, family=None, env=env)) == "3.0\n"
    assert "needs one CPU device on each rank, but 2 ranks have 4" in failed(
        run(tmp_path, text, env=env)
    )


@pytest.mark.sharded
def test_it_must_come_before_any_computation():
    text = "import hlolink, jax\njax.devices()\nhlolink.distributed.initialize()"
    assert "must come before JAX computes anything" in failed(python("openmpi", 2, "-c", text))


@pytest.mark.sharded
def test_a_jax_without_the_hook_is_told_the_version():
    text = "import hlolink, sys\nsys.modules['jax.extend.xla'] = None\nhlolink.distributed.initialize()"
    assert "jaxlib 0.10.2 or later" in failed(python("openmpi", 2, "-c", text))


@pytest.mark.sharded
def test_queued_computations_keep_their_order_beside_explicit_calls_and_run_before_exit(tmp_path):
    text = f"""{START}import hlolink
@jax.jit
def slowly(x, trips):
    return jax.lax.fori_loop(0, trips, lambda _, y: y + jnp.sin(y) * 0, x).sum(0)
explicit, inputs = jax.jit(hlolink.allreduce), [split([[turn] * 2000]) for turn in range(60)]
results = []
for turn, x in enumerate(inputs):
    if turn % 3 == 2:
        results.append(explicit(np.full(2000, turn, np.float32)))
    else:
        results.append(slowly(x, 200 * ((turn + rank) % 2)))
assert [np.asarray(one)[0] for one in results] == [2 * turn for turn in range(60)]
slowly(inputs[1], 50_000 * rank)
slowly(inputs[1], 0)"""
    succeeded(run(tmp_path, text))


@pytest.mark.sharded
def test_a_mismatch_and_the_log_name_the_line(tmp_path):
    name = 'a "b" \\ é.py'
    text = f"{START}total(split([[1]])).block_until_ready()\ntotal(split([[1] * (2 + rank)])).block_until_ready()"
    message = failed(run(tmp_path, text, name=name, env={"HLOLINK_LOG": "1"}))
    site = rf"at {re.escape(name)}:{LINE_OF_TOTAL}:\d+"
    assert re.search(rf"mpi.allreduce {site}: 4 bytes", message)
    assert re.search(rf"tensor<2xf32> {site}", message) and re.search(
        rf"tensor<3xf32> {site}", message
    )


ENDINGS = {
    "raises": ("raise KeyError('its own')", "KeyError: 'its own'"),
    "exits": ("sys.exit(3)", "status 3"),
    "returns": ("sys.exit()", "will never make this call"),
    "is killed": ("os.kill(os.getpid(), 9)", "(?i)killed"),
}


@pytest.mark.sharded
@each_family
@pytest.mark.parametrize("leaver", [0, 1])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_rank_that_leaves_ends_the_job_within_seconds(tmp_path, family, leaver, ending):
    statement, expected = ENDINGS[ending]
    text = f"""{START}import time
total(split([1])).block_until_ready()
if rank == {leaver}:
    open("left", "w").write(str(time.time()))
    {statement}
print(total(split([1])))"""
    done = run(tmp_path, text, family=family)
    assert time.time() - json.loads((tmp_path / "left").read_text()) < 20
    assert done.returncode != 0 and re.search(expected, done.stderr + done.stdout)
    assert not re.search(
        r"Check failure|stack trace|Terminating process|Signal: Abort", done.stderr
    )


@pytest.mark.sharded
def test_the_persistent_cache_keeps_rewritten_modules_apart(tmp_path):
    env = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "HLOLINK_LOG": "1",
    }
    text = f"{START}assert total(split([1 << rank])) == 3"
    on_gloo = f"""import functools, hlolink, jax
from jaxlib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, interface="lo")
hlolink._sharded.take_over_cpu = lambda: None
hlolink.distributed.initialize()
{text}"""
    entries = []
    for is_ours in [False, True, False, True]:
        done = (
            run(tmp_path, text, env=env)
            if is_ours
            else python("openmpi", 2, "-c", on_gloo, env=env)
        )
        succeeded(done)
        assert ("mpi.allreduce at" in done.stderr) == is_ours
        entries.append(len(list((tmp_path / "cache").glob("jit__lambda*-cache"))))
    assert entries == [1, 2, 2, 2]


@pytest.mark.sharded
def test_a_wildcard_does_not_take_the_message_of_a_permutation(tmp_path):
    text = f"""{START}import hlolink, time
ring = lambda x: jax.lax.ppermute(x, "x", [(1, 0), (2, 1), (0, 2)])
shift = jax.jit(jax.shard_map(ring, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x")))
shift(split([rank])).block_until_ready()
if rank == 2:
    time.sleep(1)
    hlolink.send(np.float32([777]), 0, tag=5)
if rank == 0:
    assert hlolink.recv(np.float32([0]), source=None, tag=None) == 777
assert shift(split([rank])).addressable_data(0) == (rank + 1) % 3"""
    succeeded(run(tmp_path, text, ranks=3))


@pytest.mark.sharded
def test_joining_leaves_the_programs_children_and_sockets_alone(tmp_path):
    text = f"""import multiprocessing, os, socket
def count(_):
    import jax
    return jax.process_count()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(count, [0]) == [1]
own, _ = socket.socketpair()
socket.setdefaulttimeout(5)
{START}
assert jax.process_count() == 2 and os.get_blocking(own.fileno())"""
    succeeded(run(tmp_path, text))


@pytest.mark.sharded
def test_a_second_thread_gets_a_warning(tmp_path):
    text = f"""{START}from concurrent.futures import ThreadPoolExecutor
total(split([1])).block_until_ready()
with ThreadPoolExecutor() as pool:
    pool.submit(lambda: jnp.ones(3) + 1).result()
    os.write(2, b"so far local\\n")
    assert pool.submit(lambda: float(split([2]).max())).result() == 2"""
    done = run(tmp_path, text)
    succeeded(done)
    assert done.stderr.count("a second thread runs sharded computations") == 2
    assert done.stderr.index("so far local") < done.stderr.index("a second thread")
