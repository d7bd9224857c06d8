"""Kernels for CUDA: compiled and assembled by NVIDIA's tools, and run on the stand-in or a GPU."""

import re
import shutil
import sys
from pathlib import Path

import kernel_cases
import numpy as np
import pytest
import standin
from cuda_cases import DOORS, ONE_BLOCK, SCALED, SOURCES, SYMBOLS, X, module
from jobs import ROOT, Job, execute, failed, function, kernel_call, kernel_calls, succeeded
from kernel_cases import BODIES, elementwise

TRACE = {"STANDIN_TRACE": "1"}


def inline(text, symbol="k"):
    escaped = text.replace('"', '\\"').replace("\n", "\\n")
    return f'kernel.source @k {{language = "cuda", text = "{escaped}", symbol = "{symbol}"}}\n'


# The CPU's tests of bodies hold their answers against the same NumPy values, so the two builds agree.
@pytest.mark.long
@pytest.mark.parametrize(
    ("size", "abi"), [(0, "ffi"), (1, "ffi"), (67, "legacy"), (300_007, "ffi")]
)
def test_the_mapped_loops_of_every_dialect(gpu, size, abi):
    kernel_cases.check_loops_of_every_dialect(gpu, "pjrt", abi, size)


def test_layouts_aliases_and_memory_between_launches(gpu):
    # The stand-in takes long over each barrier of a block.
    kernel_cases.check_layouts_aliases_and_scratch_memory(gpu, "pjrt", trips=20)
    kernel_cases.check_an_aliased_operand(gpu, "pjrt")


def test_every_element_type(gpu):
    kernel_cases.check_every_element_type(gpu, "auto")


def test_tensors_generics_and_expanded_ops(gpu):
    kernel_cases.check_tensors_generics_and_expanded_ops(gpu)


def test_softmax(gpu):
    kernel_cases.check_softmax(gpu)


@pytest.mark.long
def test_math_goes_through_libdevice(gpu):
    kernel_cases.check_math(gpu)


@pytest.mark.long
def test_math_on_narrow_floats_and_vectors_agrees_with_the_cpu(gpu):
    names = ["sin", "exp", "tanh", "log", "erf", "expm1", "rsqrt", "round"]
    ops = [f"%r = math.{name} %v : T" for name in names] + ["%s, %r = math.sincos %v : T"]
    ops += ["%three = arith.constant 3 : i32 %r = math.fpowi %v, %three : T, i32"]
    ops += ["%w = vector.broadcast %v : T to vector<2xT> %p = math.powf %w, %w : vector<2xT> %r = vector.reduction <add>, %p : vector<2xT> into T"]  # fmt: skip
    prelude, calls = "", []
    for element, dtype in [("f32", "f4"), ("f16", "f2")]:
        for op in ops:
            prelude += elementwise(f"k{len(calls)}", element, op.replace("T", element))
            calls.append((f"k{len(calls)}", *[[np.array([0.25, 1.5, 3], dtype)]] * 2))
    body, [inputs], _ = kernel_calls(*calls)
    source = function(body, inputs, inputs, prelude)
    [ours], [theirs] = (job.run(source, [inputs], len(calls)) for job in (gpu, Job(gpu.folder)))
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, 4 * np.finfo(got.dtype).eps)


def test_the_bodies_of_the_examples_and_benchmarks_agree_with_the_cpu(gpu):
    files = ["examples/spiking/propagate.mlir", "benches/kernels/bodies.mlir"]
    random = np.random.default_rng(0)
    synapses = [np.arange(0, 5001, 10, "i4"), random.integers(0, 500, 5000, "i4"), np.ones(5000, "f4")]  # fmt: skip
    grid = random.normal(size=(602, 503)).astype("f4")
    body, [inputs], [like] = kernel_calls(
        ("propagate", [random.random(500) < 0.3, *synapses], [np.zeros(500, "f4")]),
        ("stencil", [grid], [grid[2:, 2:]]),
        ("small", [X], [X]),
    )
    source = function(body, inputs, like, "".join((ROOT / file).read_text() for file in files))
    gpu.compare(source, [inputs], Job(gpu.folder).run(source, [inputs], 3))


def test_double_buffers_unsigned_loops_and_a_threads_own_memory(gpu):
    t = "memref<16xf32>"
    body = f"""memref.global constant @WARP_SZ : memref<1xf32> = dense<1.0>
    kernel.func @k(%x: {t}) outs(%y: {t}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %a = memref.alloc() : {t}
      %b = memref.alloc() : {t}
      memref.copy %x, %a : {t} to {t}
      affine.for %step = 0 to 4 {{
        %bit = arith.andi %step, %c1 : index
        %odd = arith.cmpi eq, %bit, %c1 : index
        %from = arith.select %odd, %b, %a : {t}
        %to = arith.select %odd, %a, %b : {t}
        scf.forall (%i) in (16) {{
          %own = memref.alloc() : {t}
          memref.copy %from, %own : {t} to {t}
          %j = arith.xori %i, %c1 : index
          %v = memref.load %own[%j] : {t}
          %w = arith.addf %v, %v : f32
          memref.store %w, %to[%i] : {t}
        }}
      }}
      memref.copy %a, %y : {t} to {t}
      %ones = memref.get_global @WARP_SZ : memref<1xf32>
      %first = arith.constant 100 : i8
      %last = arith.constant 200 : i8
      %stride = arith.constant 1 : i8
      scf.for unsigned %trip = %first to %last step %stride : i8 {{
        scf.forall (%i) in (16) {{
          %v = memref.load %y[%i] : {t}
          %one = memref.load %ones[%c0] : memref<1xf32>
          %w = arith.addf %v, %one : f32
          memref.store %w, %y[%i] : {t}
        }}
      }}
      kernel.return
    }}\n"""
    gpu.check(*kernel_calls(("k", [X], [16 * X + 100])), body)
    assert b"malloc" not in standin.images(gpu.lower(module(body, attributes="")))[0]


def test_neighbouring_threads_store_neighbouring_elements(gpu):
    x = np.zeros((1024, 1024), "f4")
    lowered = gpu.lower(function(kernel_call("copy", [x], [x]), [x], [x], BODIES))
    [ptx] = standin.images(lowered)
    assert "steps = array<i64: 1024, 1, 1, 256, 1, 1, 0>" in lowered
    # A block of 256 threads writes four runs of 1 KiB, one after another.
    assert re.findall(rb"st.global.b32\s+\[%rd\d+\+?(\d*)\]", ptx) == [
        b"",
        b"1024",
        b"2048",
        b"3072",
    ]


LOAD = "%j = arith.index_cast %v : i32 to index\n%r = memref.load %x[%j] : memref<?xi32>"
INDICES = np.int32([0, 3, 1])
GATHER = function(kernel_call("k", [INDICES], [INDICES]), [INDICES], [INDICES], elementwise("k", "i32", LOAD))  # fmt: skip


def test_a_failed_check_names_its_line(gpu):
    error = failed(gpu.launch(GATHER, [[INDICES]], "--checked"))
    assert "out-of-bounds access at main.mlir:7:" in error


@pytest.mark.standin
def test_the_stand_in_notices_an_access_out_of_bounds(gpu):
    assert "access is out of bounds" in failed(gpu.launch(GATHER, [[INDICES]]))


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_source_kernels(gpu, host, abi):
    values, half = np.int32([0, 0, 2, 29_999]), X.astype("f2")
    bins = np.bincount(values).astype("i4")
    digits = np.indices((2, 3, 4, 2, 3, 4)).reshape(6, -1).T @ 10 ** np.arange(6)[::-1]
    shared = f"constants = [4 : i32, 30000 : i32], shared_bytes = 120000, {ONE_BLOCK}"
    calls = kernel_calls(
        ("scale", [X], [2 * X], SCALED),
        ("scale", [X], [np.where(X < 8, 2 * X, 0)], SCALED.replace("[16, 1", "[8, 1")),
        ("scale", [X], [2 * X], f"{SCALED}, aliases = [[0, 0]], side_effect"),
        ("scale", [X], [0 * X], SCALED.replace("[1, 1, 1]", "[0, 1, 1]")),
        ("scale", [X[:0]], [X[:0]], SCALED),
        ("counts", [values], [bins], shared),
        ("places", [], [np.int32(digits)], "grid = [4, 3, 2], block = [4, 3, 2], uninitialized"),
        ("widen", [half], [X], ONE_BLOCK),
    )
    gpu.check(*calls, SOURCES, abi, host=host, env=TRACE)
    if gpu.counts_calls:
        assert gpu.calls("cuLaunchKernel") == 6 and gpu.calls("cuModuleLoadDataEx") <= len(SYMBOLS)
        assert gpu.calls("cuMemcpyDtoH") == gpu.calls("cuStreamSynchronize") == 0


def test_results_start_as_zeros_on_every_trip(gpu):
    t, i32 = "tensor<3xi32>", "tensor<i32>"
    body = f"""%zero = stablehlo.constant dense<0> : {i32}
    %one = stablehlo.constant dense<1> : {i32}
    %last = stablehlo.constant dense<100> : {i32}
    %i, %y0 = stablehlo.while(%trip = %zero, %sum = %x0) : {i32}, {t} cond {{
      %go = stablehlo.compare LT, %trip, %last : ({i32}, {i32}) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      %bins = kernel.call @histogram(%x0) {{side_effect}} : ({t}) -> {t}
      %more = stablehlo.add %sum, %bins : {t}
      %next = stablehlo.add %trip, %one : {i32}
      stablehlo.return %next, %more : {i32}, {t}
    }}"""
    gpu.check(body, [[np.int32([0, 0, 2])]], [[np.int32([200, 0, 102])]], BODIES, env=TRACE)
    if gpu.counts_calls:
        assert (gpu.calls("cuLaunchKernel"), gpu.calls("cuModuleLoadDataEx")) == (100, 1)


@pytest.mark.standin
def test_ready_ptx_and_cubins_need_no_compiler(gpu):
    lowered = gpu.lower(module(SOURCES, "scale"))
    [ptx], [entry] = standin.images(lowered), re.findall(r'entries = "(\w+)"', lowered)
    cubin = standin.assemble(ptx, "sm_90", gpu.folder)
    bare = {"HLOLINK_CUDA_DIR": str(gpu.folder)}
    sources = {}
    for name, code in {"k.ptx": ptx, "k.cubin": cubin}.items():
        (gpu.folder / name).write_bytes(code)
        sources[name] = module(f'kernel.source @k {{language = "cuda", file = "{name}", symbol = "{entry}"}}\n')  # fmt: skip
        assert standin.images(gpu.lower(sources[name], **bare)) == [code]
        misspelled = gpu.try_lower(sources[name].replace(entry, "scal"))
        assert re.search(f"has no kernel 'scal'; it has .*{entry}", failed(misspelled))
    gpu.compare(sources["k.ptx"], [[X]], [[2 * X]], env=bare)
    assert "CUDA_ERROR_NO_BINARY_FOR_GPU" in failed(gpu.launch(sources["k.cubin"], [[X]]))
    [built] = standin.images(gpu.lower(module(SOURCES, "scale"), "gpu=sm_80"))
    assert built.startswith(b"\x7fELF") and entry.encode() in built


@pytest.mark.standin
def test_nvrtc_13(gpu):
    wheels = list(ROOT.glob(".venv/newest/lib/*/site-packages/nvidia/cu13"))
    if not wheels:
        pytest.skip("NVRTC 13 is installed only beside the newest JAX, which needs Python 3.12")
    source = module(inline("__global__ void k(float *x, int *, float *a, float *y) { y[threadIdx.x] = *a * x[threadIdx.x]; }"))  # fmt: skip
    lowered = Job(gpu.folder).lower(source, "platform=cuda", HLOLINK_CUDA_DIR=str(wheels[0]))
    assert b"release 13" in standin.images(lowered)[0]
    gpu.compare(lowered, [[X]], [[2 * X]])


def test_the_cache_sees_every_header(gpu):
    (gpu.folder / "deep").mkdir()
    gpu.write('#include "inner.h"', "deep/outer.h")
    text = "__global__ void k(float *x, int *, float *, float *y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }"
    cache = {"HLOLINK_CACHE_DIR": str(gpu.folder / "cache"), "LD_DEBUG": "files"}
    for include, is_kept in [('#include "deep/outer.h"', True), ('#define H "deep/outer.h"\n#include H', False)]:  # fmt: skip
        source = module(inline(f"{include}\n{text}"))
        for factor in [2, 3]:
            gpu.write(f"#define FACTOR {factor}", "deep/inner.h")
            cold, warm = (gpu.try_lower(source, **cache) for _ in range(2))
            assert "libnvrtc" in cold.stderr and ("libnvrtc" not in warm.stderr) == is_kept
            assert cold.stdout == warm.stdout and str(gpu.folder).encode() not in standin.images(warm.stdout)[0]  # fmt: skip
            gpu.compare(warm.stdout, [[X]], [[factor * X]])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (module(inline("__global__ void k() {\n oops; }")), r'main.mlir:1:1: error: .*does not compile:\s+text\(2\): error: identifier "oops"'),
        (module(inline("__global__ void other() {}")), 'identifier "k" is undefined'),
        (module(inline("__global__ void k(float *x, size_t n, float *a, float *y) {}")), "takes a parameter by value"),
        (module(elementwise("k", "f32", "%w = arith.extf %v : f32 to f128 %p = arith.mulf %w, %w : f128 %r = arith.truncf %p : f128 to f32"), attributes=""), "main.mlir:6:.* cannot work on 'f128' on a GPU"),
        (module(elementwise("k", "f32", "%w = arith.fptosi %v : f32 to i128 %r = arith.sitofp %w : i128 to f32"), attributes=""), "cannot work on 'i128' on a GPU"),
        (module(elementwise("k", "f32", "%m = memref.alloca() : memref<4xf32, 3> %r = memref.load %m[%i] : memref<4xf32, 3>"), attributes=""), "cannot work on 'memref<4xf32, 3>'"),
        (module(inline("__global__ void k(float *x) {}")), "has 3 inputs and 1 results, but its kernel has 1 parameters"),
        (module(SOURCES, "widen", ""), "needs 'grid' and 'block'"),
        (module(SOURCES, "widen", "grid = [1, 1, 1], block = [64, 32, 1]"), "CUDA allows 1024 threads"),
        (module(SOURCES, "widen", "grid = [1, 65536, 1], block = [1, 1, 1]"), "CUDA allows 65535 blocks"),
        (module('kernel.source @k {language = "cuda", file = "absent.cu"}\n'), "cannot read '.*absent.cu'"),
    ],
)  # fmt: skip
def test_mistakes_are_located_errors(gpu, source, message):
    assert re.search(message, failed(gpu.try_lower(source)))


def test_a_missing_compiler_is_named_and_only_where_it_is_needed(gpu):
    bare = {"HLOLINK_CUDA_DIR": str(gpu.folder)}
    assert "needs NVRTC (libnvrtc.so.12 or 13)" in failed(
        gpu.try_lower(module(SOURCES, "scale"), **bare)
    )
    sine, twice = (module(elementwise("k", "f32", f"%r = {op} : f32"), attributes="") for op in ["math.sin %v", "arith.addf %v, %v"])  # fmt: skip
    assert "'sinf' needs libdevice" in failed(gpu.try_lower(sine, **bare))
    assert standin.images(gpu.lower(twice, **bare))


@pytest.mark.parametrize(
    "call", ["cuInit", "cuMemsetD8Async", "cuModuleLoadDataEx", "cuLaunchKernel"]
)
@pytest.mark.standin
def test_a_driver_error_comes_back_by_name(gpu, call):
    error = failed(gpu.launch(module(SOURCES, "scale"), [[X]], env={"STANDIN_FAIL": call}))
    assert f"{call} failed: CUDA_ERROR_OUT_OF_MEMORY" in error
    assert call == "cuInit" or "kernel.call at main.mlir:6:" in error


def test_too_much_shared_memory_and_damaged_code(gpu):
    source = module(SOURCES, "scale", f"{SCALED}, shared_bytes = 1000000")
    assert "cannot have 1000000 bytes of shared memory" in failed(gpu.launch(source, [[X]]))
    damaged = gpu.lower(source).replace('image = "', 'image = "AAAA')
    assert "is damaged" in failed(gpu.launch(damaged, [[X]]))


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_host_functions_get_the_stream(gpu, host, abi):
    library = f'library = "{gpu.library("libhosts.so")}"'
    prelude = f'kernel.extern @copy {{{library}}}\nkernel.extern @copy_two {{{library}, convention = "xla"}}\n'
    calls = kernel_calls(("copy", [X], [X]), ("copy_two", [X + 1], [np.where(X < 2, X + 1, 0)]))
    gpu.check(*calls, prelude, abi, host=host)
    if abi == "ffi":
        source = function(kernel_call("copy", [], [X], "constants = [1]"), [], [X], prelude)
        assert "'copy' failed: needs f32" in failed(gpu.launch(source, host=host))


@pytest.mark.long
@pytest.mark.xdist_group("taichi")
@pytest.mark.parametrize("abi", ["ffi", "legacy"])
@pytest.mark.standin
def test_taichi(gpu, taichi_modules, abi):
    """Only a GPU can build a CUDA module, so this is a CPU one under the other name and triple."""
    folder = Path(shutil.copytree(taichi_modules / "double", gpu.folder / "aot"))
    metadata = folder / "metadata.tcb"
    metadata.write_bytes(metadata.read_bytes().replace(b"kernel_cpu", b"kernel_gpu"))
    code = (folder / "taichi_kernel_cpu.ll").read_bytes()
    source = module('kernel.taichi @k {path = "aot"}\n', attributes="")

    (folder / "taichi_kernel_gpu.ll").write_bytes(code)
    assert "cannot run on this nvptx64 GPU" in failed(
        gpu.launch(gpu.lower(source, f"abi={abi}"), [[X]])
    )
    (folder / "taichi_kernel_gpu.ll").write_bytes(
        code.replace(b'triple = "x86_64-p', b'triple = "nvptx64-')
    )
    lowered = gpu.lower(source, f"abi={abi}")
    real = {"HLOLINK_TAICHI_DIR": str(standin.package("taichi"))}
    assert "would run on the CPU" in failed(gpu.launch(lowered, [[X]], env=real))

    built = standin.build()
    fake = {"HLOLINK_TAICHI_DIR": f"{built}/taichi", "LD_LIBRARY_PATH": f"{built}:{built}/taichi"}
    off = gpu.launch(lowered, [[X]], env=fake | {"TI_ENABLE_CUDA": "0"})
    assert "would run on the CPU" in failed(off)
    gpu.compare(lowered, [[X]], [[2 * X]], env=fake)
    with pytest.raises(AssertionError):
        gpu.compare(lowered, [[X]], [[2 * X]], env=fake | {"STANDIN_IGNORE": "cuStreamWaitEvent"})
    if abi == "legacy":
        # `hlolink run` has raised the call, so this makes it as it was saved.
        guest = [sys.executable, ROOT / "tests/helpers/gpu_guest.py", "brainpy", gpu.write(lowered)]
        succeeded(execute(guest, standin.environment() | fake))
