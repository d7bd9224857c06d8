"""`hlolink run` on each form that JAX saves, with symbolic shapes and for several platforms."""

import collections
import io
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec
from jobs import HLOLINK, OPT, execute, failed, mpirun, succeeded

pytestmark = pytest.mark.jax_version
W = np.arange(6, dtype="f4").reshape(3, 2)
X = np.arange(12, dtype="f4").reshape(4, 3)
ROWS = NamedSharding(AbstractMesh((2,), ("x",), axis_types=(AxisType.Auto,)), PartitionSpec("x"))

# Nothing in the process that runs the export knows this class.
Weights = collections.namedtuple("Weights", "w")
jax.export.register_namedtuple_serialization(Weights, serialized_name="tests.Weights")


def layer(weights, unused, x):
    return jnp.maximum(x @ weights.w, 20)


def export(function, *arguments, **options):
    return jax.export.export(jax.jit(function), **options)(*arguments)


def symbolic(dims, sharding=None):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(dims), "f4", sharding=sharding)


def bytecode():
    file = io.BytesIO()
    jax.jit(layer).lower(Weights(W), 0, X).compiler_ir().operation.write_bytecode(file)
    return file.getvalue()


FORMS = {
    "serialized": lambda: export(layer, Weights(W), 0, X).serialize(),
    "artifact": lambda: export(layer, Weights(W), 0, X).mlir_module_serialized,
    "bytecode": bytecode,
}


def run(job, content, arrays, *flags, ranks=None, host="pjrt"):
    """`arrays` is a list, or a dictionary by name."""
    (job.folder / "f").write_bytes(content.encode() if isinstance(content, str) else content)
    if isinstance(arrays, dict):
        np.savez(job.folder / "in.npz", **arrays)
    else:
        np.savez(job.folder / "in.npz", *arrays)
    launcher = mpirun("openmpi", ranks) if ranks else []
    flags = [f"--host={host}", "--inputs=in.npz", "--outputs=out.npz", *flags]
    return execute([*launcher, HLOLINK, "run", "f", *flags], cwd=job.folder)


def assert_gives(job, done, expected):
    succeeded(done)
    got = np.load(job.folder / "out.npz").values()
    for array, wanted in zip(got, jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(array, wanted, 1e-5, 1e-5, strict=True)


def assert_refused(job, content, arrays, *messages, flags=(), ranks=None):
    kept = job.write("kept", "out.npz")
    error = failed(run(job, content, arrays, *flags, ranks=ranks))
    assert all(message in error for message in messages), error
    assert kept.read_text() == "kept"


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_known_by_its_content(job, form):
    done = run(job, FORMS[form](), {"x": X, "weights.w": W, "unused": 0})
    assert_gives(job, done, layer(Weights(W), 0, X))


@pytest.mark.long
@pytest.mark.parametrize("arrays", [[W, X], [W, 0, X]], ids=["kept", "all"])
def test_a_serialized_export_knows_its_unused_arguments(job, arrays):
    assert_gives(job, run(job, FORMS["serialized"](), arrays), layer(Weights(W), 0, X))


def test_hlolinks_own_bytecode(job):
    text = job.write(export(layer, Weights(W), 0, X).mlir_module())
    succeeded(execute([OPT, text, "--emit-bytecode", "-o", job.folder / "own"]))
    done = run(job, (job.folder / "own").read_bytes(), [W, X])
    assert_gives(job, done, layer(Weights(W), 0, X))


@pytest.mark.parametrize("length", [4, 50, 600, -4, -1])
def test_a_serialized_export_that_is_cut_short(job, length):
    content = FORMS["serialized"]()[:length]
    assert_refused(job, content, [W, X], "cannot read 'f': it is a damaged export")


@pytest.mark.parametrize("form", ["artifact", pytest.param("bytecode", marks=pytest.mark.long)])
def test_a_module_that_is_cut_short(job, form):
    assert_refused(job, FORMS[form]()[:-99], [W, X], "cannot read 'f': it is", "damaged")


def test_an_export_that_is_too_new(job):
    content = re.sub(rb"StableHLO_v1", b"StableHLO_v9", FORMS["serialized"]())
    assert_refused(job, content, [W, X], "cannot read 'f': it is too new: it holds StableHLO 9.")


def by_platform(x):
    square = x.T @ x + jnp.eye(3)
    return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos), jnp.linalg.cholesky(square)


@pytest.mark.long
@pytest.mark.parametrize("platforms", [["cuda", "cpu"], ["cpu", "tpu"]])
def test_several_platforms(job, platforms):
    exported = export(by_platform, X, platforms=platforms)
    assert_gives(job, run(job, exported.serialize(), {"x": X}, host="jaxlib"), by_platform(X))


def test_text_for_several_platforms_needs_the_index_only_if_they_differ(job):
    def program(x):
        return lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos)

    text = export(program, X, platforms=["cuda", "cpu"]).mlir_module()
    assert_refused(job, text, [X], "does not say which", "--platform-index")
    assert_gives(job, run(job, text, [X], "--platform-index=1"), np.sin(X))
    same = export(jnp.exp, X, platforms=["cuda", "cpu"]).mlir_module()
    assert_gives(job, run(job, same, [X]), np.exp(X))


@pytest.mark.long
def test_an_export_within_an_export_numbers_its_own_platforms(job):
    inner = export(by_platform, X, platforms=["cpu", "cuda"])
    outer = export(inner.call, X, platforms=["cuda", "cpu"])
    assert_gives(job, run(job, outer.serialize(), [X], host="jaxlib"), by_platform(X))


@pytest.mark.long
def test_an_export_for_another_platform(job):
    content = export(jnp.exp, X, platforms=["tpu"]).serialize()
    assert_refused(job, content, [X], "'f' was exported for tpu, so it cannot run on cpu or cuda")


def scaled(w, x):
    return x @ w / x.shape[0], x.sum(0)


def test_symbolic_shapes(job):
    text = export(scaled, W, symbolic("2*n, 3")).mlir_module()
    assert_gives(job, run(job, text, {"x": X, "w": W}), scaled(W, X))
    assert_refused(job, text, [W, X[:3]], "refine the shapes of 'f'", "Division had remainder 1")
    assert_refused(job, text, [W, X.T], "argument 1 ('x')", "does not fit tensor<?x3xf32>")


@pytest.mark.long
def test_symbolic_shapes_that_are_sharded_for_several_platforms(job):
    def program(w, x):
        return x @ w, x.mean(0)

    exported = export(program, W, symbolic("2*n, 3", ROWS), platforms=["cuda", "cpu"])
    done = run(job, exported.serialize(), {"w": W, "x": X}, "--global", ranks=2)
    assert_gives(job, done, program(W, X))


@pytest.mark.long
def test_a_symbolic_shape_is_scaled_up_from_a_shard(job):
    def mean(x):
        return x.mean(0)

    content = export(mean, symbolic("2*n, 3", ROWS)).serialize()
    assert_gives(job, run(job, content, [X], "--collectives", ranks=2), mean(X))

    sharded = jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=ROWS)
    content = export(lambda x, y: mean(x) + y, symbolic("n, 3"), sharded).serialize()
    assert_refused(job, content, [X, X[:2]], "pass --global", flags=["--collectives"], ranks=2)
