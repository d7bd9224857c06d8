// The mpi dialect. docs/ops.md is generated from the descriptions here.

include "Base.td"

def Mpi_Dialect : Dialect {
  let name = "mpi";
  let cppNamespace = "::hlolink::mpi";
  let summary = "MPI communication on tensor values";
  let description = [{
    Ops work on static-shape tensors, unlike upstream MLIR's `mpi`, which works on memrefs.
    Communication happens in source order on every rank, and is never dropped.

    Element types are `i1`, signless and unsigned integers of 8 to 64 bits, `f16`, `bf16`, `f32`,
    `f64`, `complex<f32>`, `complex<f64>` and the 8-bit floats.

    | Reduction | Element types | Meaning |
    | --- | --- | --- |
    | `sum`, `prod` | all but the 8-bit floats | Integers wrap. On `i1`, or and and. |
    | `min`, `max` | all but the 8-bit floats | NaN propagates, and -0 is below +0. Complex numbers compare by real part, then by imaginary part. |
    | `and`, `or`, `xor` | `i1` and integers | Bitwise. |

    An op talks to all ranks, through a private duplicate of `MPI_COMM_WORLD`, unless it has one of
    these. Peers, roots, `comm_rank` and `comm_size` are then relative to that communicator.

    | Attribute | Meaning |
    | --- | --- |
    | `groups = [[0, 2], [3, 1]]` | Each rank talks within its group, ranked as listed. The groups must hold each rank of the world once. |
    | `comm = "rows"` | A communicator that the host has passed to `hlolink_register_comm`. |

    A collective may also have `plan = "ring"` and `hints = {phase = "warm-up"}`, which steer
    [the choice of its algorithm](plans.md#choosing).

    Roots, axes and tags are 0 unless given. Where an op splits or joins along an axis, a scalar
    counts as a list of one. Each example below shows two ranks, with a slash between them.

    You never write a token. `--mpi-thread-tokens` gives each communicating op one as its last
    operand, spelled `after %token`, and as its last result.
  }];
  let extraClassDeclaration = [{
    std::optional<ParseOpHook> getParseOperationHook(::llvm::StringRef) const override;
  }];
}

// Rust checks these. A narrower constraint would make MLIR drop a value of the wrong kind unseen.
defvar Setting = OptionalAttr<AnyAttr>;

// All the ops share one form, which src/syntax/mpi.rs parses and prints.
class Mpi_Op<string mnemonic, dag attributes, list<Trait> traits>
    : Hlolink_Op<Mpi_Dialect, mnemonic, traits, [{
  ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser &parser, ::mlir::OperationState &state) {
    return ::hlolink::parseMpiOp(parser, state);
  }
  void $cppClass::print(::mlir::OpAsmPrinter &printer) { ::hlolink::printMpiOp(printer, *this); }
}]> {
  let arguments =
    !con((ins Variadic<StaticTensorOrToken>:$inputs, Setting:$groups, Setting:$comm), attributes);
  let results = (outs Variadic<StaticTensorOrToken>:$outputs);
  let hasCustomAssemblyFormat = 1;
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins), [{}]>];
}

// Reading and writing unnamed memory keeps upstream passes from moving, merging or dropping the op.
class Mpi_Communication<string mnemonic, dag attributes>
    : Mpi_Op<mnemonic, attributes, [MemoryEffects<[MemRead, MemWrite]>]>;

class Mpi_Collective<string mnemonic, dag attributes>
    : Mpi_Communication<mnemonic, !con(attributes, (ins Setting:$plan, Setting:$hints))>;

class Mpi_Query<string mnemonic, dag attributes> : Mpi_Op<mnemonic, attributes, [NoMemoryEffect]>;

def Mpi_AllreduceOp : Mpi_Collective<"allreduce", (ins StrAttr:$reduction)> {
  let summary = "Reduces tensors over all ranks";
  let description = [{
    Each result is its operand, reduced element by element. Every rank gets the same bits.
    A `sum` takes `[1, 2]` / `[10, 20]` to `[11, 22]` / `[11, 22]`.
  }];
}

def Mpi_ReduceOp : Mpi_Collective<"reduce", (ins StrAttr:$reduction, Setting:$root)> {
  let summary = "Reduces a tensor onto the root";
  let description = [{
    The other ranks get zeros. A `sum` takes `[1, 2]` / `[10, 20]` to `[11, 22]` / `[0, 0]`.
  }];
}

def Mpi_ScanOp : Mpi_Collective<"scan", (ins StrAttr:$reduction)> {
  let summary = "Reduces a tensor over the ranks up to and including the caller";
  let description = [{
    A `sum` takes `[1, 2]` / `[10, 20]` to `[1, 2]` / `[11, 22]`.
  }];
}

def Mpi_BcastOp : Mpi_Collective<"bcast", (ins Setting:$root)> {
  let summary = "Gives every rank the root's tensor";
  let description = [{
    It takes `[1, 2]` / `[3, 4]` to `[1, 2]` / `[1, 2]`.
  }];
}

def Mpi_AllgatherOp : Mpi_Collective<"allgather", (ins Setting:$axis)> {
  let summary = "Joins all ranks' tensors along `axis`, in rank order";
  let description = [{
    It takes `[1, 2]` / `[3, 4]` to `[1, 2, 3, 4]` / `[1, 2, 3, 4]`.
  }];
}

def Mpi_GatherOp : Mpi_Collective<"gather", (ins Setting:$root, Setting:$axis)> {
  let summary = "Joins all ranks' tensors along `axis`, on the root";
  let description = [{
    The other ranks get zeros. It takes `[1, 2]` / `[3, 4]` to `[1, 2, 3, 4]` / `[0, 0, 0, 0]`.
  }];
}

def Mpi_ScatterOp : Mpi_Collective<"scatter", (ins Setting:$root, Setting:$axis)> {
  let summary = "Cuts the root's tensor along `axis`, and gives each rank its block";
  let description = [{
    Only the root's operand is read. It takes `[1, 2, 3, 4]` / anything to `[1, 2]` / `[3, 4]`.
  }];
}

def Mpi_ReduceScatterOp : Mpi_Collective<"reduce_scatter", (ins StrAttr:$reduction, Setting:$axis)> {
  let summary = "Reduces a tensor, and gives each rank its block along `axis`";
  let description = [{
    A `sum` takes `[1, 2]` / `[10, 20]` to `[11]` / `[22]`.
  }];
}

def Mpi_AlltoallOp : Mpi_Collective<"alltoall", (ins Setting:$split_axis, Setting:$concat_axis)> {
  let summary = "Sends each rank its block of a tensor";
  let description = [{
    The operand is cut along `split_axis`, and the blocks that arrive are joined along `concat_axis`.
    It takes `[1, 2]` / `[3, 4]` to `[1, 3]` / `[2, 4]`.
  }];
}

def Mpi_SendOp : Mpi_Communication<"send", (ins Setting:$tag)> {
  let summary = "Sends a tensor to one rank";
  let description = [{
    The destination is a `tensor<i32>`, and sending to -1 does nothing. The op may block until a
    `recv` matches it. Messages from one rank with one tag arrive in order.
  }];
}

def Mpi_RecvOp : Mpi_Communication<"recv", (ins Setting:$tag, Setting:$any_source, Setting:$any_tag)> {
  let summary = "Receives a tensor from one rank";
  let description = [{
    The source is a `tensor<i32>`, and receiving from -1 gives zeros. A message of another element
    type or count is an error.

    With `any_tag`, every tag matches. With `any_source`, every rank does; `from` may then be left
    out, and is not read.
  }];
}

def Mpi_SendrecvOp : Mpi_Communication<"sendrecv", (ins Setting:$send_tag, Setting:$recv_tag, Setting:$any_source, Setting:$any_tag)> {
  let summary = "Sends and receives at once, so that a ring of ranks cannot deadlock";
  let description = [{
    Its attributes are `send_tag`, `recv_tag`, `any_source` and `any_tag`. A rank may be its own
    peer, also with no MPI.
  }];
}

def Mpi_BarrierOp : Mpi_Collective<"barrier", (ins)> {
  let summary = "Waits until every rank has reached it";
  let description = [{
    It orders communication and `side_effect` kernels. Pure computation may still move across it.
  }];
}

def Mpi_CommRankOp : Mpi_Query<"comm_rank", (ins)> {
  let summary = "The caller's rank";
  let description = [{
    With no launcher it is 0.
  }];
}

def Mpi_CommSizeOp : Mpi_Query<"comm_size", (ins)> {
  let summary = "The number of ranks";
  let description = [{
    With no launcher it is 1.
  }];
}
