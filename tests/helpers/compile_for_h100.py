"""Compiles StableHLO files with the real CUDA plugin of this Python's JAX. It needs no GPU.

usage: compile_for_h100.py RUNTIME FOLDER FILE...

XLA dumps each module into a folder of its name within FOLDER. That then gets a file `outcome`, which is empty
unless XLA refused the module. If XLA aborts, there is none.
"""

import ctypes
import sys
from pathlib import Path

import jax
from jax.experimental import topologies
from jax.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir
from jaxlib_host import register


def h100():
    # This loads the plugins, though only the CPU's client starts.
    jax.devices()
    figures = (Path(__file__).parent / "gpu/h100.txtpb").read_text()
    return topologies.get_topology_desc("h100", "cuda", target_config=figures, topology="1x1x1").devices[0]  # fmt: skip


def main(runtime, folder, *files):
    device = h100()
    register(ctypes.CDLL(runtime))
    for file in map(Path, files):
        dump = Path(folder, file.stem)
        dump.mkdir(parents=True)
        options = xla_client.CompileOptions()
        options.executable_build_options.use_shardy_partitioner = True
        options.executable_build_options.debug_options.xla_dump_to = str(dump)
        options.executable_build_options.debug_options.xla_dump_hlo_as_text = True
        try:
            with mlir.make_ir_context():
                module = ir.Module.parse(file.read_text())
                device.client.compile(module, xla_client.DeviceList((device,)), options)
            outcome = ""
        except jax.errors.JaxRuntimeError as error:
            outcome = repr(error)
        (dump / "outcome").write_text(outcome)


if __name__ == "__main__":
    main(*sys.argv[1:])
