"""Has jaxlib's real parser judge what hlolink-opt prints."""

import subprocess

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo
from jobs import OPT, succeeded


def opt(text, *flags):
    command = [OPT, *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


def reprint(text, **options):
    # JAX 0.12 reuses its own contexts, in which a resource that is parsed twice gets a new name.
    upstream = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(upstream)
    with ir.Context() as context:
        context.enable_multithreading(False)
        context.append_dialect_registry(upstream)
        for register in (stablehlo.register_dialect, chlo.register_dialect, sdy.register_dialect):
            register(context)
        mhlo.register_mhlo_dialect(context)
        context.load_all_available_dialects()
        return ir.Module.parse(text).operation.get_asm(**options)


def assert_round_trips(text):
    """From either form to either form. The generic one shows that each attribute was understood."""
    generic = reprint(text, print_generic_op_form=True)
    for source in (text, generic):
        for flags in ([], ["--mlir-print-op-generic"]):
            assert reprint(succeeded(opt(source, *flags)), print_generic_op_form=True) == generic
