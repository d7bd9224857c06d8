"""XLA's real CUDA compiler, of each supported JAX, compiles our programs for an H100 as the runtime needs them.

No GPU is involved, so nothing runs. `Compiled.faults` says what is checked of every module.
"""

import re

import heat
import pytest
import spiking
from cuda_compiler import VERSIONS, Compiler
from cuda_dumps import Compiled
from frozen import COMPAT
from jax_jobs import SCRIPTS, variables
from jobs import ROOT, Job, function, python, succeeded
from rich_programs import ENDINGS, RichGenerator
from sliced_programs import (
    IN_BRAINPYS_CONVENTION,
    LAUNCH,
    ONE_TO_ONE,
    ORDERED,
    PART,
    PURE,
    TAICHI,
    SlicingGenerator,
    donating,
    module,
    without_barriers,
)

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("cuda_compiler")]
ABIS = ["ffi", "legacy"]
EXAMPLES = ROOT / "examples"
# Those that turn on 64-bit types come last, since all run in one job.
IN_JAX = [
    *(f"jax/{name}" for name in ["conjugate_gradient", "data_parallel", "pencil_fft", "pipeline"]),
    *["heat/heat_in_jax", "heat/heat_overlapped"],
]
NOT_FOR_CUDA = {
    "jax/numba_operator": "numba compiles for the CPU",
    "jax/taichi_operator": "only a GPU can build a Taichi module for CUDA",
    "jax/sharded": "it is plain JAX, whose collectives hlolink runs only on the CPU",
}
EIGHT_LAUNCHES = "".join(
    f"{new} = kernel.call @{kernel}({old}) {{{LAUNCH * (kernel == 'source')}}} : {ONE_TO_ONE}\n"
    for old, new, kernel in zip(
        ["%x", *(f"%v{n}" for n in range(8))],
        [f"%v{n}" for n in range(8)],
        4 * ["source", "body"],
        strict=False,
    )
)


def sources():
    """By name, each module and the ABIs for which it is lowered."""
    random = {f"random-sliced-{seed}": SlicingGenerator(seed, 4).program(6) for seed in range(2)}
    random["random-rich"] = RichGenerator(0, 3).program(len(ENDINGS))
    for name, (body, functions, inputs, results) in random.items():
        yield name, donating(function(body, inputs[0], results[0], functions)), ["ffi"]
    yield "example-heat", heat.program(2), ABIS
    yield "example-spiking", spiking.program(2), ["ffi"]
    yield "example-train", (EXAMPLES / "train/train.mlir").read_text(), ["ffi"]
    yield "slices-once", module(PURE | ORDERED), ABIS
    yield "slices-looped", module(PURE | ORDERED, in_a_loop=True), ABIS
    yield "slices-brainpy", module(IN_BRAINPYS_CONVENTION, prelude=TAICHI), ["legacy"]
    launches = f"{EIGHT_LAUNCHES}%z = kernel.call @hosted(%v7) : {ONE_TO_ONE}\n"
    yield "slices-launches", module({"all": f"{launches}%y = mpi.allreduce sum %z : {PART}"}), ABIS
    in_place = f"%y = mpi.allreduce sum %x : {PART}\nreturn %y : {PART}"
    yield "in-place", donating(f"func.func @main(%x: {PART}) -> {PART} {{ {in_place} }}"), ABIS


@pytest.fixture(scope="module")
def modules(tmp_path_factory, compile_c):
    """The files of the lowered modules that all versions share."""
    job, folder = Job(tmp_path_factory.mktemp("job")), tmp_path_factory.mktemp("modules")
    texts = {}
    for snapshot in ROOT.glob("tests/tests/snapshots/lowering__*-cuda-*.snap"):
        texts[snapshot.stem.replace("__", "-")] = snapshot.read_text().split("---\n", 2)[2]
    for name, source, abis in sources():
        for abi in abis:
            texts[f"{name}-{abi}"] = job.lower(source, f"platform=cuda abi={abi}")
    old = {f"{path.parent.name}-{path.stem}": path.read_text() for path in COMPAT.glob("*/cuda-*")}
    old["slices"] = without_barriers(texts["slices-once-ffi"])
    for name, text in old.items():
        # `hlolink run` lowers every module so, even one that has been lowered.
        texts[f"stored-{name.replace('.', '')}"] = job.lower(text)
    for name, text in texts.items():
        (folder / f"{name}.mlir").write_text(text)
    examples = [EXAMPLES / f"{name}.py" for name in IN_JAX]
    script = SCRIPTS / "cuda_lowerings.py"
    succeeded(python("openmpi", 2, script, "others", *examples, cwd=folder, env=variables(compile_c)))  # fmt: skip
    # The ranks' programs differ only in their peers, but for the stages of the pipeline.
    return [one for one in folder.iterdir() if "rank1" not in one.name or "pipeline" in one.name]


def installed(version, folder):
    compiler = Compiler(version, folder)
    if not compiler.python.exists():
        pytest.skip(
            "`make test-long` installs JAX's CUDA plugins, if there is Python 3.12 or later"
        )
    return compiler


@pytest.fixture(scope="module", params=VERSIONS)
def compiled(request, tmp_path_factory):
    """By name, each module's text and what one version's compiler makes of it."""
    compiler = installed(request.param, tmp_path_factory.mktemp("compiler"))
    succeeded(compiler.run(SCRIPTS / "cuda_lowerings.py", "slices"))
    files = sorted([*request.getfixturevalue("modules"), *compiler.folder.glob("*.mlir")])
    outcomes = compiler.compile(files)
    return {file.stem: (file.read_text(), outcomes[file.stem]) for file in files}


def read(outcome):
    assert not isinstance(outcome, str), outcome
    return Compiled(outcome)


@pytest.mark.parametrize("kind", ["lowering", "slices", "example", "random", "stored", "python"])
def test_calls_are_chained_apart_and_recorded_only_if_launches(compiled, kind):
    names = [name for name in compiled if name.startswith(kind)]
    assert len(names) >= 3
    faults = {}
    for name in names:
        text, outcome = compiled[name]
        faults[name] = [outcome] if isinstance(outcome, str) else Compiled(outcome).faults()
        # A random program has loops of no trips, whose calls XLA rightly drops.
        if not faults[name] and kind != "random":
            kept = {call.target for call in Compiled(outcome).calls}
            wanted = set(re.findall(r"@(hlolink_cuda_\w+|taichi_kernel\w+)\(", text))
            faults[name] = [f"{target} was dropped" for target in wanted - kept]
    assert {name: found for name, found in faults.items() if found} == {}


def test_every_example_and_every_lowering_is_among_them(compiled):
    for source in ROOT.glob("tests/lowering/*.mlir"):
        assert {f"lowering-{source.stem}-cuda-{abi}" for abi in ABIS} <= set(compiled)
    programs = [*EXAMPLES.glob("jax/*.py"), *EXAMPLES.glob("heat/*.py"), *EXAMPLES.glob("[st]*")]
    for path in programs:
        if f"jax/{path.stem}" not in NOT_FOR_CUDA:
            assert any(name.startswith(f"example-{path.stem}-") for name in compiled), path


def test_typed_launches_share_a_command_buffer(compiled):
    typed, legacy = (read(compiled[f"slices-launches-{abi}"][1]) for abi in ABIS)
    assert list(filter(None, typed.command_buffers())) == [8 * ["hlolink_cuda_launch"]]
    assert not any(legacy.command_buffers())


@pytest.mark.parametrize("abi", ABIS)
def test_the_barriers_cost_a_call_in_place_no_copy(compiled, abi):
    program = read(compiled[f"in-place-{abi}"][1])
    [call] = program.calls
    operands, results = program.buffers(call)
    assert operands[0] == results[0] and results[0].end - results[0].start == 512
    assert not {"copy", "fusion"} & {one.opcode for one in program.instructions.values()}


def test_each_check_finds_its_fault(compiled):
    program = read(compiled["slices-once-ffi"][1])
    first, second, *_ = (call for call in program.calls if call.is_ordered)
    second.operands[-1] = first.operands[-1]
    assert program.faults() == [f"{second.name} does not take the token of {first.name}"]

    program = read(compiled["in-place-ffi"][1])
    [call] = program.calls
    call.attributes = f'custom_call_target="{call.target}"'
    assert program.faults() == [f"result 0 of {call.name} lies on operand 0"]

    program = read(compiled["slices-launches-ffi"][1])
    program.calls[0].attributes = program.calls[0].attributes.replace("_launch", "_kernel")
    assert program.faults() == ["a command buffer holds hlolink_cuda_kernel"]


def test_without_the_barriers_both_faults_are_found(job):
    compiler = installed("0.11", job.folder)
    files = []
    for name, step in [("source", PURE["source"]), ("allreduce", ORDERED["allreduce"])]:
        lowered = job.lower(module({name: step}), "platform=cuda")
        files.append(job.write(without_barriers(lowered), f"{name}.mlir"))
    outcomes = compiler.compile(files)
    [fault] = read(outcomes["source"]).faults()
    assert "is fused into dynamic_slice_fusion" in fault
    assert "shape.IsArray() || shape.IsTuple()" in outcomes["allreduce"]
