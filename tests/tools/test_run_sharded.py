"""Sharded exports give under `hlolink run` what JAX gives on as many devices in one process."""

import functools
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import xla_plugins.xla_cpu_pjrt
from jobs import HELPERS, HLOLINK, execute, failed, mpirun, needs_sharding, succeeded

pytestmark = [pytest.mark.jax_version, pytest.mark.xdist_group("sharded_exports")]
PLUGIN = Path(next(iter(xla_plugins.xla_cpu_pjrt.__path__))) / "xla_cpu_pjrt.so"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Saves a program of sharded_exports.py once, and gives the start of its files' paths."""
    folder = tmp_path_factory.mktemp("exports")

    @functools.cache
    def saved(name):
        script = HELPERS / "sharded_exports.py"
        succeeded(execute([sys.executable, script, name], cwd=folder))
        return folder / name

    return saved


def run(job, ranks, *arguments, family="openmpi", tool=HLOLINK, env=None):
    return execute([*mpirun(family, ranks), tool, "run", *arguments], env, cwd=job.folder)


def assert_same(got, expected):
    pairs = zip(np.load(got).items(), np.load(expected).values(), strict=True)
    for (name, array), wanted in pairs:
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(array, wanted, 1e-4, 1e-4, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(array, wanted, name, strict=True)


def heavy(*values):
    return pytest.param(*values, marks=pytest.mark.sharded)


@pytest.mark.parametrize(
    ("name", "ranks", "host", "family"),
    [
        ("mixed", 2, "pjrt", "mpich"),
        heavy("mixed", 2, "jaxlib", "openmpi"),
        heavy("training", 2, "pjrt", "openmpi"),
        heavy("partly_manual", 4, "pjrt", "openmpi"),
        heavy("one_shard_map", 4, "jaxlib", "mpich"),
        heavy("resharded", 2, "pjrt", "openmpi"),
        heavy("many_ops", 4, "jaxlib", "openmpi"),
        heavy("many_ops_on_three", 3, "jaxlib", "mpich"),
        heavy("turned", 4, "pjrt", "openmpi"),
        heavy("uneven", 3, "pjrt", "openmpi"),
        heavy("explicit", 4, "pjrt", "mpich"),
    ],
)
@needs_sharding
def test_whole_arrays(job, saved, name, ranks, host, family):
    stem = saved(name)
    flags = ["--global", f"--inputs={stem}.in.npz", "--outputs=out.npz", f"--host={host}"]
    succeeded(run(job, ranks, f"{stem}.bin", *flags, family=family))
    assert_same(job.folder / "out.npz", f"{stem}.expected.npz")


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("mixed", 2),
        heavy("training", 2),
        heavy("turned", 4),
        heavy("uneven", 3),
        heavy("on_another_mesh", 4),
    ],
)
@needs_sharding
def test_each_rank_has_the_shards_that_jax_gives_its_device(job, saved, name, ranks):
    stem = saved(name)
    files = [f"--inputs={stem}.in{{rank}}.npz", "--outputs=out{rank}.npz"]
    succeeded(run(job, ranks, f"{stem}.mlir", "--collectives", "--host=pjrt", *files))
    for rank in range(ranks):
        assert_same(job.folder / f"out{rank}.npz", f"{stem}.expected{rank}.npz")


@pytest.fixture
def without_jaxlib(job):
    """Away from the checkout, a copy of the tool finds no .venv."""
    env = {"VIRTUAL_ENV": str(job.folder), "HLOLINK_PJRT_PLUGIN": str(PLUGIN)}
    return functools.partial(run, job, tool=shutil.copy(HLOLINK, job.folder), env=env)


def test_one_shard_map_needs_no_jaxlib(job, saved, without_jaxlib):
    """One input is in Fortran order and big-endian, and is cut as it is read."""
    stem = saved("one_shard_map")
    x, y = np.load(f"{stem}.in.npz").values()
    np.save(job.folder / "x.npy", np.asfortranarray(x).astype(">f4"))
    np.save(job.folder / "y.npy", y)
    flags = ["--global", "-i", "x.npy", "-i", "y.npy", "--outputs=out.npz"]
    succeeded(without_jaxlib(4, f"{stem}.mlir", *flags))
    assert_same(job.folder / "out.npz", f"{stem}.expected.npz")


@pytest.mark.parametrize(
    ("suffix", "need"), [("mlir", "having XLA partition it"), ("bin", "reading that")]
)
def test_the_rest_says_that_it_needs_jaxlib(saved, without_jaxlib, suffix, need):
    stem = saved("mixed")
    error = failed(without_jaxlib(2, f"{stem}.{suffix}", "--global", f"--inputs={stem}.in.npz"))
    assert f"{need} needs jaxlib; `pip install jax`" in error


@pytest.mark.parametrize(("flag", "ranks"), [("--global", 1), ("--collectives", 3)])
def test_a_wrong_number_of_ranks(job, saved, flag, ranks):
    stem = saved("mixed")
    done = run(job, ranks, f"{stem}.mlir", flag, f"--inputs={stem}.in.npz", "--host=pjrt")
    assert f"is a program for 2 devices, so it needs 2 ranks, not {ranks}" in failed(done)


def test_a_shard_is_not_taken_for_the_whole(job, saved):
    stem, kept = saved("one_shard_map"), job.write("kept", "out.npz")
    flags = ["--global", f"--inputs={stem}.in0.npz", "--outputs=out.npz", "--host=pjrt"]
    error = failed(run(job, 4, f"{stem}.mlir", *flags))
    assert "cannot read argument 0 ('x') from 'arr_0'" in error and "shape (12, 12)" in error
    assert kept.read_text() == "kept"


def test_a_mesh_with_its_own_order_of_devices(job):
    """Each rank adds its number to its rows. Only rank 0 prints."""
    module = job.write("""module attributes {mhlo.num_partitions = 3 : i32} {
      sdy.mesh @mesh = <["x"=3], device_ids=[2, 0, 1]>
      func.func @step(%x: tensor<3xui32>) -> tensor<3xui32> {
        %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>]
            manual_axes={"x"} (%shard: tensor<1xui32>) {
          %id = stablehlo.partition_id : tensor<ui32>
          %ids = stablehlo.reshape %id : (tensor<ui32>) -> tensor<1xui32>
          %sum = stablehlo.add %shard, %ids : tensor<1xui32>
          sdy.return %sum : tensor<1xui32>
        } : (tensor<3xui32>) -> tensor<3xui32>
        return %y : tensor<3xui32>
      }
    }""")
    np.save(job.folder / "x.npy", np.uint32([10, 20, 30]))
    done = run(job, 3, module, "--global", "--entry=step", "-i", "x.npy", "--host=pjrt")
    assert succeeded(done) == "[12, 20, 31] : tensor<3xui32>\n"


@pytest.mark.sharded
@pytest.mark.parametrize(
    ("mesh", "sharding"),
    [
        ('sdy.mesh @mesh = <["x"=3]>', 'sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>'),
        ("", 'mhlo.sharding = "{devices=[1,3]2,0,1}"'),
    ],
    ids=["shardy", "gspmd"],
)
def test_a_sharding_that_does_not_divide_its_array(job, mesh, sharding):
    """Of four columns in tiles of two, the last tile is all padding."""
    whole = "tensor<2x4xi32>"
    module = job.write(f"""module attributes {{mhlo.num_partitions = 3 : i32}} {{
      {mesh}
      func.func @main(%x: {whole} {{{sharding}}}) -> ({whole} {{{sharding}}}) {{
        %y = stablehlo.reverse %x, dims = [1] : {whole}
        return %y : {whole}
      }}
    }}""")
    np.save(job.folder / "x.npy", np.arange(8, dtype="i4").reshape(2, 4))
    done = run(job, 3, module, "--global", "-i", "x.npy", "--host=pjrt")
    assert succeeded(done) == f"[[3, 2, 1, 0], [7, 6, 5, 4]] : {whole}\n"


@pytest.mark.sharded
def test_a_kernel_within_a_shard_map_survives_partitioning(job, kernels):
    shard, whole, rows = "tensor<2xf32>", "tensor<4xf32>", '<@mesh, [{"x"}]>'
    module = job.write(f"""module attributes {{mhlo.num_partitions = 2 : i32}} {{
      {kernels}
      sdy.mesh @mesh = <["x"=2]>
      func.func @main(%x: {whole}) -> {whole} {{
        %y = sdy.manual_computation(%x) in_shardings=[{rows}] out_shardings=[{rows}]
            manual_axes={{"x"}} (%shard: {shard}) {{
          %r = kernel.call @copy(%shard) : ({shard}) -> {shard}
          sdy.return %r : {shard}
        }} : ({whole}) -> {whole}
        %z = stablehlo.reverse %y, dims = [0] : {whole}
        return %z : {whole}
      }}
    }}""")
    np.save(job.folder / "x.npy", np.float32([1, 2, 3, 4]))
    done = run(job, 2, module, "--global", "-i", "x.npy", "--host=pjrt")
    assert succeeded(done) == f"[4.0, 3.0, 2.0, 1.0] : {whole}\n"


def test_one_devices_program_does_not_say_what_is_whole(job):
    module = job.write("""module attributes {mhlo.num_partitions = 2 : i32} {
      func.func @main() -> tensor<ui32> {
        %id = stablehlo.partition_id : tensor<ui32>
        return %id : tensor<ui32>
      }
    }""")
    error = failed(run(job, 2, module, "--global", "--host=pjrt"))
    assert "--global cannot place result 0" in error and "use --collectives" in error
