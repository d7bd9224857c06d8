"""Has jaxlib's real parser judge what hlolink-opt prints."""

import subprocess

from jax.interpreters import mlir
from jaxlib.mlir import ir
from jobs import OPT, succeeded


def opt(text, *flags):
    command = [OPT, *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


def reprint(text, **options):
    with mlir.make_ir_context():
        return ir.Module.parse(text).operation.get_asm(**options)


def assert_round_trips(text):
    """From either form to either form. The generic one shows that each attribute was understood."""
    generic = reprint(text, print_generic_op_form=True)
    for source in (text, generic):
        for flags in ([], ["--mlir-print-op-generic"]):
            assert reprint(succeeded(opt(source, *flags)), print_generic_op_form=True) == generic
