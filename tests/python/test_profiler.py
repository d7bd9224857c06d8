"""JAX's own profiler shows each call by its op or its kernel's name."""

import gzip
import json

import pytest
from jobs import BUILT, script, succeeded

pytestmark = pytest.mark.jax_version

BODY = """kernel.func @fill() outs(%out: memref<4xf32>) {
  %one = arith.constant 1.0 : f32
  linalg.fill ins(%one : f32) outs(%out : memref<4xf32>)
  kernel.return
}"""


def profiled(job, text, family=None, ranks=None):
    """The names of the instructions that `run()` runs, without the numbers that XLA adds."""
    text += """
run()
with jax.profiler.trace(f"profile{hlolink.rank()}"):
    jax.block_until_ready(run())
"""
    env = {"HLOLINK_OPT": str(BUILT / "hlolink-opt")}
    succeeded(script(family, ranks, text, env=env, cwd=job.folder))
    [path] = job.folder.glob("profile0/**/*.trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    return {e["name"].partition(".")[0] for e in events if "hlo_op" in e.get("args", {})}


def test_calls_from_python(job):
    text = f"""
def double(out, x):
    out[:] = 2 * x
fill = hlolink.kernel(hlolink.Body({BODY!r}), out=jnp.ones(4))
@jax.jit
def run():
    with jax.named_scope("step"):
        x = hlolink.allreduce(hlolink.kernel(double, out=lambda x: x)(fill()))
    return hlolink.sendrecv(x, 0, 0)
assert 'op_name="jit(run)/step/allreduce"' in run.lower().compile().as_text()
"""
    assert {"fill", "double", "allreduce", "sendrecv"} <= profiled(job, text)


def test_calls_that_the_passes_lower(job):
    source = f"""{BODY}
func.func @main() -> tensor<4xf32> {{
  %x = kernel.call @fill() : () -> tensor<4xf32>
  %y = mpi.allreduce sum %x : tensor<4xf32>
  return %y : tensor<4xf32>
}}"""
    text = f"""import os, subprocess, jax.extend, jaxlib.xla_client
command = [os.environ["HLOLINK_OPT"], "--hlolink-lower", "--mlir-print-debuginfo"]
lowered = subprocess.check_output(command, input={source!r}, text=True)
hlolink.init()
devices = jaxlib.xla_client.DeviceList(tuple(jax.devices()))
program = jax.extend.backend.get_backend().compile_and_load(lowered, devices)
run = lambda: program.execute([])
"""
    assert {"fill", "allreduce"} <= profiled(job, text)


@pytest.mark.sharded
def test_collectives_that_xla_places(job):
    text = """hlolink.distributed.initialize()
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"))
x = jax.make_array_from_callback((2,), sharding, lambda _: jnp.ones(1))
run = lambda: jax.jit(jnp.sum)(x)
"""
    assert any(name.startswith("hlolink_allreduce_") for name in profiled(job, text, "openmpi", 2))
