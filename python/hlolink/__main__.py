"""`python -m hlolink`: runs a script with hlolink set up for it."""

import os
import sys
from pathlib import Path

USAGE = """\
usage: python -m hlolink --distributed SCRIPT [ARGUMENT ...]
       python -m hlolink --distributed -m MODULE [ARGUMENT ...]

Runs a JAX program as one rank of a job. hlolink runs the collectives of its sharded arrays.
Start it with a launcher, as in `mpirun -n 2 python -m hlolink --distributed train.py`."""


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_] | ["--distributed", "-h" | "--help"]:
            print(USAGE)
        case ["--distributed", "-m", _, *_]:
            _start_anew(sys.argv[2:])
        case ["--distributed", script, *_] if not script.startswith("-"):
            if not Path(script).exists():
                sys.exit(f"hlolink: error: there is no script '{script}'")
            _start_anew(sys.argv[2:])
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(2)


def _start_anew(program: list[str]) -> None:
    """This process has imported JAX, which reads its variables then. A script may yet set them."""
    # These end in `-m hlolink`, or in `-mhlolink`.
    *flags, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    with_m = flags.pop() if last == "hlolink" else last.removesuffix("hlolink")
    if with_m != "-m":
        flags.append(with_m.removesuffix("m"))
    launcher = Path(__file__).with_name("_launch.py")
    os.execv(sys.executable, [sys.executable, *flags, str(launcher), *program])


if __name__ == "__main__":
    main()
