"""`python -m hlolink`: runs a script with hlolink set up for it."""

import itertools
import os
import sys
from pathlib import Path

OPTIONS = ["--distributed", "--mpi4jax"]
USAGE = """\
usage: python -m hlolink OPTION ... SCRIPT [ARGUMENT ...]
       python -m hlolink OPTION ... -m MODULE [ARGUMENT ...]

Runs a JAX program as one rank of a job, with one or both of these options:

  --distributed  hlolink runs the collectives of the program's sharded arrays
  --mpi4jax      `import mpi4jax` gives hlolink's functions, in every package

Start it with a launcher, as in `mpirun -n 2 python -m hlolink --distributed train.py`."""


def main() -> None:
    options = list(itertools.takewhile(OPTIONS.__contains__, sys.argv[1:]))
    program = sys.argv[1 + len(options) :]
    match program:
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["-m", _, *_] if options:
            _start_anew(options, program)
        case [script, *_] if options and not script.startswith("-"):
            if not Path(script).exists():
                sys.exit(f"hlolink: error: there is no script '{script}'")
            _start_anew(options, program)
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(2)


def _start_anew(options: list[str], program: list[str]) -> None:
    """This process has imported JAX, which reads its variables then. A script may yet set them."""
    # These end in `-m hlolink`, or in `-mhlolink`.
    *flags, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    with_m = flags.pop() if last == "hlolink" else last.removesuffix("hlolink")
    if with_m != "-m":
        flags.append(with_m.removesuffix("m"))
    launcher = Path(__file__).with_name("_launch.py")
    os.execv(sys.executable, [sys.executable, *flags, str(launcher), ",".join(options), *program])


if __name__ == "__main__":
    main()
