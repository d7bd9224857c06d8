"""What the installed JAX prints comes through hlolink-opt as the same program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec
from jobs import HOSTS, failed, succeeded
from oracle import assert_round_trips, opt, reprint

pytestmark = pytest.mark.jax_version
MESH = AbstractMesh((2, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
ROWS = PartitionSpec("x")


def convolution(x):
    image = lax.conv_general_dilated(
        x[None, None], x[None, None, :3, :3], (2, 1), "SAME", rhs_dilation=(1, 2)
    )
    return lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").sum()


def collectives(x):
    x = lax.psum(x, "y") + lax.ppermute(x, "x", [(0, 1), (1, 0)]) * lax.axis_index("x")
    x = lax.psum_scatter(lax.all_gather(x, "x", tiled=True), "x", tiled=True)
    return lax.all_to_all(x, "x", 1, 1, tiled=True)


def effects(x):
    jax.debug.print("{}", x, ordered=True)
    return jax.pure_callback(np.sin, x, jax.checkpoint(jnp.tanh)(x))


PROGRAMS = {
    "convolution": jax.grad(convolution),
    "attention": lambda x: jax.nn.dot_product_attention(
        *[x.reshape(1, 8, 2, 4)] * 3, is_causal=True
    ),
    "scan": jax.grad(
        lambda x: lax.scan(lambda c, r: (jnp.tanh(c + r), c), x[0], x)[1].cumsum().sum()
    ),
    "cond": lambda x: lax.switch(
        x.argmax(), [jnp.sin, jnp.cos, lambda x: lax.cond(x.any(), abs, jnp.exp2, x)], x
    ),
    "sort": lambda x: (
        x.sort(),
        x.argsort(0),
        lax.top_k(x, 2),
        lax.approx_max_k(x, 2),
        jnp.median(x),
    ),
    "gather": lambda x: (
        x[x.astype(int)],
        jax.vmap(lambda r, i: r[i])(x, x.argmin(1)),
        x[::-2, 1:5],
    ),
    "scatter": lambda x: x.at[x[0].astype(int)].add(x).at[2, 3].max(1.0),
    "fft": lambda x: (jnp.fft.irfft(jnp.fft.rfft(x)), jnp.fft.fft2(x).conj().imag),
    "rng": lambda x: (
        jax.random.normal(jax.random.key(0), (3,)),
        jax.random.bits(jax.random.key(0, impl="rbg")),
    ),
    "linear algebra": lambda x: (
        jnp.linalg.svd(x),
        jnp.linalg.cholesky(x),
        jnp.linalg.solve(x, x),
        jnp.linalg.qr(x),
    ),
    "precision": lambda x: (
        jnp.dot(x, x, precision="BF16_BF16_F32"),
        lax.reduce_precision(x, 4, 3),
    ),
    "small types": lambda x: [
        x.astype(t) for t in (jnp.float8_e5m2, jnp.float4_e2m1fn, jnp.int4, jnp.bfloat16)
    ],
    "special": lambda x: [
        f(x) for f in (lax.erf_inv, lax.lgamma, lax.bessel_i1e, jnp.arccosh, jnp.square)
    ],
    "composite": lax.composite(lambda x: lax.optimization_barrier(x * x + x), "my.op"),
    "mask": lambda x: jnp.where(np.random.default_rng(0).random((3, 1, 8, 8)) < 0.5, x, 0),
    "effects": effects,
    "shardings": lambda x: lax.with_sharding_constraint(x @ x, NamedSharding(MESH, ROWS)),
    "shard_map": jax.shard_map(collectives, mesh=MESH, in_specs=ROWS, out_specs=ROWS),
}


@pytest.mark.parametrize("debug_info", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, debug_info):
    sharding = NamedSharding(MESH, ROWS) if name.startswith("shard") else None
    traced = jax.jit(PROGRAMS[name]).trace(jax.ShapeDtypeStruct((8, 8), "f4", sharding=sharding))
    text = traced.lower(lowering_platforms=("cpu",)).as_text(debug_info=debug_info)
    assert ("sdy." in text) >= name.startswith("shard") and ("loc(" in text) == debug_info
    assert_round_trips(text)
    if debug_info and "applies" not in text and "while" not in text:
        # Those two short forms have nowhere to keep the locations within them, for jaxlib either.
        located = succeeded(opt(text, "--mlir-print-debuginfo"))
        assert reprint(located, enable_debug_info=True) == reprint(text, enable_debug_info=True)


@pytest.mark.parametrize("host", HOSTS)
def test_a_large_boolean_constant_keeps_its_values(job, host):
    mask = np.random.default_rng(0).random((5, 7, 3)) < 0.5
    text = jax.jit(lambda: jnp.asarray(mask)).lower().as_text()
    assert 'dense<"0x' in text
    np.testing.assert_array_equal(job.run(text, [], 1, host=host)[0][0], mask)


def test_symbolic_shapes():
    def program(x):
        padded = jnp.pad(x.reshape(-1, 2), 1)[1:] + jnp.arange(4)
        return padded.sum(0), x[x[:, 0].astype(int)], jnp.concatenate([x, x]).cumsum(0)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), "f4")
    text = jax.export.export(jax.jit(program), platforms=["cpu", "cuda"])(shape).mlir_module()
    assert "tensor<?x8xf32>" in text
    assert_round_trips(text)


@pytest.mark.parametrize("host", HOSTS)
def test_messages_point_at_the_users_line(job, host):
    wrong = """func.func @main() {
      %a = stablehlo.constant dense<1> : tensor<4xi32>
      %b = stablehlo.reshape %a : (tensor<4xi32>) -> tensor<5xi32>
      return
    }"""
    assert "main.mlir:3:12: error" in failed(job.launch(wrong, host=host))

    located = """kernel.extern @absent
    func.func @main() {
      kernel.call @absent() {side_effect} : () -> () loc(#loc)
      return
    }
    #loc = loc("jit(f)/step"(callsite("step"("/home/model.py":12:4 to :20) at "f"("main.py":30:0))))"""
    assert "kernel.call at model.py:12:4" in failed(job.launch(located, host=host))
