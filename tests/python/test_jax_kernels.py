"""The Python package's kernels, and the calls that it writes."""

import functools
import re
import sys
import types
from pathlib import Path

import hlolink
import jax
import jax.numpy as jnp
import numba.extending
import numpy as np
import pytest
from hlolink.kernels._fingerprint import fingerprint
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jobs import ROOT, execute, function, succeeded
from kernel_cases import BODIES
from oracle import opt

pytestmark = pytest.mark.jax_version
X = np.arange(6, dtype=np.float32)
same = np.testing.assert_array_equal
settings = types.ModuleType("settings")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOLINK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TI_SKIP_VERSION_CHECK", "ON")


def like(x, *_, **__):
    return x


def custom_calls(text):
    with mlir.make_ir_context():
        found, module = [], ir.Module.parse(text)
        module.operation.walk(lambda op: found.append(op) or ir.WalkResult.ADVANCE)
        return [
            ({name: str(op.attributes[name]) for name in op.attributes}, [str(value.type) for value in [*op.operands, *op.results]])
            for op in found if op.name == "stablehlo.custom_call"
        ]  # fmt: skip


T, I32, PAIR = "tensor<6xf32>", "tensor<i32>", [[1, 0]]
GROUPS = f"groups = {PAIR}"
SCALE = hlolink.kernel(hlolink.Symbol("libk.so", "k", "xla"), gpu=hlolink.Symbol("libk.so", "k", "xla"), out=like, aliases={0: 0}, side_effect=True)  # fmt: skip


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("python", "op"),
    [
        (lambda x, p: hlolink.allreduce((x, p), "max", plan="ring", hints={"a": 1}), f'mpi.allreduce max %x0, %x1 {{plan = "ring", hints = {{a = 1}}}} : {T}, {I32}'),
        (lambda x, p: hlolink.reduce(x, "prod", 1, PAIR), f"mpi.reduce prod %x0 {{root = 1, {GROUPS}}} : {T}"),
        (lambda x, p: hlolink.scan(x), f"mpi.scan sum %x0 : {T}"),
        (lambda x, p: hlolink.bcast(x), f"mpi.bcast %x0 : {T}"),
        (lambda x, p: hlolink.allgather(x, comm=PAIR), f"mpi.allgather %x0 {{{GROUPS}}} : {T} -> tensor<12xf32>"),
        (lambda x, p: hlolink.gather(x), f"mpi.gather %x0 : {T} -> {T}"),
        (lambda x, p: hlolink.scatter(x, comm=PAIR), f"mpi.scatter %x0 {{{GROUPS}}} : {T} -> tensor<3xf32>"),
        (lambda x, p: hlolink.reduce_scatter(x), f"mpi.reduce_scatter sum %x0 : {T} -> {T}"),
        (lambda x, p: hlolink.alltoall(x), f"mpi.alltoall %x0 : {T} -> {T}"),
        (lambda x, p: hlolink.send(x, p, 7), f"mpi.send %x0 to %x1 {{tag = 7}} : {T}"),
        (lambda x, p: hlolink.recv(x, None, None), f"mpi.recv {{any_source, any_tag}} : {T}"),
        (lambda x, p: hlolink.sendrecv(x, p, p, recv_tag=2), f"mpi.sendrecv %x0 to %x1 from %x1 {{recv_tag = 2}} : {T} -> {T}"),
        (lambda x, p: hlolink.barrier(), "mpi.barrier"),
        (lambda x, p: hlolink.comm_rank(), f"mpi.comm_rank : {I32}"),
        (lambda x, p: hlolink.comm_size(), f"mpi.comm_size : {I32}"),
        (lambda x, p: (hlolink.barrier(), SCALE(x, a=2.0)), f"kernel.call @k(%x0) {{constants = [2.0 : f32], aliases = [[0, 0]], side_effect}} : ({T}) -> {T}"),
    ],
)  # fmt: skip
def test_python_and_the_passes_write_the_same_call(python, op, platform):
    text = jax.jit(python).trace(X, 0).lower(lowering_platforms=(platform,)).as_text()
    [(file, line)] = set(re.findall(r'site = "(\S+):(\d+):0"', text))
    assert (file, int(line)) == (Path(__file__).name, python.__code__.co_firstlineno)
    body = "mpi.barrier\n" * op.startswith("kernel") + f'{op} loc("{file}":{line}:0)'
    source = function(body, [X, np.int32(0)], [], 'kernel.extern @k {library = "libk.so", convention = "xla"}')  # fmt: skip
    assert custom_calls(text)[-1] == custom_calls(succeeded(opt(source, f"--hlolink-lower=platform={platform}")))[-1]  # fmt: skip


def test_numba_functions():
    def both(outs, ins):
        x, counts, factor, offsets = ins
        outs[0][:] = factor[()] * x + offsets[1]
        outs[1][()] = counts.sum() > 0

    shapes = [jax.ShapeDtypeStruct((6,), "f4"), jax.ShapeDtypeStruct((), bool)]
    for code in [both, numba.njit(fastmath=True)(both)]:
        kernel = hlolink.kernel(code, out=lambda x, counts, **_: shapes)
        for call in [kernel, jax.jit(kernel, static_argnames=["factor", "offsets"])]:
            y, flag = call(X, np.ones((2, 3), "i4"), factor=2.0, offsets=(5, 7))
            assert (y.tolist(), flag.item()) == ((2 * X + 7).tolist(), True)

    @hlolink.kernel
    def histogram(bins, values):
        for value in values:
            bins[value] += 1

    def trip(total, _):
        return total + histogram(jnp.array([0, 0, 2]) + 0 * total, out=total), None

    same(jax.lax.scan(trip, jnp.zeros(3, int), length=100)[0], [200, 0, 100])
    same(histogram(np.zeros(0, "i4"), out=jax.ShapeDtypeStruct((2,), "i4")), [0, 0])


def test_a_python_kernel_follows_what_it_captures():
    def make(captured):
        helper = numba.njit(lambda x: x * captured[0] * settings.FACTOR)

        def scale(y, x):
            y[:] = helper(x) + settings.OFFSET

        return hlolink.kernel(scale, out=like)

    settings.FACTOR, settings.OFFSET = 1, 0
    assert [make(np.array([factor]))(X)[1] for factor in (2, 3)] == [2, 3]
    settings.FACTOR = 5
    kernel = make((1,))
    assert kernel(X)[1] == 5
    settings.OFFSET = 10
    assert kernel(X)[1] == 15


def test_the_fingerprint_sees_what_is_reached_indirectly():
    def through_a_helper(n):
        config, helper = types.SimpleNamespace(gain=n), lambda c: c.gain
        return lambda: helper(config)

    def through_self(n):
        class Scale:
            def apply(self):
                return self.gain

        scale = Scale()
        scale.gain = n
        bound = scale.apply
        return lambda: bound()

    def through_an_overload(n):
        def stub():
            pass

        numba.extending.overload(stub)(lambda: lambda: n)
        return lambda: stub()

    def in_a_module_named_like_pythons(n):
        module = types.ModuleType("wave")
        module.__file__, module.SPEED = "/home/wave.py", n
        sys.modules["wave"] = module
        return lambda: module.SPEED

    def through_a_stencil(n):
        stencil = numba.stencil(lambda a: n * a[0])
        return lambda x: stencil(x)

    def through_a_partial(n):
        partial = functools.partial(pow, n)
        return lambda: partial(2)

    for name, make in list(locals().items()):
        assert fingerprint(make(2)) == fingerprint(make(2)) != fingerprint(make(3)), name
    del sys.modules["wave"]


TAICHI = """import hlolink, numpy as np, sys, taichi as ti
FACTOR = int(sys.argv[1])
@ti.data_oriented
class Scale:
    @ti.func
    def apply(self, v):
        return self.factor * v
SCALE = Scale()
SCALE.factor, helper = FACTOR, SCALE.apply
@ti.kernel
def scale(x: ti.types.ndarray(), shift: ti.i32, y: ti.types.ndarray(ti.f32, 1)):
    for i in x:
        y[i] = helper(x[i]) + shift
kernel = hlolink.kernel(scale, out=lambda x, **_: x)
print("result", kernel(np.ones(1, "f4"), shift=10), hlolink.cache.count())
SCALE.factor += 1
print("result", kernel(np.ones(1, "f4"), shift=10), hlolink.cache.count())
try:
    kernel(np.ones((1, 1), "f4"), shift=10)
except Exception as error:
    print("refused", type(error).__name__)
field = ti.field(ti.f32, 1)
@ti.kernel
def peek(y: ti.types.ndarray(ti.f32, 1)):
    y[0] = field[0]
try:
    hlolink.kernel(peek)(out=np.ones(1, "f4"))
except TypeError as error:
    print(error)
"""


def test_a_taichi_kernel_is_built_once_for_what_it_captures(tmp_path):
    (tmp_path / "scale.py").write_text(TAICHI)
    env = {"HLOLINK_CACHE_DIR": str(tmp_path / "cache"), "HLOLINK_OPT": "absent"}
    for factor, expected in [(2, [("12", "1"), ("13", "2")]), (3, [("13", "2"), ("14", "3")])]:
        printed = succeeded(execute([sys.executable, tmp_path / "scale.py", factor], env))
        assert re.findall(r"result \[(\d+)\.\] (\d+)", printed) == expected and "refused" in printed
        assert "cannot see the values of a ti.field" in printed
        # Taichi says when it starts, which a kernel from the cache does not need.
        assert (printed.index("Starting on") < printed.index("result")) == (factor == 2)
    assert (hlolink.cache.clear("other"), hlolink.cache.clear("scale"), hlolink.cache.count()) == (
        0,
        3,
        0,
    )


def test_libraries_sources_and_bodies(tmp_path):
    source = tmp_path / 'a "b".c'
    source.write_text('#include "hlolink.h"\nint f(const hlolink_call *c) { *(float *)c->outputs[0].data += 3; return 0; }')  # fmt: skip
    library = tmp_path / "libf.so"
    flags = [f"-I{hlolink.get_include()}", f"-L{hlolink.get_lib()}", "-lhlolink_runtime"]
    succeeded(execute(["cc", "-shared", "-fPIC", source, *flags, "-o", library]))
    for code in [hlolink.Symbol(library, "f"), hlolink.CSource(source, "f"), hlolink.CSource(source.read_text(), "f")]:  # fmt: skip
        assert hlolink.kernel(code, out=like)(1.0) == 3
        assert jax.jit(hlolink.kernel(code, out=like, aliases={0: 0}, side_effect=True))(1.0) == 4
    edited = hlolink.kernel(hlolink.CSource(source, "f"), out=like)
    results = []
    for number in "34":
        source.write_text(re.sub(r"\+= \d", f"+= {number}", source.read_text()))
        results.append(edited(1.0))
    assert results == [3, 4]
    axpy = hlolink.kernel(hlolink.Body(BODIES, "axpy"), out=like)
    same(jax.jit(lambda x: axpy(axpy(x, a=2.0), a=3.0))(X), 6 * X)
    assert hlolink.cache.count() == 4


def test_rules():
    @hlolink.kernel
    def product(y, ins):
        y[...] = ins[0] * ins[1]

    def times(a, b):
        return product(a, b, out=a)

    same(jax.vmap(times, (1, None))(X.reshape(3, 2), X[:3]), X.reshape(3, 2).T * X[:3])
    with pytest.raises(TypeError, match="kernel 'product' has no jvp rule for input 0"):
        jax.grad(times)(1.0, 2.0)
    product.defjvp(lambda t, a, b: times(t, b), lambda t, a, b: times(a, t))
    assert jax.jvp(times, (2.0, 3.0), (1.0, 10.0)) == (6, 23)
    with pytest.raises(TypeError, match="no transpose rule"):
        jax.grad(times)(1.0, 2.0)
    product.deftranspose(lambda c, a, b: times(c, b), lambda c, a, b: times(a, c))
    assert jax.grad(jax.grad(lambda x: times(x, times(x, x))))(2.0) == 12
    same(jax.jacrev(times)(X, X + 1), np.diag(X + 1))

    product.defbatch(lambda is_mapped, a, b: times(*jnp.broadcast_arrays(a, b)))
    batched = jax.jit(jax.vmap(times, (None, 0)))
    assert "while" not in batched.lower(X, np.stack([X, X])).as_text()
    same(batched(X, np.stack([X, 2 * X])), [X * X, 2 * X * X])
    product.defbatch(lambda is_mapped, a, b: a[0])
    with pytest.raises(TypeError, match="the batch rule of kernel 'product' gives"):
        jax.vmap(times)(X, X)


def copy(y, x):
    y[:] = x


def overwrite(y, x):
    x[0] = 1


def read_far(y, x):
    y[0] = x[99]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: hlolink.kernel(copy)(X), "needs `out` to give each output's shape"),
        (lambda: hlolink.kernel(copy)(X, out=(6,)), "needs `out`"),
        (lambda: hlolink.kernel(copy)(X, out=X[:5]), r"test_jax_kernels.py:\d+:0: kernel 'copy.\w+' failed: ValueError: cannot assign slice"),
        (lambda: hlolink.kernel(read_far, checked=True)(X, out=X), "IndexError"),
        (lambda: hlolink.kernel(copy)(X.astype("f2"), out=X), "numba cannot compute with float16"),
        (lambda: hlolink.kernel(copy, aliases={0: 0})(X, out=X[:5]), "cannot alias output 0"),
        (lambda: jax.jit(lambda a: hlolink.kernel(copy)(X, out=X, a=a))(1), "the keyword 'a' is a constant"),
        (lambda: hlolink.kernel(copy)(X, out=X, a="text"), "dtype"),
        (lambda: hlolink.kernel(overwrite)(X, out=X), "readonly|read-only"),
        (lambda: hlolink.kernel(lambda y, x: 2 * x)(X, out=X), "it returns a value, but must write"),
        (lambda: hlolink.kernel(copy)(X, out=X, a=np.int64(2**40)), "does not fit int32"),
        (lambda: hlolink.kernel(hlolink.CSource("k.c", "f"))(X, out=X), "for a file, pass pathlib.Path"),
        (lambda: hlolink.kernel(hlolink.Body("k{0}.mlir"))(X, out=X), "for a file, pass pathlib.Path"),
        (lambda: hlolink.kernel(hlolink.Symbol("a", "b"), checked=True), "only a numba function or a Body"),
        (lambda: hlolink.kernel(gpu=copy), "cannot run on cuda"),
        (lambda: hlolink.kernel(gpu=hlolink.Symbol("a", "b"))(X, out=X), "has no code for cpu"),
        (lambda: hlolink.kernel(hlolink.Symbol("libabsent.so", "f"))(X, out=X), "needs the library 'libabsent.so'"),
        (lambda: hlolink.kernel(hlolink.CSource("oops", "f"))(X, out=X), "cannot be compiled:\n.*error"),
        (lambda: hlolink.kernel(hlolink.Body(BODIES))(X, out=X), "a Body needs a name"),
        (lambda: hlolink.kernel(hlolink.Body(BODIES, "first_row"))(X, out=X), "cannot be compiled:\n.*tensor<6xf32>"),
    ],
)  # fmt: skip
def test_bad_input_names_its_cause(action, message):
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(action())


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("HLOLINK_OPT", "absent")
    with pytest.raises(FileNotFoundError, match="put hlolink-opt on the PATH"):
        hlolink.kernel(hlolink.Body(BODIES, "axpy"))(X, out=X, a=1.0)


def test_separate_gpu_code(gpu):
    source = hlolink.CudaSource(ROOT / "tests/helpers/kernels/kernels.cu", "scale<float>", lambda x, **_: x.shape[0] // 2, 2)  # fmt: skip
    scale = hlolink.kernel(copy, gpu=source, out=like)
    total = hlolink.kernel(hlolink.Body(BODIES, "statistics"), side_effect=True)

    def program(x):
        scaled = hlolink.allreduce(scale(x, count=np.int32(9000), factor=np.float32(2)))
        y, status = hlolink.sendrecv(scaled, 0, 0, send_tag=4, recv_tag=None, status=True)
        return total(y.astype(float), out=[np.float64(0)] * 2)[0], status

    x = np.ones(9000, "f4")
    with jax.enable_x64(True):
        text = jax.jit(program).trace(x).lower(lowering_platforms=("cuda",)).as_text()
    gpu.compare(text, [[x]], [[np.float64(19000), np.int32([0, 4])]], host="jaxlib")
