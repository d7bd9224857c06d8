"""Runs modules on the runtime for AArch64, under QEMU. No XLA runs there, so a module may hold only calls."""

import atexit
import functools
import math
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jobs import ELEMENTS, ROOT, Job, execute, succeeded

BUILT = ROOT / "target/arm/aarch64-unknown-linux-gnu/release"


def compile_c(source, output):
    flags = [f"-I{ROOT}/runtime/include", f"-L{BUILT}", "-lhlolink_runtime"]
    succeeded(execute(["aarch64-linux-gnu-gcc", "-O2", "-Wall", source, *flags, "-o", output]))
    return output


@functools.cache
def padded_root():
    """The libraries, each as long as a multiple of the largest page.

    Within a page that is larger than this machine's, QEMU maps nothing past the end of a file.
    """
    root = Path(tempfile.mkdtemp(prefix="root", dir=BUILT))
    (root / "lib").mkdir()
    for file in [
        *Path("/usr/aarch64-linux-gnu/lib").glob("*.so.?"),
        BUILT / "libhlolink_runtime.so",
    ]:
        content = file.read_bytes()
        (root / "lib" / file.name).write_bytes(content + bytes(-len(content) % 65536))
    atexit.register(shutil.rmtree, root)
    return root


def emulate(command, ranks=1, page=4096, env=None, **options):
    """This machine's own launcher starts the ranks."""
    qemu = ["qemu-aarch64", "-L", padded_root(), "-p", page]
    if ranks > 1:
        library = ROOT / "target/arm-mpich5/lib/libmpi_abi.so.1"
        # QEMU has no process_vm_readv.
        env = {"HLOLINK_MPI_LIBRARY": str(library), "MPIR_CVAR_CH4_CMA_ENABLE": "0"} | (env or {})
        qemu = [ROOT / "target/mpich5/bin/mpiexec", "-n", ranks, *qemu]
    return execute([*qemu, *command], env, **options)


def zeros(value):
    if not isinstance(value.type, ir.RankedTensorType):
        return np.zeros(0)
    shape = value.type.shape
    return np.zeros(math.prod(shape), ELEMENTS[str(value.type.element_type)]).reshape(shape)


def read(lowered):
    """The buffers as they start, the calls as the host takes them, and the numbers of the results."""
    with mlir.make_ir_context():
        module = ir.Module.parse(lowered)
        blocks = {one.sym_name.value: one.regions[0].blocks[0] for one in module.body}
        numbers = {value: index for index, value in enumerate(blocks["main"].arguments)}
        buffers, calls = list(map(zeros, numbers)), []
        *ops, end = blocks["main"]
        for op in ops:
            for result in op.results:
                numbers[result] = len(buffers)
                buffers.append(zeros(result))
            name = op.operation.name
            if name == "stablehlo.custom_call":
                lists = [",".join(str(numbers[one]) for one in side) for side in (op.operands, op.results)]  # fmt: skip
                calls.append(":".join([op.attributes["call_target_name"].value, *lists]))
            elif name != "stablehlo.create_token":
                source = blocks[op.callee.value].operations[0] if name == "func.call" else op
                buffers[-1] = np.array(source.attributes["value"])
        return buffers, calls, [numbers[value] for value in end.operands]


@dataclass
class ArmJob(Job):
    host: Path
    page: int = 4096

    def try_lower(self, source, options="", **env):
        return super().try_lower(source, f"{options} abi=legacy cpu=aarch64", **env)

    def run(self, source, inputs, count, env=None, **_):
        buffers, calls, results = read(self.lower(source))
        for rank, arguments in enumerate(inputs):
            for number, array in enumerate([*arguments, *buffers[len(arguments) :]]):
                (self.folder / f"{rank}-{number}").write_bytes(np.asarray(array).tobytes())
        succeeded(emulate([self.host, *calls], len(inputs), self.page, env, cwd=self.folder))

        def load(rank, number):
            like = buffers[number]
            return np.fromfile(self.folder / f"{rank}-{number}", like.dtype).reshape(like.shape)

        return [[load(rank, number) for number in results] for rank in range(len(inputs))]
