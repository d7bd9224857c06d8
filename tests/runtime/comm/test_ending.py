"""However a rank leaves, and whatever its peers wait in, the job ends by itself and names the cause."""

import re

import pytest
from jobs import FAMILIES, RANK, TWO_NODES, execute, mpirun, python, script, succeeded

each_family = pytest.mark.parametrize("family", FAMILIES)
long = pytest.mark.long

# Who has started MPI, and what is set up, when rank 1 leaves.
STARTS = {
    "nobody": "",
    "hlolink": "hlolink.rank()",
    "hlolink-world": "hlolink.init()",
    "mpi4py": "from mpi4py import MPI",
    "mpi4py-world": "from mpi4py import MPI; hlolink.init()",
    "mpi4py-dup": "from mpi4py import MPI; comm = MPI.COMM_WORLD.Dup(); hlolink.init(comm)",
    "mpi4py-new-dup": "from mpi4py import MPI; hlolink.init(); comm = MPI.COMM_WORLD.Dup()",
}
IN_THREAD = "threading.Thread(target=lambda: {}['oh']).start(); time.sleep(600)"
LISTEN = "threading.Thread(target=lambda: print(hlolink.recv(1.0, 0)), daemon=True).start()"
EXITS = {
    "return": "pass",
    "exit": "sys.exit('bad')",
    "raise-exit": "raise SystemExit(3)",
    "finalize": "MPI.Finalize()",
    "exception": "{}['oh']",
    "other-hook": "sys.excepthook = sys.__excepthook__; {}['oh']",
    "thread": IN_THREAD,
    "finally": "try: {}['oh']\n  finally: MPI.Finalize()",
    "beside-thread": "threading.Thread(target=time.sleep, args=[600]).start(); sys.exit('bad')",
    "daemon": f"{LISTEN}; time.sleep(2)",
}
WAITS = {
    "recv": "print(hlolink.recv(1.0, 1, comm=comm))",
    "recv-any": "print(hlolink.recv(1.0, None, comm=comm))",
    "long-send": "hlolink.send(jnp.ones(1 << 20), 1, comm=comm); jax.effects_barrier()",
    "allreduce": "print(hlolink.allreduce(1.0, comm=comm))",
    "group": "print(hlolink.allreduce(1.0, comm=[[1, 0]]))",
    "mpi4py": "MPI.COMM_WORLD.recv(source=1)",
}
FINISHED = "rank 1 will never make this call: it has finished"
FINISHED_IN_DUP = r"rank 1 of 'mpi4py-\S+' will never make this call: it has finished"
LOST = "1 of the messages sent were never received; rank 0 sent"


def program(start, leave, wait):
    lines = ["import os, sys, threading, time", "comm = None", STARTS[start]]
    return "\n".join([*lines, f"if {RANK}:\n  {EXITS[leave]}", f"else:\n  {WAITS[wait]}"])


def ended(done):
    """The message of a job that failed before any timeout. MPICH's launcher may give a signal's status."""
    assert done.returncode != 0 and "is stuck" not in done.stderr, done.stderr
    assert "has waited 30s" not in done.stderr and "panicked" not in done.stderr
    return done.stderr


@each_family
@pytest.mark.parametrize(
    ("start", "leave", "wait", "cause"),
    [
        ("mpi4py", "exit", "recv", "bad"),
        ("mpi4py", "return", "recv", FINISHED),
        *(
            pytest.param(*case, marks=long)
            for case in [
                ("mpi4py", "finalize", "recv", FINISHED),
                ("mpi4py", "raise-exit", "mpi4py", "exits with status 3"),
                ("mpi4py-world", "exit", "mpi4py", "exits with status 1"),
                ("mpi4py-world", "other-hook", "mpi4py", "KeyError: 'oh'"),
                ("mpi4py-world", "raise-exit", "recv", "it has exited with status 3"),
                ("mpi4py-world", "return", "long-send", LOST),
                ("mpi4py-world", "thread", "allreduce", "KeyError: 'oh'"),
                ("mpi4py-world", "finally", "mpi4py", "KeyError: 'oh'"),
                ("hlolink-world", "beside-thread", "recv", "is still running"),
                ("hlolink-world", "daemon", "recv", "is still in a call"),
                ("mpi4py-dup", "return", "recv", FINISHED_IN_DUP),
                ("mpi4py-new-dup", "return", "allreduce", FINISHED),
                ("hlolink", "return", "allreduce", FINISHED),
                ("hlolink-world", "return", "recv-any", FINISHED),
                ("hlolink-world", "return", "group", FINISHED),
                ("nobody", "exit", "allreduce", "bad"),
                ("nobody", "thread", "allreduce", "KeyError: 'oh'"),
                ("nobody", "return", "allreduce", "without starting it|exiting improperly"),
            ]
        ),
    ],
    ids=lambda text: text[:14],
)
def test_a_rank_that_leaves_ends_the_job(family, start, leave, wait, cause):
    assert re.search(cause, ended(script(family, 2, program(start, leave, wait), deadline=60)))


@pytest.mark.parametrize("start", [pytest.param("mpi4py-dup", marks=long), "hlolink-world"])
def test_a_collective_across_nodes_that_a_finished_rank_never_makes(start):
    done = script("mpich", 2, program(start, "return", "allreduce"), env=TWO_NODES, deadline=60)
    assert re.search("rank 0.* calls mpi.allreduce .* but rank 1.* will never make", ended(done))


@each_family
@pytest.mark.parametrize("start", ["mpi4py-world", pytest.param("mpi4py-dup", marks=long)])
def test_a_lost_message_fails_a_job_whose_mpi_is_mpi4pys(family, start):
    text = f"comm = None\n{STARTS[start]}\nif hlolink.rank() == 0: hlolink.send(1.0, 1, 7, comm)"
    assert "1 of the messages sent were never received" in ended(script(family, 2, text))


@each_family
@long
def test_ranks_that_end_well_are_left_to_it(family):
    """A caught SystemExit is none, a slow peer is waited for, and a thread's unread call is made."""
    text = """import sys, threading, time
from mpi4py import MPI
hlolink.init()
try:
    sys.exit(5)
except SystemExit as caught:
    assert caught.code == 5
threading.Thread(target=sys.exit, args=[6]).start()
if hlolink.rank() == 0:
    time.sleep(1)
    hlolink.send(2.0, 1)
else:
    assert hlolink.recv(1.0, 0) == 2
slow = jax.jit(lambda m: hlolink.allreduce(m @ m @ m))
threading.Thread(target=slow, args=[jnp.ones((900, 900))]).start()
if hlolink.rank() == 0:
    time.sleep(5)
    print("late")
sys.exit(0)"""
    done = script(family, 2, text, env={"HLOLINK_LOG": "1"})
    assert succeeded(done) == "late\n" and done.stderr.count("mpi.allreduce") == 2


@each_family
@long
def test_ranks_that_all_fail_keep_their_status(family):
    done = script(family, 2, "from mpi4py import MPI\nhlolink.barrier()\nraise SystemExit(4)")
    assert done.returncode == 4 and "hlolink" not in done.stderr


@each_family
@long
def test_a_rank_need_not_use_hlolink(family):
    """Nothing that the others do when they end may reach its messages, or wait for it."""
    worker = """import hlolink
from mpi4py import MPI
workers = MPI.COMM_WORLD.Split(1)
MPI.COMM_WORLD.send(int(hlolink.allreduce(1, comm=workers)), 0)"""
    manager = """import time
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Split(0)
print([world.recv(), world.recv()], time.sleep(2), world.Iprobe())"""
    done = python(family, 3, "-c", f"import os\nexec({worker!r} if {RANK} else {manager!r})")
    assert succeeded(done) == "[2, 2] None False\n"


@long
def test_an_exit_that_was_imported_first_is_seen():
    text = "from sys import exit\nfrom mpi4py import MPI\nimport hlolink\n"
    text += "exit(3) if hlolink.rank() else MPI.COMM_WORLD.recv(source=1)"
    assert "exits with status 3" in ended(python("openmpi", 2, "-c", text, deadline=60))


@long
def test_an_exception_that_was_handled_does_not_end_the_job():
    """pytest leaves a failed test's traceback in `sys`."""
    text = """import sys, time
from mpi4py import MPI
def handle():
    try: 1 / 0
    except Exception as error: sys.last_value, sys.last_traceback = error, error.__traceback__
handle()
hlolink.init()
time.sleep(5 * hlolink.rank())"""
    succeeded(script("openmpi", 2, text))
    text += (
        "\nMPI.COMM_WORLD.Barrier()\ntry: 1 / 0\nexcept Exception: MPI.Finalize()\ntime.sleep(5)"
    )
    succeeded(script("openmpi", 2, text))


@each_family
def test_a_forked_child_cannot_stand_in_for_its_rank(family):
    text = """import ctypes, os
hlolink.init()
runtime = ctypes.CDLL(f"{hlolink.get_lib()}/libhlolink_runtime.so")
runtime.hlolink_last_error.restype = ctypes.c_char_p
if hlolink.rank() == 0 and os.fork() == 0:
    runtime.hlolink_broadcast(ctypes.create_string_buffer(4), 4)
    print(hlolink.rank(), runtime.hlolink_last_error().decode(), flush=True)
    os._exit(0)
if hlolink.rank() == 0:
    os.wait()
assert hlolink.allreduce(1) == 2"""
    assert "this process was forked from a rank" in succeeded(script(family, 2, text, deadline=60))


HELPER = """import subprocess, sys
def helper(text):
    show = "import atexit; atexit.register(lambda: print('libmpi' in open('/proc/self/maps').read()))"
    command = [sys.executable, "-c", f"{show}; import hlolink; {text}"]
    done = subprocess.run(command, capture_output=True, text=True, close_fds=False)
    assert (done.returncode, done.stdout) == (1, "False\\n"), done
    return done.stderr
"""


@each_family
@pytest.mark.parametrize("first", ["hlolink.init()", pytest.param("", marks=long)])
def test_a_helper_that_fails_starts_no_mpi(family, first):
    text = f"{HELPER}{first}\nhelper('1 / 0')\nprint(hlolink.allreduce(1))"
    assert succeeded(script(family, 2, text, deadline=60)).split() == ["2", "2"]


@each_family
@long
def test_a_helper_that_communicates_is_refused(family):
    text = f"{HELPER}hlolink.init()\nassert 'cannot join the job' in helper('hlolink.rank()')"
    succeeded(script(family, 2, text, deadline=60))


@each_family
@long
def test_a_wrapper_may_start_the_rank_and_run_others_before_it(family, tmp_path):
    (tmp_path / "main.py").write_text("import hlolink\nprint(hlolink.allreduce(1))")
    wrapper = (
        '$VIRTUAL_ENV/bin/python -c "import hlolink; 1 / 0"; $VIRTUAL_ENV/bin/python main.py; true'
    )
    done = execute([*mpirun(family, 2), "sh", "-c", wrapper], cwd=tmp_path, deadline=60)
    assert succeeded(done).split() == ["2", "2"]


@long
def test_a_wrapper_may_have_mpi_preloaded(tmp_path):
    (tmp_path / "main.py").write_text("import hlolink\nprint(hlolink.allreduce(1))")
    wrapper = [
        "env",
        "LD_PRELOAD=libmpi.so.40",
        "sh",
        "-c",
        "$VIRTUAL_ENV/bin/python main.py; true",
    ]
    done = execute([*mpirun("openmpi", 2), *wrapper], cwd=tmp_path, deadline=60)
    assert succeeded(done).split() == ["2", "2"]


@each_family
@long
def test_a_wrapped_rank_that_fails_before_mpi_starts_ends_the_job(family, tmp_path):
    (tmp_path / "main.py").write_text(f"import hlolink\n{program('nobody', 'exception', 'recv')}")
    wrapper = "$VIRTUAL_ENV/bin/python main.py; exit $?"
    done = execute([*mpirun(family, 2), "sh", "-c", wrapper], cwd=tmp_path, deadline=60)
    assert "KeyError: 'oh'" in ended(done)
