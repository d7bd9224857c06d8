"""What HLOLINK_TRACE records, as `hlolink trace` shows it."""

import numpy as np
import pytest
import two_hosts
from jobs import (
    DOORS,
    TWO_NODES,
    each_family,
    execute,
    failed,
    function,
    mpirun,
    python,
    succeeded,
)
from traces import merge

X = np.ones(4, "f4")
TRACE = {"HLOLINK_TRACE": "trace"}
BARRIER = "func.func @main() { mpi.barrier\n return }"
# In these bodies, a comment gives a line a name.
EVERY_KIND = """%rank = mpi.comm_rank : tensor<i32> // query
    %one = stablehlo.constant dense<1> : tensor<i32>
    %other = stablehlo.subtract %one, %rank : tensor<i32>
    %sum = mpi.allreduce sum %x0 : tensor<4xf32> // collective
    %copy = kernel.call @copy(%sum) : (tensor<4xf32>) -> tensor<4xf32> // kernel
    %y0 = mpi.sendrecv %copy to %other from %other {send_tag = 3, recv_tag = 3} : tensor<4xf32> -> tensor<4xf32> // message"""
MANY_CALLS = """%zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %count = stablehlo.constant dense<50000> : tensor<i32>
    %y0 = stablehlo.while(%i = %zero) : tensor<i32> cond {
      %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      mpi.barrier
      %next = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %next : tensor<i32>
    }"""


def line_of(name, text, file="main.mlir"):
    [number] = [n for n, line in enumerate(text.splitlines(), 1) if line.endswith(f" {name}")]
    return f"{file}:{number}"


def nap_on(rank):
    """Has one rank sleep for a second, once all have started."""
    return f"""mpi.barrier
        %rank = mpi.comm_rank : tensor<i32>
        %sleeper = stablehlo.constant dense<{rank}> : tensor<i32>
        %sleeps = stablehlo.compare EQ, %rank, %sleeper : (tensor<i32>, tensor<i32>) -> tensor<i1>
        %seconds = stablehlo.convert %sleeps : (tensor<i1>) -> tensor<i32>
        kernel.call @nap(%seconds) {{side_effect}} : (tensor<i32>) -> ()
        """


def run_script(job, text, ranks=2, family="openmpi", env=None):
    text = f"import os, time, hlolink, jax, jax.numpy as jnp\n{text}"
    path = job.write(text, "main.py")
    return python(family, ranks, path, env=TRACE | (env or {}), cwd=job.folder), text


def assert_waits_end_as_the_late_rank_begins(merged, late, slack=0.002):
    """Every other rank's last call waited for that rank's, and ended after it began."""
    arrival = merged.calls(late)[-1]["ts"]
    others = {call["who"] for call in merged.calls()} - {late}
    assert others
    for who in others:
        wait, call = merged.waits(who)[-1], merged.calls(who)[-1]
        assert (wait["name"], wait["ts"]) == (f"waiting for {late}", call["ts"])
        assert wait["ts"] + wait["dur"] == pytest.approx(arrival, abs=slack)
        assert wait["dur"] <= call["dur"]


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_every_kind_of_call_on_every_rank(job, kernels, host, abi):
    job.check(EVERY_KIND, [[X]] * 2, [[2 * X]] * 2, kernels, abi, host=host, env=TRACE)
    merged = merge(job.folder / "trace")
    source = function(EVERY_KIND, [X], [X], kernels)
    expected = {
        "query": ("comm_rank", "0 B"),
        "collective": ("allreduce", "32 B"),
        "kernel": ("copy", "32 B"),
        "message": ("sendrecv", "32 B"),
    }
    for kind, (name, size) in expected.items():
        row = merged.row(line_of(kind, source))
        assert (row["call"], row["calls"], row["bytes"]) == (name, "2", size)
    for rank in range(2):
        calls = {call["name"]: call for call in merged.calls(f"rank {rank}")}
        assert {name: call["cat"] for name, call in calls.items()} == {
            name: kind for kind, (name, _) in expected.items()
        }
        assert calls["allreduce"]["args"]["route"] == "one-shot"
        details, message = calls["sendrecv"]["args"], {"peer": 1 - rank, "tag": 3, "bytes": 16}
        assert details["sent"] == details["received"] == [message]
    assert merged.deliveries() == [("rank 0", "rank 1"), ("rank 1", "rank 0")]


@pytest.mark.parametrize("abi", ["ffi", "legacy"])
def test_device_calls_are_marked(gpu, abi):
    body = "%y0 = mpi.allreduce sum %x0 : tensor<4xf32>"
    gpu.check(body, [[X]] * 2, [[2 * X]] * 2, abi=abi, env=TRACE)
    merged = merge(gpu.folder / "trace")
    assert [(row["call"], row["calls"]) for row in merged.rows] == [("allreduce (device)", "2")]
    assert all(call["args"]["on_device"] for call in merged.calls())
    assert "a device call's time is the host's" in merged.notes


def test_nothing_is_written_unless_it_is_asked_for(job):
    succeeded(job.launch(BARRIER, ranks=2, env={"HLOLINK_TRACE": ""}))
    assert [path.name for path in job.folder.iterdir()] == ["main.mlir"]


@pytest.mark.parametrize(
    ("family", "env"), [("openmpi", {}), ("mpich", {}), ("mpich", TWO_NODES)], ids=str
)
def test_a_rank_that_sleeps_is_late(job, kernels, family, env):
    source = function(nap_on(1) + "mpi.barrier // after", [], [], kernels)
    succeeded(job.launch(source, ranks=3, family=family, env=TRACE | env))
    merged = merge(job.folder / "trace")
    assert merged.row(line_of("after", source))["late"] == "rank 1 (100%)"
    assert_waits_end_as_the_late_rank_begins(merged, "rank 1")


def test_groups_named_communicators_and_messages_blame_their_own_ranks(job):
    text = """from mpi4py import MPI
rank = hlolink.rank()
x = jnp.ones(4)
backwards = MPI.COMM_WORLD.Split(rank > 0, -rank)
def after_a_nap(sleeper, f):
    f = jax.jit(f).lower().compile()
    hlolink.barrier()
    jax.effects_barrier()
    time.sleep(rank == sleeper)
    jax.block_until_ready(f())
after_a_nap(2, lambda: hlolink.allreduce(x, comm=[[0, 2], [1]]))  # group
after_a_nap(1, lambda: hlolink.allreduce(x, comm=backwards))  # named
to, source = [(-1, -1), (0, -1), (-1, None)][rank]
after_a_nap(1, lambda: hlolink.sendrecv(x, to, source, backwards, send_tag=9, recv_tag=None))  # any
"""
    done, text = run_script(job, text, ranks=3)
    succeeded(done)
    merged = merge(job.folder / "trace")
    late = [
        merged.row(line_of(name, text, "main.py"))["late"] for name in ["group", "named", "any"]
    ]
    assert late == ["rank 2 (100%)", "rank 1 (100%)", "rank 1 (100%)"]
    assert merged.deliveries() == [("rank 1", "rank 2")]
    alone = {line_of(name, text, "main.py") for name in ["named", "any"]}
    starts = {call["ts"] for call in merged.calls("rank 0") if call["args"]["source"] in alone}
    assert len(starts) == 2 and not starts & {wait["ts"] for wait in merged.waits("rank 0")}


def test_hosts_with_clocks_of_their_own_are_aligned(job, kernels):
    ahead = "unshare --time --fork --monotonic"
    if execute([*ahead.split(), "1", "true"]).returncode != 0:
        pytest.skip("making a time namespace needs privileges that this user lacks")
    source = function(nap_on(0) + "mpi.barrier", [], [], kernels)
    # Each rank's clock is an hour ahead of the one before.
    shifted = ["sh", "-c", f'exec {ahead} $((OMPI_COMM_WORLD_RANK * 3600)) "$@"', "sh"]
    with two_hosts.launcher(job.folder, 1) as launcher:
        launcher = launcher or pytest.skip(two_hosts.NEEDS)
        trace = f"HLOLINK_TRACE={job.folder / 'trace'}"
        succeeded(job.launch(source, launcher=[*launcher, "-x", trace, *shifted]))
    merged = merge(job.folder / "trace")
    assert "the hosts' clocks are aligned to within" in merged.notes
    assert max(call["ts"] for call in merged.calls()) < 1800e6
    assert merged.waits("rank 1")[-1]["name"] == "waiting for rank 0"


@pytest.mark.long
@each_family
def test_a_job_that_hangs_and_is_killed_shows_where(job, family):
    text = """hlolink.barrier()
jax.effects_barrier()
time.sleep(100 * hlolink.rank())
hlolink.allreduce(jnp.ones(4)).block_until_ready()  # stuck
"""
    done, text = run_script(job, text, family=family, env={"HLOLINK_TIMEOUT": "10"})
    assert done.returncode != 0 and "is stuck" in done.stderr
    merged, where = merge(job.folder / "trace"), line_of("stuck", text, "main.py")
    note = f"rank 0: allreduce at {where} never returned, and is not in the trace of rank 1"
    assert note in merged.notes
    assert [call["ph"] for call in merged.calls("rank 0")] == ["X", "B"]


def test_a_call_that_fails_has_its_error(job, kernels):
    body = """%code = stablehlo.constant dense<7> : tensor<i32>
        kernel.call @status(%code) {side_effect} : (tensor<i32>) -> ()"""
    failed(job.launch(function(body, [], [], kernels), env=TRACE))
    merged = merge(job.folder / "trace")
    error = "kernel 'status' returned status 7"
    assert [call["args"]["error"] for call in merged.calls()] == [error]
    assert f"failed: {error}" in merged.notes


def test_threads_record_at_once(job):
    text = """import concurrent.futures, numpy as np
def double(out, x):
    out[:] = 2 * x
double = jax.jit(hlolink.kernel(double, out=lambda x: x))
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    assert sum(pool.map(lambda n: int(double(np.float32([n]))[0]), range(400))) == 399 * 400
"""
    succeeded(run_script(job, text, family=None)[0])
    merged = merge(job.folder / "trace")
    assert [(row["call"], row["calls"]) for row in merged.rows] == [("double", "400")]
    assert merged.notes == ""


def test_a_forked_copy_records_nothing(job):
    text = """import ctypes
from hlolink import _runtime
def broadcast():
    _runtime.call("hlolink_broadcast", ctypes.create_string_buffer(8), ctypes.c_size_t(8))
broadcast()
if (child := os.fork()) == 0:
    for _ in range(5):
        broadcast()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
broadcast()
"""
    succeeded(run_script(job, text, family=None)[0])
    merged = merge(job.folder / "trace")
    assert len(merged.calls()) == 2 and "damaged" not in merged.notes


def test_a_rerun_is_kept_apart(job):
    for ranks in [3, 2, 2]:
        succeeded(job.launch(BARRIER, ranks=ranks, env=TRACE))
    latest, oldest = merge(job.folder / "trace"), merge(job.folder / "trace", "--run", "1")
    assert "holds 3 runs, and this is run 3" in latest.notes
    assert [call["who"] for call in latest.calls()] == ["rank 0", "rank 1"]
    assert [call["who"] for call in oldest.calls()] == ["rank 0", "rank 1", "rank 2"]


@pytest.mark.parametrize("folder", ["main.mlir", "main.mlir/trace", "/proc/trace"])
def test_a_folder_that_cannot_be_written_is_an_error(job, folder):
    error = failed(job.launch(BARRIER, ranks=2, env={"HLOLINK_TRACE": folder}))
    assert f"HLOLINK_TRACE is '{folder}', but no trace can be written in such a folder" in error


def test_all_ranks_must_trace(job):
    first = '[ "$OMPI_COMM_WORLD_RANK" = 0 ] && export HLOLINK_TRACE=trace; exec "$@"'
    done = job.launch(BARRIER, launcher=[*mpirun("openmpi", 2), "sh", "-c", first, "sh"])
    assert "HLOLINK_TRACE is set on only some of the ranks" in failed(done)


def test_a_long_trace_is_whole(job):
    job.check(MANY_CALLS, [[]] * 2, [[np.int32(50000)]] * 2, env=TRACE)
    [row] = merge(job.folder / "trace").rows
    assert row["calls"] == "100000"


def test_a_full_disk_ends_the_trace_and_not_the_program(job):
    (job.folder / "small").mkdir()
    mount = "mount -t tmpfs -o size=200k none small"
    if execute(["unshare", "--mount", *mount.split()], cwd=job.folder).returncode != 0:
        pytest.skip("mounting a small file system needs privileges that this user lacks")
    launcher = ["unshare", "--mount", "sh", "-c", f'{mount} && "$@" && cp -r small trace', "sh"]
    job.check(MANY_CALLS, [[]], [[np.int32(50000)]], launcher=launcher, env={"HLOLINK_TRACE": "small"})  # fmt: skip
    assert job.log.count("the trace ends here, and the program goes on") == 1
    assert "No space left on device" in job.log
    merged = merge(job.folder / "trace")
    assert 1000 < len(merged.calls()) < 50000 and "the trace ran out of room" in merged.notes


def test_a_limit_on_the_size_of_files_raises_no_signal(job):
    text = """import resource, signal
many = jax.jit(lambda: jax.lax.fori_loop(0, 50000, lambda *_: hlolink.barrier(), None))
many = many.lower().compile()
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
many()
jax.effects_barrier()
"""
    done, _ = run_script(job, text, family=None)
    succeeded(done)
    assert "the trace ends here" in done.stderr
    assert "the trace ran out of room" in merge(job.folder / "trace").notes
