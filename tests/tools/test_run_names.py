"""`hlolink run` with `.npz` files and `--entry`, and the names that a module holds."""

import numpy as np
import pytest
from jobs import HLOLINK, execute, failed, succeeded

A, B = np.float32([5, 7]), np.float32([1, 2])
T = "tensor<2xf32>"
NAMED = f"""func.func @main(%a: {T} loc("p['a']"), %t: !stablehlo.token, %b: {T} loc("b"))
    -> ({T} {{jax.result_info = "result[0]"}}, {T} {{jax.result_info = "result[1]"}}) {{
  %difference = stablehlo.subtract %a, %b : {T}
  return %difference, %b : {T}, {T}
}}"""
UNNAMED = f"""func.func @main(%a: {T}, %b: {T}) -> {T} {{
  %difference = stablehlo.subtract %a, %b : {T}
  return %difference : {T}
}}
func.func @twice(%a: {T}, %b: {T}) -> {T} {{
  %once = call @main(%a, %b) : ({T}, {T}) -> {T}
  %again = call @main(%once, %b) : ({T}, {T}) -> {T}
  return %again : {T}
}}"""
FILES = ["--inputs=in.npz", "--outputs=out.npz"]


def results(job, source, *flags):
    succeeded(job.launch(source, [], *FILES, *flags))
    return {name: array.tolist() for name, array in np.load(job.folder / "out.npz").items()}


def refusal(job, source, *flags):
    kept = job.write("kept", "out.npz")
    error = failed(job.launch(source, [], *FILES, *flags))
    assert kept.read_text() == "kept"
    return error


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_go_by_name(job, save):
    save(job.folder / "in.npz", b=B, other=np.ones(3), **{"p['a']": A})
    assert results(job, NAMED) == {"result[0]": [4, 5], "result[1]": [1, 2]}


def test_arrays_go_in_order_if_either_side_has_no_names(job):
    np.savez(job.folder / "in.npz", arr_1=B, arr_0=A)
    assert results(job, NAMED)["result[0]"] == [4, 5]
    np.savez(job.folder / "in.npz", z=A, y=B)
    assert results(job, UNNAMED) == {"arr_0": [4, 5]}


@pytest.mark.parametrize(
    ("source", "arrays", "message"),
    [
        (NAMED, {"a": A, "b": B}, "no array named 'p['a']', for argument 0; it holds 'a', 'b'"),
        (NAMED, {"arr_0": A}, "it has no array for argument 1 ('b')"),
        (NAMED, {"p['a']": A, "b": np.ones(2)}, "argument 1 ('b') from 'b' in 'in.npz': it holds float64"),
        (UNNAMED, {"a": A, "b": B, "c": B}, "it holds 3 arrays, for 2 arguments"),
        (UNNAMED, {"b": B, "arr_0": A}, "so its order is unclear"),
    ],
    ids=["name", "count", "type", "extra", "mixed"],
)  # fmt: skip
def test_an_archive_that_does_not_fit(job, source, arrays, message):
    np.savez(job.folder / "in.npz", **arrays)
    assert message in refusal(job, source)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-30], "from 'in.npz': it is not a valid .npz file"),
        (lambda data: data.replace(B.tobytes(), A.tobytes()), "from 'arr_1' in 'in.npz': Invalid checksum"),
    ],
)  # fmt: skip
def test_a_damaged_archive(job, damage, message):
    path = job.folder / "in.npz"
    np.savez(path, A, B)
    path.write_bytes(damage(path.read_bytes()))
    assert message in refusal(job, UNNAMED)


def test_a_wrong_count_of_inputs_shows_the_names(job):
    assert f"@main takes (p['a']: {T}, b: {T}), so it needs 2" in failed(job.launch(NAMED, [[A]]))


def test_an_entry_may_call_main(job):
    np.savez(job.folder / "in.npz", A, B)
    assert results(job, UNNAMED, "--entry=twice") == {"arr_0": [3, 3]}
    error = refusal(job, UNNAMED, "--entry=thrice")
    assert "has no function @thrice to run; --entry can name one of @main, @twice" in error
    assert "@twice takes" in failed(job.launch(UNNAMED, [], "--entry=twice"))


def test_an_archive_cannot_be_mixed_with_files():
    assert execute([HLOLINK, "run", "f", "--inputs=in.npz", "--input=x.npy"]).returncode == 2
