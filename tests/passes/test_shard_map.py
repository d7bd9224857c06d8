"""Unmodified exports of `shard_map` programs give on MPI what JAX gives on as many CPU devices."""

import sys

import numpy as np
import pytest
from jobs import HOSTS, ROOT, execute, failed, function, succeeded
from oracle import opt

pytestmark = pytest.mark.jax_version


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    succeeded(execute([sys.executable, ROOT / "tests/helpers/ranks/shard_maps.py"], cwd=folder))
    return folder


@pytest.mark.long
@pytest.mark.xdist_group("shard_map")
@pytest.mark.parametrize(
    ("name", "family"),
    [("line", "openmpi"), ("line", "mpich"), ("square", "openmpi"), ("training", "mpich"), ("nested", "openmpi"), ("lapack", "openmpi"), ("constrained", "openmpi")],
)  # fmt: skip
def test_exports(job, exports, name, family):
    inputs, expected = np.load(exports / f"{name}.npy", allow_pickle=True).tolist()
    flags = ["--collectives", *(f"--output=y{i}-{{rank}}.npy" for i in range(len(expected[0])))]
    source = (exports / f"{name}.mlir").read_text()
    succeeded(job.launch(source, inputs, *flags, ranks=len(inputs), family=family, host="jaxlib"))
    for rank, shards in enumerate(expected):
        for index, shard in enumerate(shards):
            got = np.load(job.folder / f"y{index}-{rank}.npy")
            np.testing.assert_allclose(
                got, shard, 1e-5, 1e-6, err_msg=f"{rank} {index}", strict=True
            )
    if family == "mpich":
        alone = job.launch(source, inputs[:1], "--collectives", host="jaxlib")
        assert f"its groups hold {len(inputs)} ranks, but the world has 1" in failed(alone)


@pytest.mark.xdist_group("shard_map")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("automatic", "is sharded automatically"),
        ("columns_in", "would be resharded automatically"),
        ("columns_out", "would be resharded automatically"),
        ("outside", "is outside the shard_map"),
        ("partial", "leaves the axis 'y' to automatic sharding"),
    ],
)
def test_automatic_sharding_is_a_located_error(exports, name, message):
    error = failed(opt((exports / f"{name}.mlir").read_text(), "--hlolink-lower=collectives"))
    assert message in error and "error:" in error


@pytest.mark.xdist_group("shard_map")
@pytest.mark.parametrize("host", HOSTS)
def test_without_the_flag_the_error_names_it(job, exports, host):
    np.save(job.folder / "x.npy", np.ones((8, 8), "f4"))
    done = job.launch((exports / "nested.mlir").read_text(), [], "--input=x.npy", host=host)
    assert "pass --collectives" in failed(done)


def test_replicas_by_the_specification(job):
    """What JAX does not emit: uneven groups, a wider reducer, a partial broadcast, several operands."""
    i8, i32, ids = "tensor<2xi8>", "tensor<2xi32>", "tensor<ui32>"
    body = f"""%y0, %y1 = "stablehlo.all_reduce"(%x0, %x0) ({{
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %c = stablehlo.add %b, %a : tensor<i32>
        stablehlo.return %c : tensor<i32>
      }}) {{replica_groups = dense<[[2, 0], [1, -1]]> : tensor<2x2xi64>}} : ({i8}, {i8}) -> ({i32}, {i32})
    %y2 = "stablehlo.collective_broadcast"(%x0) {{replica_groups = dense<[[2, 1]]> : tensor<1x2xi64>}} : ({i8}) -> {i8}
    %y3 = "stablehlo.collective_permute"(%x0) {{source_target_pairs = dense<[[0, 1], [2, 2]]> : tensor<2x2xi64>}} : ({i8}) -> {i8}
    %y4, %y5 = "stablehlo.all_gather"(%x0, %y0) {{all_gather_dim = 0, replica_groups = dense<[[1, 2, 0]]> : tensor<1x3xi64>}}
      : ({i8}, {i32}) -> (tensor<6xi8>, tensor<6xi32>)
    %y6 = stablehlo.replica_id : {ids}
    %y7 = stablehlo.partition_id : {ids}"""
    xs = [np.int8([100, rank + 1]) for rank in range(3)]
    sums = [np.int32(pair) for pair in ([200, 4], [100, 2], [200, 4])]
    gathered = [np.concatenate([side[1], side[2], side[0]]) for side in (xs, sums)]
    expected = [
        [sums[r], sums[r], xs[2] * (r > 0), [0 * xs[0], xs[0], xs[2]][r], *gathered, np.uint32(r), np.uint32(0)]
        for r in range(3)
    ]  # fmt: skip
    source = f"module attributes {{mhlo.num_replicas = 3 : i32}} {{ {function(body, xs[:1], expected[0])} }}"
    job.compare(job.lower(source, "collectives"), [[x] for x in xs], expected, ranks=3)
