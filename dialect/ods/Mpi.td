// The mpi dialect. docs/ops.md is generated from the descriptions here.

include "Base.td"

def Mpi_Dialect : Dialect {
  let name = "mpi";
  let cppNamespace = "::hlolink::mpi";
  let summary = "MPI communication on tensor values";
  let description = [{
    Ops work on static-shape tensors, unlike upstream MLIR's `mpi`, which works on memrefs.
    Communication happens in source order on every rank, and is never dropped or merged.

    Element types are `i1`, signless and unsigned integers of 8 to 64 bits, `f16`, `bf16`, `f32`,
    `f64`, `complex<f32>`, `complex<f64>` and the 8-bit floats.

    | Reduction | Element types | Meaning |
    | --- | --- | --- |
    | `sum`, `prod` | all but the 8-bit floats | Integers wrap. On `i1`, or and and. |
    | `min`, `max` | all but the 8-bit floats | NaN propagates, and -0 is below +0. Complex numbers compare by real part, then by imaginary part. |
    | `and`, `or`, `xor` | `i1` and integers | Bitwise. |

    You never write a token. `--mpi-thread-tokens` gives each communicating op one as its last
    operand and last result.
  }];
  let extraClassDeclaration = [{
    std::optional<ParseOpHook> getParseOperationHook(::llvm::StringRef) const override;
  }];
}

class Mpi_Op<string mnemonic, list<Trait> traits> : Hlolink_Op<Mpi_Dialect, mnemonic, traits>;

// Reading and writing unnamed memory keeps upstream passes from moving, merging or dropping the op.
class Mpi_Communication<string mnemonic> : Mpi_Op<mnemonic, [MemoryEffects<[MemRead, MemWrite]>]>;

class Mpi_Query<string mnemonic> : Mpi_Op<mnemonic, [NoMemoryEffect]> {
  let results = (outs StaticTensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Mpi_AllreduceOp : Mpi_Communication<"allreduce"> {
  let summary = "Reduces tensors over all ranks";
  let description = [{
    Each result is its operand, reduced element by element over all ranks. Every rank gets the same
    bits. Two ranks that hold `[1, 2]` and `[10, 20]` both get `[11, 22]` from a `sum`.
  }];
  let arguments = (ins StrAttr:$reduction, Variadic<StaticTensorOrToken>:$inputs);
  let results = (outs Variadic<StaticTensorOrToken>:$outputs);
  let assemblyFormat = [{
    custom<Keyword>($reduction) $inputs attr-dict `:`
    custom<SameTypes>(type($inputs), type($outputs))
  }];
}

def Mpi_CommRankOp : Mpi_Query<"comm_rank"> {
  let summary = "The caller's rank";
  let description = [{ The result is a `tensor<i32>`. With no launcher it is 0. }];
}

def Mpi_CommSizeOp : Mpi_Query<"comm_size"> {
  let summary = "The number of ranks";
  let description = [{ The result is a `tensor<i32>`. With no launcher it is 1. }];
}
