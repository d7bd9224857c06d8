"""`hlolink.jit`, and the eager calls that run on it: like `jax.jit`, and in order with it."""

import importlib.util

import pytest
from jax_jobs import SCRIPTS
from jobs import each_family, failed, needs_sharding, python, script, succeeded

pytestmark = pytest.mark.jax_version


def test_it_does_what_jax_jit_does():
    assert succeeded(python("openmpi", 2, SCRIPTS / "jit_forms.py")).count("done") == 2


@pytest.mark.parametrize(("family", "ranks"), [("openmpi", 2), ("mpich", 3)])
def test_calls_stay_in_order(family, ranks):
    done = python(family, ranks, SCRIPTS / "jit_order.py")
    assert succeeded(done).count("done") == ranks


@pytest.mark.long
def test_calls_stay_in_order_with_mpi4jaxs():
    if not importlib.util.find_spec("mpi4jax"):
        pytest.skip("mpi4jax is installed by `make test-long`, and not for the newest JAX")
    done = python("openmpi", 2, SCRIPTS / "jit_order.py", "mpi4jax")
    assert succeeded(done).count("done") == 2


LATE_SEND = """import threading
@hlolink.jit
def send_late(m):
    m = jax.lax.fori_loop(0, 300, lambda _, m: jnp.tanh(m @ m), m)
    hlolink.send(m[0, 0] + 6, 1)
work = lambda: send_late(jnp.ones((200, 200)))
hlolink.init()
if hlolink.rank() == 1:
    print("got", hlolink.recv(jnp.float32(0), 0))
else:
    """


@each_family
@pytest.mark.parametrize("start", ["work()", "threading.Thread(target=work).start()"])
def test_exit_waits_for_a_call_that_has_no_result(family, start):
    assert "got 7.0" in succeeded(script(family, 2, LATE_SEND + start))


@pytest.mark.parametrize("before", ["", "step(1.0)"], ids=["first-trace", "later-trace"])
def test_exit_waits_for_a_daemon_thread_that_is_tracing(before):
    text = f"""import threading, time
is_tracing = threading.Event()
@hlolink.jit
def step(x):
    if x.ndim:
        is_tracing.set()
        for _ in range(3000):
            time.sleep(1e-4)
        print("traced")
    return hlolink.allreduce(x)
{before}
threading.Thread(target=step, args=[jnp.ones(2)], daemon=True).start()
is_tracing.wait()"""
    assert succeeded(script("openmpi", 1, text)) == "traced\n"


@pytest.mark.parametrize("call", ["hlolink.jit(hlolink.allreduce)", "jax.jit(hlolink.allreduce)"])
def test_exit_lets_a_daemon_thread_tidy_up_after_its_last_call(call):
    text = f"""import atexit, threading, time
has_called, is_exiting = threading.Event(), threading.Event()
def work():
    {call}(jnp.ones(2))
    has_called.set()
    is_exiting.wait()
    time.sleep(0.2)
    print("tidied up")
threading.Thread(target=work, daemon=True).start()
has_called.wait()
atexit.register(is_exiting.set)"""
    assert succeeded(script("openmpi", 1, text)) == "tidied up\n"


FAILS = """import pytest
fail = hlolink.kernel(hlolink.CSource("int fail() { return 7; }", "fail"), out=lambda x: x)
@hlolink.jit
def step(m):
    hlolink.allreduce(fail((m @ m)[0, 0]))
def wait_for(call):
    call()
    jax.effects_barrier()
"""


@pytest.mark.parametrize("side", [1, 300], ids=["small", "large"])
def test_a_failure_reaches_the_barrier_and_puts_the_rank_out_of_step(side):
    """XLA runs a small computation on the caller's thread, and a large one on its own."""
    text = f"""with pytest.raises(Exception, match="kernel 'fail' returned status 7"):
    wait_for(lambda: step(jnp.ones(({side}, {side}))))
for later in [hlolink.allreduce, hlolink.jit(hlolink.allreduce), jax.jit(hlolink.allreduce)]:
    with pytest.raises(Exception, match="out of step|status 7"):
        later(1).block_until_ready()
print("refused", flush=True)"""
    done = script("openmpi", 2, FAILS + text)
    assert "refused" in done.stdout and "ending the job" in failed(done)


def test_the_next_call_raises_the_error_of_a_plain_jit():
    text = """hlolink.allreduce(1)
with pytest.raises(Exception, match="kernel 'fail' returned status 7"):
    jax.jit(step)(jnp.ones((300, 300)))
    hlolink.allreduce(1)
with pytest.raises(Exception, match="out of step"):
    hlolink.allreduce(1).block_until_ready()
print("refused", flush=True)"""
    done = script("openmpi", 2, FAILS + text)
    assert "refused" in done.stdout and "ending the job" in failed(done)


def test_a_failure_that_nobody_reads_ends_the_job():
    assert "status 7" in failed(script("openmpi", 2, FAILS + "step(jnp.ones((300, 300)))"))


@needs_sharding
def test_beside_sharded_computations():
    text = """hlolink.distributed.initialize()
sharding = jax.NamedSharding(jax.make_mesh((2,), ("d",)), jax.P("d"))
whole = jax.jit(lambda: jnp.arange(4.0), out_shardings=sharding)()
total, mean = hlolink.jit(jnp.sum), hlolink.jit(lambda x: hlolink.allreduce(x) / 2)
for _ in range(3):
    assert float(mean(2.0 * hlolink.rank())) == 1 and float(total(whole)) == 6
    assert hlolink.allreduce(whole.addressable_data(0)).tolist() == [2, 4]
print("right")"""
    assert succeeded(script("openmpi", 2, text)).count("right") == 2


@pytest.mark.parametrize("mode", [{}, {"JAX_DEBUG_NANS": "1"}], ids=["plain", "debug_nans"])
def test_an_eager_call_reads_its_operand_where_it_is(tmp_path, mode):
    program = """x = jnp.full(40_000, 1.0 + hlolink.rank())
print(hlolink.allreduce(x)[-1], hlolink.bcast(x, 1)[-1], x[-1] - hlolink.rank())"""
    done = script("openmpi", 2, program, env={"JAX_DUMP_IR_TO": str(tmp_path), **mode})
    assert succeeded(done).count("3.0 2.0 1.0") == 2
    modules = "".join(path.read_text() for path in tmp_path.iterdir())
    assert "hlolink_cpu_allreduce" in modules and "output_operand_alias" not in modules


def test_an_eager_call_has_read_a_numpy_array_when_it_returns():
    program = """import numpy as np, time
memory = np.zeros(100_016, "f4")
# JAX takes only an aligned array in place.
buffer, sums = memory[-memory.ctypes.data % 64 // 4 :][:100_000], []
hlolink.allreduce(buffer).block_until_ready()
time.sleep(0.3 * hlolink.rank())
for number in range(5):
    buffer[:] = number
    sums.append(hlolink.allreduce(buffer))
print([int(total[-1]) for total in sums])"""
    assert succeeded(script("openmpi", 2, program)).count("[0, 2, 4, 6, 8]") == 2
