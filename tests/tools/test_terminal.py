"""What the tools show a person: help, completions and progress."""

import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
from jobs import DEADLINE, ENVIRONMENT, HLOLINK, OPT, ROOT, execute, failed, succeeded

SOURCE = ROOT / "tests/compat/0.1.0/source.mlir"


def on_a_terminal(*command, **env):
    """What a command writes to standard error, where that is a terminal."""
    ours, theirs = pty.openpty()
    env = os.environ | ENVIRONMENT | env | {"TERM": "xterm"}
    process = subprocess.Popen(
        ["timeout", str(DEADLINE), *command], env=env, stdout=subprocess.DEVNULL, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert process.wait() == 0, shown
    return shown.decode()


def test_the_help_of_opt_is_short_and_all_that_it_names_exists():
    text, everything = (succeeded(execute([OPT, flag])) for flag in ["--help", "--help-hidden"])
    assert len(text.splitlines()) < 60
    flags = set(re.findall(r"(?m)^  (--[\w-]+)", text))
    assert {"--hlolink-lower", "--hlolink-upgrade", "--pass-pipeline"} <= flags
    assert [flag for flag in flags if flag not in everything] == []


def test_an_option_outside_its_pass_is_put_right_and_hides_no_flag():
    text, everything = (succeeded(execute([OPT, flag])) for flag in ["--help", "--help-hidden"])
    options = re.findall(r"(?m)^      ([\w-]+)=", text)
    assert "platform" in options
    for name in options:
        assert f"write --hlolink-lower={name}=x" in failed(execute([OPT, f"--{name}=x"]))
        assert not re.search(rf"(?m)^  --{name}[= ]", everything)


def test_an_algorithm_in_place_of_a_plans_file():
    assert "plan compile ring" in failed(execute([HLOLINK, "plan", "check", "ring"]))


def test_the_tools_and_the_package_give_one_version():
    ours, opts = (succeeded(execute([tool, "--version"])) for tool in [HLOLINK, OPT])
    assert opts.startswith(f"hlolink-opt {ours.split()[1]},")
    script = "import hlolink; print('hlolink', hlolink.__version__)"
    assert succeeded(execute([sys.executable, "-c", script])) == ours


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("hlolink do", "doctor"),
        ("hlolink run --pjrt", "--pjrt-plugin"),
        ("hlolink run --platform cu", "cuda"),
        ("hlolink plan compile ri", "ring"),
        ("hlolink plan compile --collective re", "reduce_scatter"),
    ],
)
def test_bash_completes(words, offered):
    *_, previous, current = words.split()
    script = f"""source <({HLOLINK} completions bash)
        COMP_WORDS=({words}) COMP_CWORD={words.count(" ")}
        _hlolink hlolink {current} {previous}; echo "${{COMPREPLY[@]}}" """
    assert succeeded(execute(["bash", "-c", script])).split() == [offered]


def test_a_slow_compiler_shows_on_a_terminal_and_nowhere_else(job):
    compiler = job.write('#!/bin/sh\nsleep 0.5\nexec cc "$@"\n', "slow")
    compiler.chmod(0o755)
    env = {"CC": str(compiler), "HLOLINK_CACHE_DIR": "/dev/null"}
    shown = on_a_terminal(OPT, "--hlolink-lower", SOURCE, **env)
    assert "compiling @flip_c" in shown and shown.endswith("\x1b[2K")
    assert execute([OPT, "--hlolink-lower", SOURCE], env).stderr == ""


def test_xlas_compiling_shows(job):
    module = job.write("func.func @main() { return }")
    assert "XLA is compiling" in on_a_terminal(HLOLINK, "run", module, "--host=jaxlib")
