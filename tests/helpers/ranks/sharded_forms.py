"""Each form of XLA's collectives, on four ranks that a mesh holds out of order.

One process gives the values that NumPy expects, since XLA itself lacks some of these forms.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import sharded
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

MESH = sharded.mesh_of([2, 0, 3, 1], (4,))
BLOCKS = np.arange(4 * 8 * 4, dtype=np.float32).reshape(4, 8, 4) % 13 - 3
BLOCK = "tensor<8x4xf32>"
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
# It neither commutes nor associates, so it shows the order of the ranks.
REDUCER = """({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
  %twice = stablehlo.add %a, %a : tensor<f32>
  %c = stablehlo.subtract %twice, %b : tensor<f32>
  stablehlo.return %c : tensor<f32> })"""


def check(name, f, expected, *blocks):
    """`f` takes one device's block of each array, and `expected` has a block for each device."""
    arrays = [sharded.place(np.asarray(one), MESH, P("x")) for one in blocks or [BLOCKS]]
    result = sharded.place(np.asarray(expected), MESH, P("x"))
    if not sharded.IS_ALONE:
        each = jax.shard_map(
            lambda *own: f(*(one[0] for one in own))[None],
            mesh=MESH, in_specs=P("x"), out_specs=P("x"), check_vma=False,
        )  # fmt: skip
        result = jax.jit(each)(*arrays)
    sharded.record(name, result)


def stablehlo(body, shape=(8, 4)):
    """A function of a block, whose body makes %y of %x. JAX has no function for these ops."""
    result = f"tensor<{shape[0]}x{shape[1]}xf32>"
    text = f"func.func @main(%x: {BLOCK}) -> {result} {{ {body}\n return %y : {result} }}"

    def lower(ctx, x):
        name = mlir.merge_mlir_modules(ctx.module_context.module, "raw", ir.Module.parse(text))
        return func.CallOp([ir.Type.parse(result)], ir.FlatSymbolRefAttr.get(name), [x]).results

    primitive = Primitive("raw")
    primitive.def_abstract_eval(lambda x: jax.core.ShapedArray(shape, x.dtype))
    mlir.register_lowering(primitive, lower)
    return primitive.bind


def groups(rows):
    return f"replica_groups = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>, {CHANNEL}"


def fold(blocks):
    return functools.reduce(lambda a, b: 2 * a - b, blocks)


def element_types():
    names = "bool uint2 int4 uint8 int16 uint32 int64 float4_e2m1fn float8_e4m3fn bfloat16 float16"
    dtypes = [jnp.dtype(name) for name in f"{names} float64 complex64 complex128".split()]
    bits = (BLOCKS % 3 == 0).astype(int)

    def moves(x):
        shifted = lax.ppermute(x, "x", [(0, 1), (1, 2), (2, 3), (3, 0)])
        turned = lax.all_to_all(shifted, "x", 0, 0, tiled=True)
        return lax.all_gather(turned, "x", axis=1, tiled=True)

    turned = np.roll(bits, 1, 0).reshape(4, 4, 2, 4).swapaxes(0, 1).reshape(4, 8, 4)
    moved = np.stack([np.hstack(list(turned))] * 4)
    for dtype in dtypes:
        check(f"moves of {dtype}", moves, moved.astype(dtype), bits.astype(dtype))
        if dtype != np.bool_:
            sums = np.stack([bits.sum(0)] * 4).astype(dtype)
            check(f"sum of {dtype}", lambda x: lax.psum(x, "x"), sums, bits.astype(dtype))


def reducers():
    def reduce(name, op, array):
        """XLA's partitioner makes an all-reduce of a reduction along a split axis."""
        if sharded.IS_ALONE:
            sharded.record(name, sharded.place(np.asarray(op(array)), MESH, P()))
        else:
            sharded.record(name, jax.jit(op)(sharded.place(array, MESH, P("x"))))

    whole = (BLOCKS[:, 0] + 4).astype(np.int32)
    for op in [jnp.bitwise_and, jnp.bitwise_or, jnp.bitwise_xor, jnp.multiply, jnp.minimum]:
        reduce(op.__name__, op.reduce, whole)
    reduce("booleans", lambda x: (x > 3).all(0) ^ (x > 9).any(0), whole)
    reduce("logaddexp", lambda x: lax.reduce(x, -np.inf, jnp.logaddexp, [0]), BLOCKS.astype(float))

    attributes = f"{groups([[3, 1, 0, 2]])}, use_global_device_ids"
    folded = fold(BLOCKS[[3, 1, 0, 2]])
    body = f'%y = "stablehlo.all_reduce"(%x) {REDUCER} {{{attributes}}} : ({BLOCK}) -> {BLOCK}'
    check("a fold in rank order", stablehlo(body), [folded] * 4)
    body = f"""%y = "stablehlo.reduce_scatter"(%x) {REDUCER} {{{attributes}, scatter_dimension = 1}}
        : ({BLOCK}) -> tensor<8x1xf32>"""
    check("a scattered fold", stablehlo(body, (8, 1)), [folded[:, [at]] for at in (2, 1, 3, 0)])


def uneven_groups_and_outsiders():
    sums = [BLOCKS[0], *[BLOCKS[1:].sum(0)] * 3]
    check("uneven groups", lambda x: lax.psum(x, "x", axis_index_groups=[[0], [1, 2, 3]]), sums)
    body = f'%y = "stablehlo.collective_broadcast"(%x) {{{groups([[2, 0, 1]])}}} : ({BLOCK}) -> {BLOCK}'
    check("broadcast", stablehlo(body), [BLOCKS[2]] * 3 + [0 * BLOCKS[3]])
    expected = [0 * BLOCKS[0], BLOCKS[1], 0 * BLOCKS[0], BLOCKS[0]]
    check("partial permute", lambda x: lax.ppermute(x, "x", [(0, 3), (1, 1)]), expected)


def a_tuple_of_blocks():
    # With this option XLA cuts an all-to-all's operand into a tuple of blocks.
    swap = jax.shard_map(
        lambda x: lax.all_to_all(x, "x", 1, 0, tiled=True), mesh=MESH, in_specs=P("x"), out_specs=P(None, "x")
    )  # fmt: skip
    cutting = jax.jit(swap, compiler_options={"xla_disable_hlo_passes": "none"})
    array = sharded.place(BLOCKS, MESH, P("x"))
    assert "concatenate" in cutting.lower(array).compile().as_text()
    sharded.record("a tuple's all-to-all", cutting(array))


def ragged():
    # Each device sends two slices to each.
    sizes = np.random.default_rng(0).integers(0, 3, (4, 8))
    starts = np.random.default_rng(1).integers(0, 7, (4, 8))
    targets = np.array([[4 * sender + 2 * (at % 2) for at in range(8)] for sender in range(4)])
    received = sizes.reshape(4, 4, 2).swapaxes(0, 1).reshape(4, 8)
    kept = np.full((4, 17, 4), 99, np.float32)
    expected = kept.copy()
    for (sender, at), size in np.ndenumerate(sizes):
        rows = BLOCKS[sender, starts[sender, at] :][:size]
        expected[at // 2, targets[sender, at] :][:size] = rows
    exchange = functools.partial(lax.ragged_all_to_all, axis_name="x")
    check("ragged", exchange, expected, BLOCKS, kept, starts, sizes, targets, received)
    indices = [one.astype(np.int32) for one in (starts, sizes, targets, received)]
    check("ragged lists", exchange, expected[..., 0], BLOCKS[..., 0], kept[..., 0], *indices)


def transposed_mesh():
    """The partitioner gives such groups as axes of a mesh whose ids are transposed."""
    square, whole = sharded.mesh_of([0, 1, 2, 3], (2, 2)), BLOCKS.reshape(16, 8)
    for spec in [P("y", "x"), P(("y", "x"))]:
        both = jax.jit(lambda x: (x @ x.T, x.sum(0), x.sum(1), jnp.cumsum(x, 1)))
        sharded.record(f"transposed as {spec}", both(sharded.place(whole, square, spec)))


def loops():
    def repeated(x):
        return lax.fori_loop(0, 3, lambda _, last: lax.psum(last, "x"), x)

    check("a loop's state in place", repeated, [16 * BLOCKS.sum(0)] * 4)

    def swapping(x):
        return sum(
            lax.fori_loop(0, 2, lambda _, pair: (lax.psum(pair[1], "x"), pair[0]), (x, 3 * x))
        )

    check("a loop's state that moves", swapping, [4 * BLOCKS.sum(0)] * 4)

    def doubled(x):
        grown = lax.while_loop(
            lambda last: lax.pmax(last.max(), "x") < 100, lambda last: 2 * last, x
        )
        return grown + lax.pmin(x, "x")

    check("a collective in a condition", doubled, 16 * BLOCKS + BLOCKS.min(0))


def long_arrays():
    """They take several rounds of shared memory, and their operands must survive."""
    blocks = np.arange(4 * 300_001.0).reshape(4, -1)
    check("long", lambda x: lax.psum(x, "x") - x, blocks.sum(0) - blocks, blocks)
    pairs = blocks + blocks[[1, 0, 3, 2]]

    def of_several(x):
        whole, first, rest = lax.psum((x, x[:5], x[5:]), "x", axis_index_groups=[[0, 1], [2, 3]])
        return whole + jnp.concatenate([first, rest]) - x

    check("several long", of_several, 2 * pairs - blocks, blocks)


for part in [
    element_types,
    reducers,
    uneven_groups_and_outsiders,
    a_tuple_of_blocks,
    ragged,
    transposed_mesh,
    loops,
    long_arrays,
]:
    part()
sharded.save()
