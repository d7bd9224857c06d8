"""StableHLO's rarer collectives give on MPI what their specification says."""

import functools

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jobs import failed, function, succeeded, tensor

RANKS = 3
F, I32, TOKEN = "tensor<2xf32>", "tensor<2xi32>", "!stablehlo.token"
SCALARS = "%a: tensor<f32>, %i: tensor<i32>, %b: tensor<f32>, %j: tensor<i32>"
BACKWARDS = "replica_groups = dense<[[2, 1, 0]]> : tensor<1x3xi64>"
# Long enough that a blocking send would wait for its receive.
LONG = "tensor<300000xi32>"


def pairs(channel, listed):
    handle = f"#stablehlo.channel_handle<handle = {channel}, type = 1>"
    table = f"dense<{listed}> : tensor<{len(listed)}x2xi64>"
    return f"{{channel_handle = {handle}, source_target_pairs = {table}}}"


def test_reducers_and_dynamic_roots(job):
    body = f"""%y0, %y1 = "stablehlo.all_reduce"(%x0, %x1) ({{ ^bb0({SCALARS}):
        %more = stablehlo.compare GT, %b, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %c = stablehlo.select %more, %b, %a : tensor<i1>, tensor<f32>
        %k = stablehlo.select %more, %j, %i : tensor<i1>, tensor<i32>
        stablehlo.return %c, %k : tensor<f32>, tensor<i32>
      }}) {{{BACKWARDS}}} : ({F}, {I32}) -> ({F}, {I32})
    %y2, %y3 = "stablehlo.collective_broadcast"(%x0, %x1, %x2)
      {{has_dynamic_root = true, replica_groups = dense<[[2, 0]]> : tensor<1x2xi64>}}
      : ({F}, {I32}, {I32}) -> ({F}, {I32})
    %y4, %y5 = "stablehlo.collective_reduce"(%x1, %x1, %x2) ({{ ^bb0(%i: tensor<i32>, %j: tensor<i32>):
        %k = stablehlo.add %i, %j : tensor<i32>
        stablehlo.return %k : tensor<i32>
      }}) {{has_dynamic_root = true, {BACKWARDS}}} : ({I32}, {I32}, {I32}) -> ({I32}, {I32})
    %y6 = "stablehlo.reduce_scatter"(%x3) ({{ ^bb0(%i: tensor<i32>, %j: tensor<i32>):
        stablehlo.return %j : tensor<i32>
      }}) {{scatter_dimension = 0, {BACKWARDS}}} : (tensor<3xi32>) -> tensor<1xi32>"""
    values = np.float32([[5, 7], [9, 7], [1, 3]])
    ids = np.int32([[1, 1], [2, 2], [4, 4]])
    inputs = [[values[r], ids[r], np.int32([1, 0]), np.int32([1, 2, 3]) * 10**r] for r in range(3)]
    expected = [
        [
            *[np.float32([9, 7]), np.int32([2, 2])],
            *[values[0] * (r != 1), ids[2] * (r != 1)],
            *[np.int32([7, 7]) * (r == 1), np.int32([7, 7]) * (r == 2)],
            np.int32([3 - r]),
        ]
        for r in range(RANKS)
    ]
    source = job.lower(function(body, inputs[0], expected[0]), "collectives")
    job.compare(source, inputs, expected)


def test_sends_round_a_ring_and_channels_keep_them_apart(job):
    ring, line = pairs(1, [[0, 1], [1, 2], [2, 0]]), pairs(2, [[0, 1]])
    body = f"""%t = stablehlo.create_token : {TOKEN}
    %u = "stablehlo.send"(%x0, %t) {ring} : ({LONG}, {TOKEN}) -> {TOKEN}
    %v = "stablehlo.send"(%x1, %x1, %u) {line} : ({F}, {F}, {TOKEN}) -> {TOKEN}
    %y1, %y2, %w = "stablehlo.recv"(%v) {line} : ({TOKEN}) -> ({F}, {F}, {TOKEN})
    %y0, %z = "stablehlo.recv"(%w) {ring} : ({TOKEN}) -> ({LONG}, {TOKEN})"""
    inputs = [[np.full(300000, 1 << r, "i4"), np.float32([r + 1, 8])] for r in range(RANKS)]
    expected = [[inputs[r - 1][0], *[inputs[0][1] * (r == 1)] * 2] for r in range(RANKS)]
    source = function(body, inputs[0], expected[0])
    assert "pass --collectives" in failed(job.launch(source, inputs[:1]))
    job.compare(job.lower(source, "collectives"), inputs, expected)


@pytest.mark.jax_version
def test_a_ragged_all_to_all_as_jax_lowers_it(job):
    # Each rank sends two slices to each.
    random = np.random.default_rng(0)
    rows = np.arange(RANKS * 8 * 2, dtype="f4").reshape(RANKS, 8, 2)
    sizes, starts = (random.integers(0, most, (RANKS, 6), "i4") for most in (3, 7))
    targets = np.int32([[4 * sender + 2 * (at % 2) for at in range(6)] for sender in range(RANKS)])
    received = sizes.reshape(RANKS, RANKS, 2).swapaxes(0, 1).reshape(RANKS, 6)
    kept = np.full((RANKS, 13, 2), -1, "f4")
    expected = kept.copy()
    for (sender, at), size in np.ndenumerate(sizes):
        expected[at // 2, targets[sender, at] :][:size] = rows[sender, starts[sender, at] :][:size]

    def exchange(*operands):
        return lax.ragged_all_to_all(*operands, axis_name="x")

    operands = [rows, kept, starts, sizes, targets, received]
    mesh = AbstractMesh((RANKS,), ("x",), (jax.sharding.AxisType.Auto,))
    sharded = jax.jit(jax.shard_map(exchange, mesh=mesh, in_specs=P("x"), out_specs=P("x")))
    by_rank = NamedSharding(mesh, P("x"))
    whole = map(np.concatenate, operands)
    specs = [jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=by_rank) for one in whole]
    source = sharded.trace(*specs).lower(lowering_platforms=("cpu",)).as_text()
    lowered = job.lower(source, "collectives")
    assert tensor(kept[0]) in lowered
    job.compare(lowered, list(zip(*operands, strict=True)), [[one] for one in expected])


@pytest.mark.long
def test_a_ragged_all_to_all_survives_xlas_partitioner(job):
    mesh = AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
    ragged = functools.partial(lax.ragged_all_to_all, axis_name="x")
    exchange = jax.shard_map(ragged, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    # The product is outside the shard_map, so XLA must partition the program.
    program = jax.jit(lambda rows, *others: exchange(2 * rows, *others))
    lists = np.int32([[0, 1, 0, 1], [1, 2, 1, 1], [0, 0, 1, 2], [1, 1, 2, 1]])
    operands = [np.float32([1, 2, 3, 4, 5, 6]), np.zeros(8, "f4"), *lists]
    by_rank = NamedSharding(mesh, P("x"))
    specs = [jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=by_rank) for one in operands]
    source = program.trace(*specs).lower(lowering_platforms=("cpu",)).as_text()
    flags = ["--global", "--output=y.npy"]
    succeeded(job.launch(source, [operands] * 2, *flags, ranks=2, host="jaxlib"))
    assert np.load(job.folder / "y.npy").tolist() == [2, 8, 0, 0, 4, 6, 10, 0]
