"""Real Taichi modules, through hlolink's own calls and through BrainPy's."""

import re
import shutil
import sys

import numpy as np
import pytest
from jobs import (
    DOORS,
    ELEMENTS,
    HOSTS,
    OPT,
    ROOT,
    execute,
    failed,
    function,
    kernel_call,
    kernel_calls,
    succeeded,
)

pytestmark = pytest.mark.xdist_group("taichi")
X = np.arange(16, dtype=np.float32)
M = np.arange(6, dtype=np.int32).reshape(2, 3)


def declare(folder, *names):
    return "".join(f'kernel.taichi @{name} {{path = "{folder / name}"}}\n' for name in names)


@pytest.fixture
def double(job, taichi_modules):
    """A module that calls a copy of one, which the test may damage."""
    shutil.copytree(taichi_modules / "double", job.folder / "aot")
    return function(kernel_call("k", [X], [X]), [X], [X], 'kernel.taichi @k {path = "aot"}\n')


@pytest.mark.parametrize(("host", "abi"), DOORS)
def test_kernels_of_one_name_keep_apart(job, taichi_modules, host, abi):
    names = ["double", "triple", "pair", "field4", "field4000"]
    calls = [("double", [X], [2 * X]), ("triple", [X], [3 * X]), ("double", [X[:0]], [X[:0]])]
    calls += [("pair", [X, M], [X + 1, 10 * M + np.int32([0, 1, 2])])]
    calls += [(f"field{size}", [X], [np.float32([size - 1])]) for size in [4000, 4, 4000]]
    for name, dtype in ELEMENTS.items():
        if re.fullmatch(r"(u?i|f)\d+", name):
            names.append({"i1": "u1"}.get(name, name.replace("ui", "u")))
            calls.append((names[-1], [X.astype(dtype)], [X.astype(dtype)]))
    job.check(*kernel_calls(*calls), declare(taichi_modules, *names), abi, host=host)


@pytest.mark.parametrize("host", HOSTS)
def test_numbers_vectors_and_aliases(job, taichi_modules, host):
    prelude = declare(taichi_modules, "double")
    for name in ["numbers", "norms"]:
        prelude += f'kernel.taichi @{name} {{path = "{taichi_modules}/various", symbol = "{name}"}}'
    constants = "constants = [-1 : i32, -2 : i8, 200 : ui8, 0.25 : f32, 4000000000 : ui32]"
    calls = kernel_calls(
        ("numbers", [], [np.float64(4_000_000_197.25)], constants),
        ("norms", [np.float32(M)], [np.float32([5, 50])]),
        ("double", [X], [3 * X], "aliases = [[0, 0]], side_effect"),
    )
    job.check(*calls, prelude, host=host)


def test_the_lowered_module_needs_no_folder(job, double):
    (job.folder / "aot/metadata.lock").touch()
    lowered = job.lower(double)
    assert str(job.folder) not in lowered
    shutil.rmtree(job.folder / "aot")
    np.testing.assert_array_equal(job.run(lowered, [[X]], 1)[0][0], 2 * X)


def test_brainpys_convention(job):
    path = "/" + "p" * 79
    source = function(kernel_call("k", [X, M], [X, M]), [X, M], [X, M])
    source = f'kernel.taichi @k {{path = "{path}"}}\n{source}'
    cpu, gpu = job.lower(source, "abi=legacy"), job.lower(source, "abi=legacy platform=cuda")
    assert re.findall(r"stablehlo.constant dense<(.*)> : tensor<(.*)>", cpu) == [
        ("[2, 2, 81]", "3xui32"),
        ("[1, 0, 1, 0]", "4xui32"),
        ("[1, 2, 1, 2]", "4xui32"),
        ("[16, 6, 16, 6]", "4xui32"),
        ("[[16, 0], [2, 3], [16, 0], [2, 3]]", "4x2xui32"),
        (str([*path.encode(), 0]), "81xui8"),
    ]
    assert re.search(r"@taichi_kernel_aot_call_cpu\(.*api_version = 2", cpu)
    shapes = ",".join(["16,0,0,0,0,0,0,0,2,3,0,0,0,0,0,0"] * 2)
    assert f'backend_config = "2,2;1,0,1,0;1,2,1,2;16,6,16,6;{shapes};{path}"' in gpu
    for lowered, platform in [(cpu, "cpu"), (gpu, "cuda")]:
        again = f"--hlolink-lower=abi=legacy platform={platform}"
        raised = succeeded(execute([OPT, "--hlolink-upgrade", job.write(lowered)]))
        assert "custom_call" not in raised and "stablehlo.constant" not in raised
        assert succeeded(execute([OPT, again, job.write(raised)])) == lowered


def served(job, lowered):
    """Runs a saved module with no upgrade, as a program that registers the targets would."""
    return execute([sys.executable, ROOT / "tests/helpers/guest.py", "saved", job.write(lowered)])


def test_the_runtime_serves_brainpys_targets(job, taichi_modules, double):
    (job.folder / "aot/metadata.lock").touch()
    assert succeeded(served(job, job.lower(double, "abi=legacy"))) == f"{[(2 * X).tolist()]}\n"
    source = function(kernel_call("pair", [X, M], [X, M]), [X, M], [X, M])
    lowered = job.lower(declare(taichi_modules, "pair") + source, "abi=legacy")
    assert succeeded(served(job, lowered)).endswith("[[0, 11, 22], [30, 41, 52]]]\n")


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


DAMAGE = {
    "has no readable 'metadata.tcb': No such": shutil.rmtree,
    "has no readable 'metadata.tcb'": lambda aot: (aot / "metadata.tcb").unlink(),
    "damaged 'metadata.tcb'": lambda aot: edit(aot / "metadata.tcb", lambda old: old[:-9]),
    "no readable 'taichi_kernel_cpu.ll'": lambda aot: (aot / "taichi_kernel_cpu.ll").unlink(),
    "damaged 'taichi_kernel_cpu.ll'": lambda aot: edit(aot / "taichi_kernel_cpu.ll", lambda old: old[:-9]),
    "cannot be loaded by Taichi": lambda aot: edit(aot / "taichi_kernel_cpu.ll", lambda old: old.replace(b"ret void", b"ret oops")),
    "built by Taichi 1.7.3, but Taichi 1.7.4 is": lambda aot: edit(aot / "metadata.tcb", lambda old: old[:12] + b"\3" + old[13:]),
    "built for nvptx6": lambda aot: edit(aot / "taichi_kernel_cpu.ll", lambda old: old.replace(b'"x86_64-pc', b'"nvptx6-pc')),
}  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_module_is_named_by_either_door(job, double, message):
    legacy = job.lower(double, "abi=legacy")
    DAMAGE[message](job.folder / "aot")
    assert message in failed(job.launch(double, [[X]]))
    assert message in failed(served(job, legacy))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X, X], "has 2 parameters, but the call has 2 inputs and 1 results"),
        ([X.reshape(4, 4)], "takes tensor<?xf32> as parameter 0, but gets the input tensor<4x4xf32>"),
        ([np.int32(X)], "takes tensor<?xf32> as parameter 0, but gets the input tensor<16xi32>"),
    ],
)  # fmt: skip
def test_arguments_that_do_not_fit(job, taichi_modules, inputs, message):
    source = function(kernel_call("k", inputs, [X]), inputs, [X], 'kernel.taichi @k {path = "aot"}')
    legacy = job.lower(source, "abi=legacy")
    shutil.copytree(taichi_modules / "double", job.folder / "aot")
    assert message in failed(job.try_lower(source))
    assert message in failed(served(job, legacy))


@pytest.mark.parametrize(
    ("symbol", "message"),
    [
        ("absent", "has no kernel 'absent'; it has 'by_value', 'increment'"),
        ("by_value", "parameter 0 is not an ndarray, an f32, or an integer"),
        ("norms", "takes tensor<?x3xf32> as parameter 0"),
    ],
)
def test_kernels_that_cannot_be_called(job, taichi_modules, symbol, message):
    prelude = f'kernel.taichi @k {{path = "{taichi_modules}/various", symbol = "{symbol}"}}\n'
    x = X.reshape(8, 2)
    assert message in failed(job.try_lower(function(kernel_call("k", [x], [X]), [x], [X], prelude)))


def test_a_missing_c_api_is_named(job, double):
    error = failed(job.launch(double, [[X]], env={"HLOLINK_TAICHI_DIR": "/absent"}))
    assert "needs Taichi's C API, but HLOLINK_TAICHI_DIR is '/absent'" in error
