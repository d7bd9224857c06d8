"""Programs whose calls read slices and update them, of a size at which XLA's CUDA compiler fuses those."""

import re

from jobs import tensor
from programs import I32, Generator

WHOLE, PART, ROW = "tensor<8x64xf32>", "tensor<2x64xf32>", "tensor<1x64xf32>"
ONE_TO_ONE = f"({PART}) -> {PART}"
LAUNCH = "grid = [1, 1, 1], block = [128, 1, 1]"

KERNELS = """
kernel.source @source {language = "cuda", symbol = "twice", text = "__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"}
kernel.func @body(%x: memref<?x?xf32>) outs(%y: memref<?x?xf32>) {
  linalg.add ins(%x, %x : memref<?x?xf32>, memref<?x?xf32>) outs(%y : memref<?x?xf32>)
  kernel.return
}
kernel.extern @hosted
kernel.extern @in_xlas_convention {library = "libkernels.so", convention = "xla"}
"""
TAICHI = 'kernel.taichi @taichi {path = "/nowhere"}\n'

# Each makes %y, a PART, of %x. Another PART is at hand as %other, and a ROW as %row.
PURE = {
    "source": f"%y = kernel.call @source(%x) {{{LAUNCH}}} : {ONE_TO_ONE}",
    "body": f"%y = kernel.call @body(%x) : {ONE_TO_ONE}",
    "hosted": f"%y = kernel.call @hosted(%x) : {ONE_TO_ONE}",
    "xla": f"%y = kernel.call @in_xlas_convention(%x) : {ONE_TO_ONE}",
    "aliased": f"%y = kernel.call @hosted(%x) {{aliases = [[0, 0]]}} : {ONE_TO_ONE}",
    "twice": f"%y = kernel.call @hosted(%x, %x) : ({PART}, {PART}) -> {PART}",
    "aliased_twice": f"%y = kernel.call @hosted(%x, %x) {{aliases = [[0, 0]]}} : ({PART}, {PART}) -> {PART}",
    "two_results": f"%z, %y = kernel.call @hosted(%other, %x) : ({PART}, {PART}) -> ({ROW}, {PART})",
}
ORDERED = {
    "side_effect": f"%y = kernel.call @source(%x) {{side_effect, {LAUNCH}}} : {ONE_TO_ONE}",
    "allreduce": f"%y = mpi.allreduce sum %x : {PART}",
    "allreduce_twice": f"%z, %y = mpi.allreduce sum %x, %x : {PART}, {PART}",
    "reduce": f"%y = mpi.reduce max %x : {PART}",
    "scan": f"%y = mpi.scan sum %x : {PART}",
    "bcast": f"%y = mpi.bcast %x root %peer : {PART}",
    "allgather": f"%y = mpi.allgather %row : {ROW} -> {PART}",
    "gather": f"%y = mpi.gather %row : {ROW} -> {PART}",
    "counts": f"%y = mpi.allgather %row {{counts = [1, 0, 1]}} : {ROW} -> {PART}",
    "scatter": f"%y = mpi.scatter %whole : {WHOLE} -> {PART}",
    "reduce_scatter": f"%y = mpi.reduce_scatter sum %whole : {WHOLE} -> {PART}",
    "alltoall": f"%y = mpi.alltoall %x : {PART} -> {PART}",
    "send_and_recv": f"mpi.send %x to %peer : {PART}\nmpi.barrier\n%y = mpi.recv from %peer : {PART}",
    "sendrecv": f"%y = mpi.sendrecv %x to %peer from %peer : {PART} -> {PART}",
    "exchange": f"%y = mpi.exchange %x, %other to %peers from %peers_from : {PART}, {PART} -> {PART}",
    "requests": f"""%sent = mpi.isend %x to %peer : {PART}
        %received = mpi.irecv from %peer
        %y = mpi.wait %received overlapping(%other : {PART}) : {PART}
        mpi.wait %sent""",
    "iallreduce": f"%request = mpi.iallreduce sum %x : {PART}\n%y = mpi.wait %request : {PART}",
}
IN_BRAINPYS_CONVENTION = {"taichi": f"%y = kernel.call @taichi(%x) : {ONE_TO_ONE}"}


def module(steps, in_a_loop=False, prelude=KERNELS):
    """Each step updates a donated argument of its own, once or in each trip of a loop."""
    functions = "".join(updating(name, step) for name, step in steps.items())
    types = ", ".join([WHOLE] * len(steps))

    def calls(at, old, new):
        return "".join(
            f"%{new}{index} = func.call @update_{name}(%{old}{index}, {at}) : ({WHOLE}, {I32}) -> {WHOLE}\n"
            for index, name in enumerate(steps)
        )

    def listed(pattern):
        return ", ".join(pattern.format(index) for index in range(len(steps)))

    body = "".join(f"%c{n} = stablehlo.constant dense<{n}> : {I32}\n" for n in (0, 1, 5))
    if in_a_loop:
        body += f"""%end, {listed("%y{}")} = stablehlo.while(%i = %c0, {listed("%old{0} = %x{0}")}) : {I32}, {types}
            cond {{
              %go = stablehlo.compare LT, %i, %c5 : ({I32}, {I32}) -> tensor<i1>
              stablehlo.return %go : tensor<i1>
            }} do {{ {calls("%i", "old", "new")}
              %next = stablehlo.add %i, %c1 : {I32}
              stablehlo.return %next, {listed("%new{}")} : {I32}, {types}
            }}\n"""
    else:
        body += calls("%c0", "x", "y")
    main = f"func.func @main({listed('%x{}: ' + WHOLE)}) -> ({types}) {{\n{body}return {listed('%y{}')} : {types}\n}}"
    return donating(prelude + functions + main)


def updating(name, step):
    return f"""func.func private @update_{name}(%whole: {WHOLE}, %at: {I32}) -> {WHOLE} {{
        %peer = stablehlo.constant dense<0> : {I32}
        %peers = stablehlo.constant dense<0> : tensor<2xi32>
        %peers_from = stablehlo.constant dense<0> : tensor<1xi32>
        %x = stablehlo.dynamic_slice %whole, %at, %peer, sizes = [2, 64] : ({WHOLE}, {I32}, {I32}) -> {PART}
        %other = stablehlo.slice %whole [1:3, 0:64] : ({WHOLE}) -> {PART}
        %row = stablehlo.slice %whole [1:2, 0:64] : ({WHOLE}) -> {ROW}
        {step}
        %new = stablehlo.dynamic_update_slice %whole, %y, %at, %peer : ({WHOLE}, {PART}, {I32}, {I32}) -> {WHOLE}
        return %new : {WHOLE}
    }}\n"""


def donating(source):
    """The module with all the arguments of its @main donated."""

    def donate(signature):
        return re.sub(r"(tensor<\S+?>+)([,)])", r"\1 {jax.buffer_donor = true}\2", signature[0])

    return re.sub(r"@main\(.*?\)", donate, source)


def without_barriers(lowered):
    """What hlolink lowered a module to before it wrote barriers. Each is now a reshape that XLA drops."""
    barrier = r"stablehlo\.optimization_barrier (%\S+) : (tensor<.*>)"
    return re.sub(barrier, r"stablehlo.reshape \1 : (\2) -> \2", lowered)


class SlicingGenerator(Generator):
    """Random programs whose steps often work on half an array. Its models give only the right shapes."""

    def arrays(self, multiple):
        return self.values(self.pick(["f4", "f8", "i1", "c8"]), [8 * multiple, 256 * multiple])

    def step(self, x, like, depth):
        if len(like) == 1 or self.random.random() < 0.4:
            return super().step(x, like, depth)
        y, half = self.name(), like[: len(like) // 2]
        whole, part = tensor(like), tensor(half)
        inner, z, _ = super().step(f"{y}.half", half, depth)
        text = f"""{y}.half = stablehlo.slice {x} [0:{len(half)}, 0:{half.shape[1]}] : ({whole}) -> {part}
            {inner}
            {y}.at = stablehlo.constant dense<0> : {I32}
            {y} = stablehlo.dynamic_update_slice {x}, {z}, {y}.at, {y}.at : ({whole}, {part}, {I32}, {I32}) -> {whole}"""
        return text, y, lambda xs: xs
