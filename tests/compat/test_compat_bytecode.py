"""Bytecode from before the kernel ops gained attributes still opens whole."""

from frozen import COMPAT
from jobs import OPT, digest_of_folder, execute, succeeded

FOLDER = COMPAT / "0.1.0-bytecode"


def test_nothing_was_edited():
    digest = "7312e98878d19ce2f3892410e63dcc98b0ff37c2dc4a3e790c2e874d4f2d1171"
    assert digest_of_folder(FOLDER) == digest


def test_it_reads_as_its_source_does():
    [text, bytecode] = [
        succeeded(execute([OPT, FOLDER / f"source.mlir{end}"])) for end in ["", "bc"]
    ]
    assert bytecode == text and "kernel.func" in text
