"""Kernels on sharded arrays, in one process: `sharded_kernels.py DEVICES AXIS_TYPE CHECK...`.

With no name it runs every `check_`.
"""

import functools
import os
import sys
from unittest import mock

import hlolink
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_kernels import kernel
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

DEVICES, KIND = int(sys.argv[1]), AxisType[sys.argv[2]]
IS_EXPLICIT = AxisType.Explicit == KIND
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", DEVICES)
LINE = jax.make_mesh((DEVICES,), ("i",), (KIND,))
SQUARE = jax.make_mesh((2, DEVICES // 2), ("i", "j"), (KIND, KIND))
ROWS, COLUMNS = P("i", None), P(None, "i")
X, Y = np.random.default_rng(0).integers(-9, 9, (2, 8, 4)).astype(float)
COLLECTIVES = ["all-gather", "all-reduce", "all-to-all", "collective-permute"]
same = functools.partial(jax.tree.map, np.testing.assert_array_equal)


def make_product(rule):
    made = kernel("product", sharding_rule=rule)
    made.defjvp(lambda t, a, b: made(t, b), lambda t, a, b: made(a, t))
    made.deftranspose(lambda t, a, b: made(t, b), lambda t, a, b: made(a, t))
    return made


def make_running(rule):
    code = hlolink.Symbol(os.environ["HLOLINK_TEST_KERNELS"], "running")
    per_row = lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype)  # noqa: E731
    return hlolink.kernel(code, out=lambda x: (x, per_row(x)), sharding_rule=rule)


product, plain_product = make_product("..., ... -> ..."), make_product(None)
running, plain_running = make_running("... _ -> ... _, ..."), make_running(None)


def put(x, spec=ROWS, mesh=LINE):
    return jax.device_put(x, NamedSharding(mesh, spec))


def constrain(x, spec, mesh=LINE):
    place = jax.sharding.reshard if IS_EXPLICIT else lax.with_sharding_constraint
    return place(x, NamedSharding(mesh, spec))


def run(f, *arguments, **options):
    """Its results, and the kinds of collective in its compiled text."""
    compiled = jax.jit(f, **options).lower(*arguments).compile()
    return compiled(*arguments), [name for name in COLLECTIVES if name in compiled.as_text()]


def sums_and_count(x, count):
    return np.cumsum(x, -1), np.full(x.shape[:-1], count)


def with_and_without_a_current_mesh(check):
    def both():
        check()
        with jax.set_mesh(LINE):
            check()

    return both


def check_each_device_gets_its_shard():
    results, collectives = run(running, put(X))
    same(results, sums_and_count(X, X.size // DEVICES))
    assert collectives == []
    assert results[0].sharding.is_equivalent_to(put(X).sharding, 2)


def check_a_kernel_with_no_rule_gathers():
    results, collectives = run(plain_running, put(X))
    same(results, sums_and_count(X, X.size))
    assert "all-gather" in collectives


def check_a_dimension_with_no_name_is_gathered():
    results, collectives = run(running, put(X, P("i", "j"), SQUARE))
    same(results, sums_and_count(X, X.size // 2))
    assert collectives == (["all-gather"] if DEVICES > 2 else [])
    same(run(running, put(X, COLUMNS))[0], sums_and_count(X, X.size))


def check_a_name_that_an_output_lacks_is_gathered():
    results, _ = run(make_running("m n -> m n, m"), put(X, COLUMNS))
    same(results, sums_and_count(X, X.size))


def check_several_axes_and_orders_of_devices():
    backwards = jax.sharding.Mesh(SQUARE.devices[::-1, ::-1], ("i", "j"), (KIND, KIND))
    for mesh in [SQUARE, backwards]:
        for spec in [P("i", "j"), P("j", "i"), P(("j", "i")), P(None, "j"), P()]:
            result, collectives = run(product, put(X, spec, mesh), put(Y, spec, mesh))
            same(result, X * Y)
            assert collectives == [], spec


def check_operands_that_are_sharded_differently():
    for other in [put(Y, COLUMNS), put(Y, P()), Y]:
        same(run(product, put(X), other)[0], X * Y)
        same(run(product, other, put(X))[0], X * Y)
    assert run(product, put(Y, P()), put(X))[1] == []


def check_shardings_that_only_the_program_gives():
    wanted = sums_and_count(X, X.size // DEVICES)
    same(run(lambda x: running(constrain(x, ROWS)), put(X, P()))[0], wanted)
    same(run(running, X, in_shardings=NamedSharding(LINE, ROWS))[0], wanted)


def check_sizes_that_the_mesh_does_not_divide():
    if IS_EXPLICIT:
        same(run(running, put(X[:7], P()))[0], sums_and_count(X[:7], 28))
    else:
        for rows in [1, 6, 7]:
            (sums, _), _ = run(lambda x, rows=rows: running(constrain(x[:rows], ROWS)), put(X))
            same(sums, np.cumsum(X[:rows], -1))
        # Here one mesh axis is spread over two dimensions.
        sums, collectives = run(lambda x: running(x.reshape(2, 4, 4))[0].reshape(8, 4), put(X))
        same(sums, np.cumsum(X, -1))
        assert collectives == []
    same(run(product, put(X[:0]), put(Y[:0]))[0], X[:0])
    same(run(product, put(X[0, 0], P()), put(Y[0, 0], P()))[0], X[0, 0] * Y[0, 0])


def check_an_alias():
    for rule in ["m n, n -> m n", None]:
        add_row = kernel("add_row", aliases={0: 0}, sharding_rule=rule)
        x = put(X)
        result, collectives = run(add_row, x, put(Y[0], P()))
        same((result, x), (X + Y[0], X))
        assert bool(collectives) == (rule is None)
        both = put(X, P("i", "j"), SQUARE), put(Y[0], P("j"), SQUARE)
        same(run(add_row, *both, donate_argnums=0)[0], X + Y[0])


@with_and_without_a_current_mesh
def check_eager_calls():
    same(running(put(X)), sums_and_count(X, X.size // DEVICES))
    same(plain_running(put(X)), sums_and_count(X, X.size))


def check_the_gradient():
    gradient = jax.grad(lambda x, y: product(product(x, x), y).sum(), (0, 1))
    with jax.set_mesh(LINE):
        results, collectives = run(gradient, put(X), put(Y))
    same(results, (2 * X * Y, X * X))
    assert collectives == []


@with_and_without_a_current_mesh
def check_derivatives():
    wraps = [jax.jit, lambda f: f]
    if IS_EXPLICIT and jax.sharding.get_abstract_mesh().empty:
        # JAX cannot then take an eager gradient of its own functions either.
        wraps = [jax.jit]
    for times in [product, plain_product]:
        gradient = jax.grad(lambda x, y, times=times: times(times(x, x), y).sum(), (0, 1))
        forward = lambda x, y, times=times: jax.jvp(times, (x, y), (x, y))  # noqa: E731
        for spec in [ROWS, COLUMNS, P()]:
            for wrap in wraps:
                x, y = put(X), put(Y, spec)
                results = wrap(gradient)(x, y)
                same(results, (2 * X * Y, X * X))
                if IS_EXPLICIT:
                    assert list(map(jax.typeof, results)) == [jax.typeof(x), jax.typeof(y)]
                same(wrap(forward)(x, y), (X * Y, 2 * X * Y))


@with_and_without_a_current_mesh
def check_vmap():
    batched = make_product("..., ... -> ...")
    batched.defbatch(lambda _, a, b: batched(a, b))
    for times in [product, plain_product, batched]:
        for spec in [ROWS, COLUMNS]:
            x, y = put(X, spec), put(Y, spec)
            result, collectives = run(jax.vmap(times), x, y)
            same(result, X * Y)
            is_split = times is batched or (times is product and spec == COLUMNS)
            assert (collectives == []) == is_split, (spec, collectives)
            same(jax.vmap(times)(x, y), X * Y)
            gradient = jax.grad(lambda x, y, times=times: jax.vmap(times)(x, y).sum())
            same(jax.jit(gradient)(x, y), Y)
    for times in [product, batched]:
        twice = lambda x, y, times=times: lax.fori_loop(0, 2, lambda _, x: times(x, y), x)  # noqa: E731
        for spec in [ROWS, COLUMNS]:
            same(run(jax.vmap(twice), put(X, spec), put(Y, spec))[0], X * Y * Y)


def check_transformations_of_transformations():
    with jax.set_mesh(LINE):
        for times in [product, plain_product]:
            same(jax.jit(jax.vmap(jax.vmap(times)))(put(X), put(Y)), X * Y)
            by_column = jax.jit(jax.vmap(times, (1, None), 1))
            same(by_column(put(X), put(Y[:, 0], P("i"))), X * Y[:, :1])
            hessian = jax.hessian(lambda x, times=times: times(x, x).sum())
            same(jax.jit(hessian)(put(X[:, 0], P("i"))), 2 * np.eye(8))


def check_control_flow():
    def f(x, y):
        x = lax.fori_loop(0, 2, lambda _, x: jax.checkpoint(product)(x, y), x)
        return lax.cond(True, jax.jit(product), lax.add, x, y)

    result, collectives = run(f, put(X), put(Y))
    same(result, X * Y**3)
    assert collectives == []


def check_inside_and_beside_a_shard_map():
    def f(x, y):
        inside = jax.shard_map(product, mesh=LINE, in_specs=ROWS, out_specs=ROWS)
        return product(inside(x, y), y)

    result, collectives = run(f, put(X), put(Y))
    same(result, X * Y * Y)
    assert collectives == []
    with jax.set_mesh(LINE):
        same(jax.jit(jax.grad(lambda x, y: f(x, y).sum()))(put(X), put(Y)), Y * Y)


def check_a_partly_manual_shard_map():
    specs = {"in_specs": P("i"), "out_specs": P("i"), "axis_names": {"i"}}
    with jax.set_mesh(SQUARE):
        x = put(X, P(("i", "j")), SQUARE)
        for f, parts in [(running, DEVICES if IS_EXPLICIT else 2), (plain_running, 2)]:
            same(run(jax.shard_map(f, **specs), x)[0], sums_and_count(X, X.size // parts))
        for times in [product, plain_product]:
            square = jax.shard_map(lambda x, times=times: times(x, x), **specs)
            same(jax.jit(jax.grad(lambda x, square=square: square(x).sum()))(x), 2 * X)


def check_a_mesh_with_both_kinds_of_axis():
    other = AxisType.Auto if IS_EXPLICIT else AxisType.Explicit
    mesh = jax.make_mesh((2, DEVICES // 2), ("i", "j"), (KIND, other))
    x, y = put(X, P("i", "j"), mesh), put(Y, P("i", "j"), mesh)
    with jax.set_mesh(mesh):
        result, collectives = run(product, x, y)
        same(result, X * Y)
        assert collectives == []
        same(run(plain_product, x, y)[0], X * Y)
        same(jax.jit(jax.grad(lambda x, y: product(x, y).sum()))(x, y), Y)


def check_a_region_of_automatic_axes():
    if IS_EXPLICIT:
        with jax.set_mesh(LINE):
            f = jax.sharding.auto_axes(product, out_sharding=ROWS)
            result, collectives = run(lambda x, y: f(x, y) + x, put(X), put(Y))
        same(result, X * Y + X)
        assert collectives == []


def check_an_unfinished_sum_is_refused():
    if IS_EXPLICIT:
        with jax.set_mesh(LINE):
            partial = jnp.dot(put(X.T, COLUMNS), put(X), out_sharding=P(unreduced={"i"}))
            for f in [running, plain_running]:
                with pytest.raises(TypeError, match="cannot take an unreduced array"):
                    jax.jit(f)(partial)


def check_one_device_lowers_as_with_no_rule():
    def texts(made):
        f = jax.jit(lambda x: made(x, x))
        exported = jax.export.export(f, disabled_checks=hlolink.export_checks())(X)
        same(exported.call(X), X * X)
        return f.lower(X).as_text()

    assert texts(product) == texts(plain_product)


def check_an_export():
    """It has no way to call back, so on an automatic mesh it gathers."""
    export = jax.export.export(jax.jit(running), disabled_checks=hlolink.export_checks())
    loaded = jax.export.deserialize(export(put(X)).serialize())
    results, collectives = run(loaded.call, put(X))
    same(results, sums_and_count(X, X.size // DEVICES if IS_EXPLICIT else X.size))
    assert ("all-gather" in collectives) != IS_EXPLICIT


def check_lowering_for_a_gpu():
    code = hlolink.Symbol("absent.so", "f")
    made = hlolink.kernel(code, gpu=code, out=lambda x: x, sharding_rule="... -> ...")
    text = jax.jit(made).trace(put(X)).lower(lowering_platforms=("cuda",)).as_text()
    assert ("hlolink_cuda_kernel" if IS_EXPLICIT else "CustomSPMDPartitioning") in text


def check_a_failure_ends_a_job_of_several_processes():
    """The other processes would wait in the collectives that XLA then skips."""
    for count in [1, 2]:
        with mock.patch("jax.process_count", return_value=count):
            for made in [make_running("m _ -> m _, m"), make_running(None)]:
                text = jax.jit(made).lower(put(X)).compile().as_text()
                assert ("amid_communication" in text) == (count == 2)
                assert "amid_communication" not in jax.jit(made).lower(X).as_text()


def check_each_kind_of_kernel():
    import taichi as ti

    def with_numba(y, ins):
        y[:] = ins[1][()] * ins[0]

    @ti.kernel
    def with_taichi(x: ti.types.ndarray(), a: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in x:
            y[i] = a[None] * x[i]

    source = """#include "hlolink.h"
    int scale(const hlolink_call *call) {
      const double *x = call->inputs[0].data, *a = call->inputs[1].data;
      for (int64_t i = 0; i < call->outputs[0].dims[0]; i++)
        ((double *)call->outputs[0].data)[i] = *a * x[i];
      return 0;
    }"""
    body = """kernel.func @scale(%x: memref<?xf64>, %a: f64) outs(%y: memref<?xf64>) {
      %c0 = arith.constant 0 : index
      %n = memref.dim %x, %c0 : memref<?xf64>
      scf.forall (%i) in (%n) {
        %v = memref.load %x[%i] : memref<?xf64>
        %r = arith.mulf %a, %v : f64
        memref.store %r, %y[%i] : memref<?xf64>
      }
      kernel.return
    }"""
    x = put(X.ravel(), P("i"))
    for code in [with_numba, with_taichi, hlolink.CSource(source, "scale"), hlolink.Body(body)]:
        for rule in ["n -> n", None]:
            scale = hlolink.kernel(code, sharding_rule=rule)
            result, collectives = run(lambda x, scale=scale: scale(x, out=x, a=3.0), x)
            same(result, 3 * X.ravel())
            assert collectives == ([] if rule else ["all-gather"])
    with pytest.raises(ValueError, match="cannot be compiled"):
        hlolink.kernel(hlolink.CSource("not C", "f"), sharding_rule="n -> n")(x, out=x)


if __name__ == "__main__":
    every = [name.removeprefix("check_") for name in globals() if name.startswith("check_")]
    for name in sys.argv[3:] or every:
        globals()[f"check_{name}"]()
    print("done")
