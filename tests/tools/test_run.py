"""`hlolink run`: its files, its hosts and its messages."""

import shutil

import ml_dtypes
import numpy as np
import pytest
from jobs import (
    ELEMENTS,
    FAMILIES,
    HLOLINK,
    HOSTS,
    execute,
    failed,
    function,
    mpirun,
    succeeded,
    tensor,
)

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def identity(*arrays):
    body = "\n".join(
        f"%y{i} = stablehlo.optimization_barrier %x{i} : {tensor(x)}" for i, x in enumerate(arrays)
    )
    return body, function(body, arrays, arrays)


@pytest.mark.parametrize("host", HOSTS)
def test_every_type_in_either_order_and_endianness(job, host):
    arrays = [(X * (1 + 2j) if "complex" in name else X).astype(t) for name, t in ELEMENTS.items()]
    swapped = [x if x.dtype.kind == "V" else x.astype(x.dtype.newbyteorder(">")) for x in arrays]
    body, source = identity(*arrays)
    job.check(body, [arrays], [arrays], host=host)
    [results] = job.run(source, [list(map(np.asfortranarray, swapped))], len(arrays), host=host)
    assert [result.tobytes() for result in results] == [array.tobytes() for array in arrays]


SMALL_FLOATS = {
    "bf16": ml_dtypes.bfloat16,
    "f8E3M4": ml_dtypes.float8_e3m4,
    "f8E4M3": ml_dtypes.float8_e4m3,
    "f8E4M3B11FNUZ": ml_dtypes.float8_e4m3b11fnuz,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
}
POWERS = np.float32([0.5, 1, 2, 4])


def widening(elements):
    """A module that converts each of its arguments to f32."""
    arguments = ", ".join(f"%x{i}: tensor<4x{name}>" for i, name in enumerate(elements))
    body = "".join(
        f"%y{i} = stablehlo.convert %x{i} : (tensor<4x{name}>) -> tensor<4xf32>\n"
        for i, name in enumerate(elements)
    )
    return function(body, [], [POWERS] * len(elements)).replace("@main()", f"@main({arguments})")


@pytest.mark.parametrize("host", HOSTS)
def test_what_numpy_saves_for_the_types_that_it_lacks(job, host):
    arrays = [POWERS.astype(dtype) for dtype in SMALL_FLOATS.values()]
    # That is how an output of this type is written.
    as_void = POWERS.astype(ml_dtypes.float8_e5m2).view("V1")
    source = widening([*SMALL_FLOATS, "f8E5M2"])
    job.compare(source, [[*arrays, as_void]], [[POWERS] * (len(arrays) + 1)], host=host)


def test_a_float8_e5m2_file_is_not_taken_for_another_type(job):
    done = job.launch(widening(["f8E4M3FN"]), [[POWERS.astype(ml_dtypes.float8_e5m2)]])
    assert "holds float8_e5m2 of shape (4,), but tensor<4xf8E4M3FN> needs" in failed(done)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_versions_of_the_npy_format(job, version):
    with (job.folder / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, POWERS, version)
    printed = succeeded(job.launch(identity(POWERS)[1], [], "--input=x.npy"))
    assert printed == "[0.5, 1.0, 2.0, 4.0] : tensor<4xf32>\n"


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("layouts", [("{0,1,2}", "default"), ("default", "{0,1,2}")])
def test_the_layouts_that_main_asks_for_change_no_value(job, host, layouts):
    argument, result = (f'{tensor(X)} {{mhlo.layout_mode = "{layout}"}}' for layout in layouts)
    source = f"""func.func @main(%x: {argument}) -> ({result}) {{
      %y = stablehlo.negate %x : {tensor(X)}
      return %y : {tensor(X)}
    }}"""
    np.testing.assert_array_equal(job.run(source, [[X]], 1, host=host)[0][0], -X)


@pytest.mark.parametrize("host", HOSTS)
def test_no_rank_replaces_its_output_if_another_cannot_write(job, host):
    kept = job.write("kept", "y0.npy")
    (job.folder / "y1.npy").symlink_to("/dev/full")
    done = job.launch(identity(X)[1], [[X], [X]], "--output=y{rank}.npy", ranks=2, host=host)
    assert "rank 1: cannot write 'y1.npy'" in failed(done)
    assert kept.read_text() == "kept"


def test_results_are_printed(job):
    arrays = [np.float32([[1.5, 2], [0.1, np.nan]]), np.bool_(True), np.complex64([1 + 2j])]
    assert succeeded(job.launch(identity(*arrays)[1], [arrays])).splitlines() == [
        "[[1.5, 2.0], [0.1, NaN]] : tensor<2x2xf32>",
        "true : tensor<i1>",
        "[(1.0, 2.0)] : tensor<1xcomplex<f32>>",
    ]


def test_only_rank_0_writes_a_path_with_no_rank(job):
    source = function("%y0 = mpi.comm_rank : tensor<i32>", [], [np.int32(0)])
    succeeded(job.launch(source, [], "--output=y.npy", ranks=3))
    assert np.load(job.folder / "y.npy") == 0


@pytest.mark.parametrize("host", HOSTS)
def test_tokens_are_supplied_and_dropped(job, host):
    source = """func.func @main(%t: !stablehlo.token, %old: tensor<0xi1> {jax.token = true}, %x: tensor<i32>)
        -> (!stablehlo.token, tensor<i32>) {
      %y = mpi.allreduce sum %x : tensor<i32>
      return %t, %y : !stablehlo.token, tensor<i32>
    }"""
    assert job.run(source, [[np.int32(1)], [np.int32(2)]], 1, ranks=2, host=host) == [[3], [3]]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (X.astype(float), "holds float64 of shape (2, 3, 4), but tensor<2x3x4xf32> needs float32"),
        (X.ravel(), "holds float32 of shape (24,), but"),
        (np.zeros(2, "i4,f4"), "holds records"),
    ],
)
def test_a_wrong_input_is_named(job, array, message):
    kept = job.write("kept", "y.npy")
    error = failed(job.launch(identity(X)[1], [[array]], "--output=y.npy"))
    assert "cannot read argument 0 from 'x0-0.npy'" in error and message in error
    assert kept.read_text() == "kept"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short: 95 of 96 bytes"),
        (lambda data: data[:20], "not a valid .npy file"),
        (lambda data: b"1,2,3\n", "not a valid .npy file"),
        (lambda data: data.replace(b"'shape'", b"'sizes'"), "its header lacks 'shape'"),
        (lambda data: data.replace(b" " * 40, b"(" * 40), "too many brackets"),
        (
            lambda data: data.replace(
                b"(2, 3, 4), }" + b" " * 30, b"(%d, %d, 4), }" % (10**15, 10**15)
            ),
            "cannot read",
        ),
    ],
)
def test_a_damaged_input_is_named(job, damage, message):
    np.save(job.folder / "x.npy", X)
    (job.folder / "x.npy").write_bytes(damage((job.folder / "x.npy").read_bytes()))
    assert message in failed(job.launch(identity(X)[1], [], "--input=x.npy"))


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_an_input_that_one_rank_lacks_ends_the_job(job, host, family):
    source = function(f"%y0 = mpi.allreduce sum %x0 : {tensor(X)}", [X], [X])
    error = failed(job.launch(source, [[X]], ranks=2, host=host, family=family))
    assert "rank 1: cannot read argument 0 from 'x0-1.npy'" in error


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("func.func @main( {", [], "main.mlir:1:17: error: expected"),
        (
            "func.func private @f()\nfunc.func @main() { call @f() : () -> ()\nreturn }",
            [],
            "main.mlir:2:21: error: 'func.call' op calls @f, which has no body",
        ),
        (
            "func.func @main() { call @main() : () -> ()\nreturn }",
            [],
            "calls @main, and so recurses",
        ),
        ("module {}", [], "has no function @main"),
        (
            "func.func @main(%t: tensor<0x!stablehlo.token> {jax.token = true}) { return }",
            [],
            "unsupported element type",
        ),
        (
            "func.func @main(%x: tensor<?xf32>) { return }",
            [],
            "argument 0 must be a tensor of static",
        ),
        (identity(X)[1], [], "@main takes (tensor<2x3x4xf32>), so it needs 1 --input, not 0"),
        (function("", [], []), ["-o", "y.npy"], "@main returns (), so it needs 0 --output"),
        (
            function("", [], []),
            ["--pjrt-plugin=absent.so"],
            "cannot use the PJRT plugin 'absent.so'",
        ),
        (function("", [], []), ["--pjrt-plugin=libm.so.6"], "it is not a PJRT plugin"),
    ],
)
def test_what_cannot_run_is_named(job, source, flags, message):
    done = job.launch(source, [], *flags)
    assert message in failed(done) and done.returncode == 1


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["absent/y.npy", "z.npy"], "cannot write 'absent/y.npy'"),
        (["y.npy", "./y.npy"], "two results"),
    ],
)
def test_outputs_with_nowhere_to_go(job, outputs, message):
    flags = [f"--output={output}" for output in outputs]
    assert message in failed(job.launch(identity(X, X)[1], [[X, X]], *flags))


def test_a_module_for_another_host_is_refused(job):
    source = job.lower(
        function("%y0 = mpi.comm_size : tensor<i32>", [], [np.int32(0)]), "abi=legacy"
    )
    assert "use --host jaxlib" in failed(job.launch(source))


def test_a_copy_of_the_tool_alone_has_its_runtime(job):
    """That is all that `cargo install` leaves. Away from the checkout, it also finds no .venv."""
    tool = shutil.copy(HLOLINK, job.folder)
    module = job.write(function("%y0 = mpi.comm_size : tensor<i32>", [], [np.int32(0)]))
    printed = succeeded(execute([*mpirun("mpich", 2), tool, "run", module]))
    assert sorted(printed.splitlines()) == [f"rank {rank}: 2 : tensor<i32>" for rank in range(2)]

    nowhere = {"VIRTUAL_ENV": str(job.folder)}
    assert "no XLA is installed" in failed(execute([tool, "run", module], nowhere))
    assert "jaxlib is not installed" in failed(
        execute([tool, "run", module, "--host=jaxlib"], nowhere)
    )


def test_a_wrong_command_line_exits_with_2():
    assert execute([HLOLINK, "run"]).returncode == 2
