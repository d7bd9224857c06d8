"""Runs one of XLA's own steps on a module for `hlolink run`. steps.rs is the other end.

The module comes on standard input, and the reply goes to standard output as JSON. Only jaxlib is
imported, which takes half as long as JAX.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxlib import _jax, version, xla_client
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

Reply = dict[str, object]


def new_context() -> Any:
    upstream = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(upstream)
    context = ir.Context()
    context.append_dialect_registry(upstream)
    context.load_all_available_dialects()
    for dialect in (chlo, sdy, stablehlo):
        dialect.register_dialect(context)
    mhlo.register_mhlo_dialect(context)
    return context


def text(module: Any) -> str:
    """The generic form, which hlolink can parse whatever ops it holds."""
    return str(module.operation.get_asm(enable_debug_info=True, print_generic_op_form=True))


def read_artifact(source: bytes, version: list[int]) -> Reply:
    newest = stablehlo.get_current_version()
    if version > [int(part) for part in newest.split(".")]:
        return {"too_new_for": newest}
    module = _jax.mlir.deserialize_portable_artifact(source)
    # jaxlib 0.8 gives its text.
    return {"module": text(ir.Module.parse(module) if isinstance(module, str) else module)}


def read_bytecode(source: bytes) -> Reply:
    return {"module": text(ir.Module.parse(source))}


def refine(source: bytes) -> Reply:
    return read_bytecode(_jax.mlir.refine_polymorphic_shapes(source, enable_shardy=True))


def partition(source: bytes, devices: int, is_open: list[list[bool]]) -> Reply:
    if version.__version_info__ < (0, 10, 2):
        raise RuntimeError(f"that needs jaxlib 0.10.2 or later, and this is {version.__version__}")
    options = xla_client.CompileOptions()
    options.num_partitions = devices
    options.device_assignment = xla_client.DeviceAssignment.create(np.arange(devices)[None])
    build = options.executable_build_options
    build.use_spmd_partitioning = True
    build.use_shardy_partitioner = True
    build.allow_spmd_sharding_propagation_to_parameters = is_open[0] or [False]
    build.allow_spmd_sharding_propagation_to_output = is_open[1] or [False]
    proto = partitioned(source, devices, options)
    module = xla_client.XlaComputation(proto).get_hlo_module()
    if re.search(r"replica_groups=mesh\[[^\]]*\], device_ids=", module.to_string()):
        raise RuntimeError("a collective names a mesh whose order of devices jaxlib would lose")
    arguments = map(xla_client.HloSharding.from_proto, module.spmd_parameters_shardings or [])
    output = xla_client.HloSharding.from_proto(module.spmd_output_sharding)
    results = output.tuple_elements() or [output]
    tilings = [list(map(tiling, side)) for side in (arguments, results)]
    return read_bytecode(_jax.mlir.hlo_to_stablehlo(proto)) | {"tilings": tilings}


def partitioned(source: bytes, devices: int, options: Any) -> bytes:
    """The HloModuleProto right after partitioning, which XLA gives only as a dump of a compile."""
    client = xla_client.make_cpu_client(num_devices=devices)
    failure: Exception = RuntimeError("XLA did not run its partitioner")
    with tempfile.TemporaryDirectory(prefix="hlolink-") as folder:
        options.env_option_overrides = [
            ("xla_dump_to", folder),
            ("xla_dump_hlo_pass_re", "^spmd-partitioning$"),
            ("xla_dump_hlo_as_proto", True),
            ("xla_backend_optimization_level", 0),
            # Groups are then lists. As axes of a mesh, they lose its order of devices in StableHLO.
            ("xla_enable_rgv3_materialization", False),
        ]
        try:
            client.compile_and_load(source, xla_client.DeviceList(tuple(client.devices())), options)
        except RuntimeError as error:
            # It may well fail later on, as this process has no custom call's target.
            failure = error
        for dump in Path(folder).glob("*.after_spmd-partitioning.*.hlo.pb"):
            return first_field(dump.read_bytes())
    raise failure


def first_field(message: bytes) -> bytes:
    """A dump is an HloProto. It starts with the module: a tag, a length in base 128, and bytes."""
    end = next(index for index in range(1, len(message)) if message[index] < 128) + 1
    length = sum((digit & 127) << 7 * place for place, digit in enumerate(message[1:end]))
    return message[end : end + length]


def tiling(sharding: Any) -> tuple[list[int], list[int]] | None:
    """The counts and holders of a `Tiling`, if the sharding is one."""
    sharding = xla_client.HloSharding.v3_to_v2_sharding(sharding)
    if sharding.is_replicated():
        return [], []
    if not sharding.is_tiled() or sharding.subgroup_types():
        return None
    counts = list(sharding.tile_assignment_dimensions())
    if sharding.replicate_on_last_tile_dim():
        counts.pop()
    return counts, list(sharding.tile_assignment_devices())


STEPS: dict[str, Any] = {
    step.__name__: step for step in (read_artifact, read_bytecode, refine, partition)
}


def main(step: str) -> None:
    options = json.loads(sys.stdin.buffer.readline())
    source = sys.stdin.buffer.read()
    try:
        with new_context():
            reply = STEPS[step](source, **options)
    except Exception as error:
        reply = {"error": str(error) or repr(error)}
    print(json.dumps(reply))


if __name__ == "__main__":
    main(*sys.argv[1:])
