"""`hlolink run` replaces its outputs together, and leaves nothing else behind."""

import os
import select
import signal
import subprocess

import numpy as np
import pytest
from jobs import DEADLINE, ENVIRONMENT, FAMILIES, HLOLINK, HOSTS, failed, mpirun, succeeded

# More than a pipe holds, so that a rank which writes it to one waits for the reader.
LONG = 1 << 20


def returning(count, length=1):
    """A module with this many results, of which the i-th is filled with i."""
    t = f"tensor<{length}xi32>"
    body = "".join(f"%y{i} = stablehlo.constant dense<{i}> : {t}\n" for i in range(count))
    values, types = ", ".join(f"%y{i}" for i in range(count)), ", ".join([t] * count)
    return f"func.func @main() -> ({types}) {{\n{body}return {values} : {types}\n}}"


def outputs(count):
    return [f"--output=out/y{i}-{{rank}}.npy" for i in range(count)]


def limited(limit):
    return ["prlimit", limit]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def out(job):
    """The outputs' folder, where one of them is already."""
    folder = job.folder / "out"
    folder.mkdir()
    (folder / "y0-0.npy").write_text("kept")
    return folder


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("host", "count"), [("pjrt", 2), ("jaxlib", 2), ("pjrt", 200)])
def test_no_file_stays_when_another_rank_cannot_write(job, out, family, host, count):
    """With 200 outputs, most cannot be kept open."""
    (out / f"y{count - 1}-1.npy").symlink_to("/dev/full")
    launcher = mpirun(family, 2) + limited("--nofile=128")
    done = job.launch(returning(count), [], *outputs(count), host=host, launcher=launcher)
    assert f"rank 1: cannot write 'out/y{count - 1}-1.npy'" in failed(done)
    assert contents(out) == {"y0-0.npy": b"kept"}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_file_stays_when_a_signal_ends_the_run(job, out, ending):
    os.mkfifo(out / "y1-0.npy")
    # Opened for both, so that neither side waits for the other to open it.
    pipe = os.open(out / "y1-0.npy", os.O_RDWR)
    command = [HLOLINK, "run", job.write(returning(2, LONG)), "--host=pjrt", *outputs(2)]
    # In a shell's background, the tests would pass on that SIGINT is ignored.
    command = ["env", "--default-signal", *command]
    with subprocess.Popen(command, cwd=job.folder, env=os.environ | ENVIRONMENT) as process:
        try:
            # Once the second output flows, the first has been written.
            assert select.select([pipe], [], [], DEADLINE)[0]
            process.send_signal(ending)
            assert process.wait(DEADLINE) == -ending
        finally:
            process.kill()
            os.close(pipe)
    assert contents(out) == {"y0-0.npy": b"kept"}


def test_a_limit_on_the_size_of_files_is_an_error(job, out):
    """The limit leaves room for the runtime, which is unpacked into a file in memory."""
    launcher = limited(f"--fsize={32 * LONG}")
    done = job.launch(returning(1, 8 * LONG), [], *outputs(1), launcher=launcher)
    assert "cannot write 'out/y0-0.npy': File too large" in failed(done)
    assert contents(out) == {"y0-0.npy": b"kept"}


@pytest.mark.parametrize("host", HOSTS)
def test_more_outputs_than_descriptors(job, out, host):
    count = 1100
    for name in ["y0-0.npy", f"y{count - 1}-0.npy"]:
        (out / name).touch()
        (out / name).chmod(0o604)
    launcher = limited("--nofile=1024")
    succeeded(job.launch(returning(count), [], *outputs(count), host=host, launcher=launcher))
    assert [np.load(out / f"y{i}-0.npy").item() for i in range(count)] == list(range(count))
    assert len(contents(out)) == count

    def mode(index):
        return (out / f"y{index}-0.npy").stat().st_mode & 0o777

    usual = (job.folder / "main.mlir").stat().st_mode & 0o777
    assert [mode(i) for i in (0, 1, count - 2, count - 1)] == [0o604, usual, usual, 0o604]


def test_more_discarded_outputs_than_descriptors(job):
    flags = ["--output=/dev/null"] * 100
    succeeded(job.launch(returning(100), [], *flags, launcher=limited("--nofile=64")))
