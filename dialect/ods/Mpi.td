// The mpi dialect. docs/ops.md is generated from the descriptions here.

include "Base.td"
include "mlir/IR/OpAsmInterface.td"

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

class IsI32Tensor<string shape> : And<[
  IsStaticTensor,
  CPred<"::llvm::cast<::mlir::ShapedType>($_self).getElementType().isSignlessInteger(32)">,
  CPred<"::llvm::cast<::mlir::ShapedType>($_self).getShape().equals(" # shape # ")">]>;

def Mpi_Number : Type<IsI32Tensor<"{}">, "`tensor<i32>`">, Cites<[C9]>;
def Mpi_Status : Type<IsI32Tensor<"{2}">, "`tensor<2xi32>`">, Cites<[C23]>;
// With `any_source` it is not read, and may be any tensor.
def Mpi_Source : Type<IsStaticTensor, "`tensor<i32>`">, Cites<[C9, C21]>;
def Mpi_SameTensor : Hlolink_Tensor<"tensor of its operand's type", [C12]>;
def Mpi_SentOrPeers : Hlolink_Tensor<"the tensors to send, the destinations, and any sources", [C35]>;
def Mpi_Blocks : Hlolink_Tensor<"tensor", [C15, C19]>;

class Mpi_Setting<Pred isKind, string summary, list<Numbered> numbers>
    : OptionalAttr<Hlolink_Attr<isKind, summary, numbers>>;

def Mpi_Reduction : StringBasedAttr<StrAttr.predicate, "reduction">, Cites<[C10, C11]>;
def Mpi_Root : Mpi_Setting<IsInteger, "integer", [C13, C18]>;
def Mpi_Axis : Mpi_Setting<IsInteger, "integer", [C13, C14]>;
def Mpi_Tag : Mpi_Setting<IsInteger, "integer", [C13]>;
def Mpi_Tags : Mpi_Setting<IsList, "list of integers", [C36]>;
def Mpi_AnySource : Mpi_Setting<Flag.predicate, "flag", [C7, C21]>;
def Mpi_AnyTag : Mpi_Setting<Flag.predicate, "flag", [C7, C22]>;
def Mpi_Groups : Mpi_Setting<IsList, "lists of ranks", [C16, C17]>;
def Mpi_Name : Mpi_Setting<StrAttr.predicate, "string", [C6]>;
def Mpi_Hints : Mpi_Setting<DictionaryAttr.predicate, "dictionary", [C20]>;

// All the ops share one form, which src/syntax/mpi.rs parses and prints from the contract's table of ops.
// Naming `OpAsmOpInterface` keeps ODS from printing each result under its name.
class Mpi_Op<string mnemonic, dag takes, dag gives, list<Trait> effects, list<Numbered> numbers = []>
    : Hlolink_Op<Mpi_Dialect, mnemonic, !listconcat(effects, [OpAsmOpInterface]), !listconcat([C8], numbers)> {
  let arguments = !con(takes, (ins Mpi_Groups:$groups, Mpi_Name:$comm));
  let results = gives;
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser &parser, ::mlir::OperationState &state) {
      return ::hlolink::parseMpiOp(parser, state);
    }
    void $cppClass::print(::mlir::OpAsmPrinter &printer) { ::hlolink::printMpiOp(printer, *this); }
  }];
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins), [{}]>];
}

// Adds `token` to some operands or results, unless a group of theirs already holds it.
class Mpi_Threaded<dag values, dag token> {
  list<int> holders = !filter(index, !range(!size(values)), !isa<ThenToken>(!getdagarg<Constraint>(values, index)));
  dag all = !if(!empty(holders), !con(values, token), values);
}

// Reading and writing unnamed memory keeps upstream passes from moving, merging or dropping the op.
class Mpi_Communication<string mnemonic, dag takes, dag gives>
    : Mpi_Op<mnemonic,
             Mpi_Threaded<takes, (ins Optional<Token>:$token)>.all,
             Mpi_Threaded<gives, (outs Optional<Token>:$next_token)>.all,
             [MemoryEffects<[MemRead, MemWrite]>], [C4]>;

class Mpi_Collective<string mnemonic, dag takes, dag gives>
    : Mpi_Communication<mnemonic, !con(takes, (ins Mpi_Name:$plan, Mpi_Hints:$hints)), gives>;

class Mpi_Query<string mnemonic, dag gives> : Mpi_Op<mnemonic, (ins), gives, [NoMemoryEffect]>;

def Mpi_AllreduceOp : Mpi_Collective<"allreduce",
    (ins ThenToken<Variadic<StaticTensor>>:$inputs, Mpi_Reduction:$reduction),
    (outs ThenToken<Variadic<Mpi_SameTensor>>:$outputs)> {
  let summary = "Reduces tensors over all ranks";
  let description = [{
    Each result is its operand, reduced element by element. Every rank gets the same bits.
    A `sum` takes `[1, 2]` / `[10, 20]` to `[11, 22]` / `[11, 22]`.
  }];
}

def Mpi_ReduceOp : Mpi_Collective<"reduce",
    (ins StaticTensor:$input, Mpi_Reduction:$reduction, Mpi_Root:$root),
    (outs Mpi_SameTensor:$output)> {
  let summary = "Reduces a tensor onto the root";
  let description = [{
    The other ranks get zeros. A `sum` takes `[1, 2]` / `[10, 20]` to `[11, 22]` / `[0, 0]`.
  }];
}

def Mpi_ScanOp : Mpi_Collective<"scan",
    (ins StaticTensor:$input, Mpi_Reduction:$reduction),
    (outs Mpi_SameTensor:$output)> {
  let summary = "Reduces a tensor over the ranks up to and including the caller";
  let description = [{
    A `sum` takes `[1, 2]` / `[10, 20]` to `[1, 2]` / `[11, 22]`.
  }];
}

def Mpi_BcastOp : Mpi_Collective<"bcast",
    (ins StaticTensor:$input, Mpi_Root:$root),
    (outs Mpi_SameTensor:$output)> {
  let summary = "Gives every rank the root's tensor";
  let description = [{
    It takes `[1, 2]` / `[3, 4]` to `[1, 2]` / `[1, 2]`.
  }];
}

def Mpi_AllgatherOp : Mpi_Collective<"allgather",
    (ins StaticTensor:$input, Mpi_Axis:$axis),
    (outs Mpi_Blocks:$output)> {
  let summary = "Joins all ranks' tensors along `axis`, in rank order";
  let description = [{
    It takes `[1, 2]` / `[3, 4]` to `[1, 2, 3, 4]` / `[1, 2, 3, 4]`.
  }];
}

def Mpi_GatherOp : Mpi_Collective<"gather",
    (ins StaticTensor:$input, Mpi_Root:$root, Mpi_Axis:$axis),
    (outs Mpi_Blocks:$output)> {
  let summary = "Joins all ranks' tensors along `axis`, on the root";
  let description = [{
    The other ranks get zeros. It takes `[1, 2]` / `[3, 4]` to `[1, 2, 3, 4]` / `[0, 0, 0, 0]`.
  }];
}

def Mpi_ScatterOp : Mpi_Collective<"scatter",
    (ins StaticTensor:$input, Mpi_Root:$root, Mpi_Axis:$axis),
    (outs Mpi_Blocks:$output)> {
  let summary = "Cuts the root's tensor along `axis`, and gives each rank its block";
  let description = [{
    Only the root's operand is read. It takes `[1, 2, 3, 4]` / anything to `[1, 2]` / `[3, 4]`.
  }];
}

def Mpi_ReduceScatterOp : Mpi_Collective<"reduce_scatter",
    (ins StaticTensor:$input, Mpi_Reduction:$reduction, Mpi_Axis:$axis),
    (outs Mpi_Blocks:$output)> {
  let summary = "Reduces a tensor, and gives each rank its block along `axis`";
  let description = [{
    A `sum` takes `[1, 2]` / `[10, 20]` to `[11]` / `[22]`.
  }];
}

def Mpi_AlltoallOp : Mpi_Collective<"alltoall",
    (ins StaticTensor:$input, Mpi_Axis:$split_axis, Mpi_Axis:$concat_axis),
    (outs Mpi_Blocks:$output)> {
  let summary = "Sends each rank its block of a tensor";
  let description = [{
    The operand is cut along `split_axis`, and the blocks that arrive are joined along `concat_axis`.
    It takes `[1, 2]` / `[3, 4]` to `[1, 3]` / `[2, 4]`.
  }];
}

def Mpi_SendOp : Mpi_Communication<"send",
    (ins StaticTensor:$input, Mpi_Number:$destination, Mpi_Tag:$tag),
    (outs)> {
  let summary = "Sends a tensor to one rank";
  let description = [{
    Sending to -1 does nothing. The op may block until a `recv` matches it. Messages from one rank
    with one tag arrive in order.
  }];
}

def Mpi_RecvOp : Mpi_Communication<"recv",
    (ins ThenToken<Optional<Mpi_Source>>:$source, Mpi_Tag:$tag, Mpi_AnySource:$any_source, Mpi_AnyTag:$any_tag),
    (outs StaticTensor:$output, ThenToken<Optional<Mpi_Status>>:$status)> {
  let summary = "Receives a tensor from one rank";
  let description = [{
    Receiving from -1 gives zeros. A message of another element type or count is an error.

    With `any_tag`, every tag matches. With `any_source`, every rank does; `from` may then be left
    out, and is not read.

    A second result is the status: the rank that the message came from, and then its tag. After a
    receive from -1 it is `[-1, -1]`. If rank 1 sends `[3, 4]` with the tag 7, then a `recv` with
    `any_source` and `any_tag` gives `[3, 4]` and `[1, 7]`.
  }];
}

def Mpi_SendrecvOp : Mpi_Communication<"sendrecv",
    (ins StaticTensor:$input, Mpi_Number:$destination, ThenToken<Optional<Mpi_Source>>:$source,
         Mpi_Tag:$send_tag, Mpi_Tag:$recv_tag, Mpi_AnySource:$any_source, Mpi_AnyTag:$any_tag),
    (outs StaticTensor:$output, ThenToken<Optional<Mpi_Status>>:$status)> {
  let summary = "Sends and receives at once, so that a ring of ranks cannot deadlock";
  let description = [{
    It sends as `mpi.send` does, and receives as `mpi.recv` does, with the same optional status. A rank
    may be its own peer, also with no MPI.
  }];
}

def Mpi_ExchangeOp : Mpi_Communication<"exchange",
    (ins ThenToken<Variadic<Mpi_SentOrPeers>>:$inputs, Mpi_Tags:$send_tags, Mpi_Tags:$recv_tags),
    (outs ThenToken<Variadic<StaticTensor>>:$outputs)> {
  let summary = "Sends and receives several messages at once";
  let description = [{
    Each tensor goes to its entry of the list after `to`, and each result comes from its entry of the
    list after `from`. An op with no results has no `from`. In `recv_tags`, -1 matches every tag.

    All sends start before any receive waits. Each is an ordinary message, sent or received in the
    order listed, so a peer may use `mpi.send`, `mpi.recv` or `mpi.sendrecv`. Short messages to one
    peer travel together. If each rank names the other twice, it takes `[1], [2]` / `[3], [4]` to
    `[3], [4]` / `[1], [2]`.
  }];
}

def Mpi_BarrierOp : Mpi_Collective<"barrier", (ins), (outs)> {
  let summary = "Waits until every rank has reached it";
  let description = [{
    It orders communication and `side_effect` kernels. Pure computation may still move across it.
  }];
}

def Mpi_CommRankOp : Mpi_Query<"comm_rank", (outs Mpi_Number:$rank)> {
  let summary = "The caller's rank";
  let description = [{
    With no launcher it is 0.
  }];
}

def Mpi_CommSizeOp : Mpi_Query<"comm_size", (outs Mpi_Number:$size)> {
  let summary = "The number of ranks";
  let description = [{
    With no launcher it is 1.
  }];
}
