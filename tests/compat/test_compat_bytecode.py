"""Bytecode in each encoding that our dialects have had still opens whole."""

import pytest
from frozen import COMPAT
from jobs import OPT, digest_of_folder, execute, succeeded

ENCODINGS = {
    "0.1.0-bytecode": "7312e98878d19ce2f3892410e63dcc98b0ff37c2dc4a3e790c2e874d4f2d1171",
    "contract-2-bytecode": "de2b33fae154cec36f108ff07102eea57d1fc1173fc486c089e5c80f96dc3b5c",
}

pytestmark = pytest.mark.parametrize("name", ENCODINGS)


def test_nothing_was_edited(name):
    assert digest_of_folder(COMPAT / name) == ENCODINGS[name]


def test_it_reads_as_its_source_does(name):
    [text, bytecode] = [
        succeeded(execute([OPT, COMPAT / name / f"source.mlir{end}"])) for end in ["", "bc"]
    ]
    assert bytecode == text and "kernel.func" in text
