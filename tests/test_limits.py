"""At each limit of docs/limits.md the work is done, and past it comes a quick refusal.

Every run is capped in memory and in processor time. The cap is the kernel's, and no measure of speed.
"""

import json
import re
import sys

import pytest
from jobs import HLOLINK, OPT, RUNTIME, execute, failed, succeeded

MOST_DIMS, MOST_TENSORS, MOST_BYTES = 256, 65536, 64 << 20
LONGEST_MESSAGE = 3000


def capped(*command, seconds=20):
    return execute(["prlimit", f"--data={2 << 30}", f"--cpu={seconds}", *command])


def allreduce(rank=1, count=1):
    t = f"tensor<{'1x' * rank}f32>"
    operands, types = ", ".join(["%x"] * count), ", ".join([t] * count)
    return f"func.func @main(%x: {t}) {{\n%y:{count} = mpi.allreduce sum {operands} : {types}\nreturn }}"


def kernel(results=0, constants=0, symbol=1):
    types, numbers = ", ".join(["tensor<f32>"] * results), ", ".join(["1 : i32"] * constants)
    call = f"kernel.call @k() {{constants = [{numbers}], side_effect}} : () -> ({types})"
    named = f"%y:{results} = " * bool(results)
    return f'kernel.extern @k {{symbol = "{"k" * symbol}"}} func.func @main() {{\n{named}{call}\nreturn }}'


def nested(depth):
    return "\n" + "module {" * depth + "}" * depth


@pytest.mark.parametrize(
    ("make", "most", "abi", "message"),
    [
        (nested, 256, "ffi", "nesting is deeper than the limit of 256"),
        (lambda n: allreduce(rank=n), MOST_DIMS, "legacy", "has {} dimensions in a tensor, past"),
        (lambda n: allreduce(count=n), MOST_TENSORS, "ffi", "has {} operands, past the limit"),
        (lambda n: kernel(results=n), MOST_TENSORS, "legacy", "has {} results, past the limit"),
        (lambda n: kernel(constants=n), MOST_TENSORS, "ffi", "has {} operands, past the limit"),
    ],
    ids=["nesting", "rank", "operands", "results", "constants"],
)
def test_a_module(job, make, most, abi, message):
    def lower(count):
        return capped(OPT, f"--hlolink-lower=abi={abi}", job.write(make(count)), "-o=/dev/null")

    succeeded(lower(most))
    for count in [most + 1, 8 * most]:
        error = failed(lower(count))
        assert re.search(rf"main.mlir:2:\d+: error: .*{message.format(count)}", error)
        assert len(error) < LONGEST_MESSAGE


def test_a_chain_of_aliases(job):
    def parse(count):
        chain = "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(count))
        return capped(OPT, job.write(f"#a0 = 0\n{chain}"), "-o=/dev/null")

    succeeded(parse(1024))
    error = failed(parse(5000))
    assert "main.mlir:1026:" in error and "the limit of 1024, counting through aliases" in error


NUMBERS = ", ".join(["1"] * 50_000)
MANY_LINES = "mpi.barrier\n" * 5000


@pytest.mark.parametrize("tool", [[OPT, "--hlolink-lower"], [HLOLINK, "run"]], ids=["opt", "run"])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"\n#a = [{NUMBERS}, ?]", "expected attribute value"),
        (f"\n{'x' * 100_000}", "custom op 'xxx"),
        (f"func.func @main() {{\nmpi.barrier {{a = [{NUMBERS}, ?]}}\nreturn }}", "expected"),
        (f"func.func @f() {{ return }}\nfunc.func @f() {{\n{MANY_LINES}return }}", "redefinition"),
        (f'func.func @main() {{\n"stablehlo.map"() ({{ mpi.barrier stablehlo.return }}) {{a = [{NUMBERS}]}} : () -> ()\nreturn }}', "cannot be ordered"),
    ],
    ids=["alias", "word", "line", "op", "pass"],
)  # fmt: skip
def test_an_error_quotes_no_huge_line_or_op(job, tool, source, message):
    error = failed(capped(*tool, job.write(source)))
    assert re.search(rf"main.mlir:2:\d+: error: .*{message}", error)
    assert len(error) < LONGEST_MESSAGE


def test_an_error_still_quotes_a_short_line(job):
    source = f"#a = [{NUMBERS}]\nfunc.func @main() {{ return %absent : i32 }}"
    assert ":2:28: error: use of undeclared" in failed(capped(OPT, job.write(source)))
    source = source.replace("#a", "func.func private @f()\n#a")
    assert "return %absent : i32 }\n" in failed(capped(OPT, job.write(source)))


def test_fusion_stays_within_the_limit(job):
    half = allreduce(count=MOST_TENSORS // 2 + 1).splitlines()
    source = "\n".join([half[0], half[1], half[1].replace("%y", "%z"), half[2]])
    lowered = succeeded(capped(OPT, "--hlolink-lower", job.write(source)))
    assert lowered.count("@hlolink_cpu_allreduce") == 2


def test_a_descriptor_that_would_be_too_long_is_not_written(job):
    def lower(length):
        source = job.write(kernel(symbol=length))
        return capped(OPT, "--hlolink-lower=abi=legacy", source, "-o=/dev/null")

    succeeded(lower(MOST_BYTES - 1000))
    assert f"bytes in its descriptor, past the limit of {MOST_BYTES}" in failed(lower(MOST_BYTES))


@pytest.mark.parametrize(
    ("length", "operands", "message"),
    [
        (MOST_BYTES + 1, [], "bytes in its descriptor, past the limit"),
        (0, [[11, []]] * (MOST_TENSORS + 1), "operands, past the limit"),
        (0, [[11, [1] * (MOST_DIMS + 1)]], "dimensions in a tensor, past the limit"),
    ],
    ids=["bytes", "operands", "rank"],
)
def test_the_runtime_refuses_such_a_descriptor(job, length, operands, message):
    call = {"params": {}, "operands": operands, "results": [], "ordered": False}
    descriptor = job.write(f"hlolink:1:{json.dumps(call):{length or ''}}", "descriptor")
    assert message in failed(capped(sys.executable, "-c", CALL_BARRIER, RUNTIME, descriptor))


CALL_BARRIER = """
import ctypes, sys
from jaxlib_host import Target
runtime, count = ctypes.CDLL(sys.argv[1]), ctypes.c_size_t()
runtime.hlolink_targets.restype = ctypes.POINTER(Target)
targets = runtime.hlolink_targets(ctypes.byref(count))[: count.value]
[handler] = [one.handler for one in targets if one.name == b"hlolink_cpu_legacy_barrier"]
text = open(sys.argv[2], "rb").read()
operands = (ctypes.c_char_p * 2)(len(text).to_bytes(4, sys.byteorder), text)
ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(handler)(None, operands, None)
"""


def grow_ranks(plan):
    plan["gpus"] = [plan["gpus"][0] | {"id": rank} for rank in range(1025)]


def grow_blocks(plan):
    plan["gpus"][0]["threadblocks"] = [{"id": block, "ops": []} for block in range(4097)]


def grow_chunks(plan):
    plan["gpus"][0]["input_chunks"] = 1 << 40


def grow_ops(plan):
    whole = [{"type": "s", "index": 0, "size": 1 << 19}]
    plan["gpus"][0]["scratch_chunks"] = 1 << 19
    ops = [{"name": "copy", "src_buff": whole, "dst_buff": whole}] * 10_000
    plan["gpus"][0]["threadblocks"][0]["ops"] = ops


def grow_bytes(plan):
    plan["name"] = "n" * MOST_BYTES


@pytest.mark.parametrize(
    ("grow", "message"),
    [
        (grow_ranks, "1024 ranks"),
        (grow_blocks, "4096 threadblocks"),
        (grow_chunks, "2097152 chunks"),
        (grow_ops, "2097152 chunks"),
        (grow_bytes, "67108864 bytes"),
    ],
)
def test_a_plan(job, grow, message):
    compiled = execute(
        [HLOLINK, "plan", "compile", "ring", "-n2"], {"HLOLINK_CACHE_DIR": str(job.folder)}
    )
    plan = json.loads(succeeded(compiled))
    grow(plan)
    error = failed(capped(HLOLINK, "plan", "check", job.write(json.dumps(plan), "plan.json")))
    assert f"it is too large: it has more than {message}" in error


def test_an_endless_plan():
    assert "too large" in failed(capped(HLOLINK, "plan", "check", "/dev/zero"))


def test_from_python():
    script = f"""import hlolink, jax
jax.jit(hlolink.allreduce).lower(jax.ShapeDtypeStruct((1,) * {MOST_DIMS + 1}, "float32"))"""
    error = failed(execute([sys.executable, "-c", script]))
    assert "ValueError: the call has 257 dimensions in a tensor, past the limit of 256" in error
