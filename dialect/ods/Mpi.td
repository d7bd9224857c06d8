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

    In place of a named reduction, `allreduce`, `reduce`, `scan` and `reduce_scatter` may have a
    `reducer`, which is a region that combines two ranks' values. It takes a value for each tensor from
    the lower ranks, then one for each from the higher ranks, and returns one for each. If it takes scalars
    it is applied element by element, and otherwise to whole tensors. It must be associative and must not
    communicate. It need not be commutative. `mpi.allreduce` below has an argmax.

    An op talks to all ranks, through a private duplicate of `MPI_COMM_WORLD`, unless it has one of
    these. Peers, roots, `comm_rank` and `comm_size` are then relative to that communicator.

    | Attribute | Meaning |
    | --- | --- |
    | `groups = [[0, 2], [3, 1]]` | Each rank talks within its group, ranked as listed. The groups must hold each rank of the world once. |
    | `comm = "rows"` | A communicator that the host has passed to `hlolink_register_comm`. |

    A collective may also have `plan = "ring"` and `hints = {phase = "warm-up"}`, which steer
    [the choice of its algorithm](plans.md#choosing).

    A collective takes one or more tensors, and has a result for each. They share its root, axes and counts.
    A root is the attribute `root`, or a `tensor<i32>` that is written `root %r` and is the same on all ranks.

    The ranks' blocks are equally long unless the op has `counts`, which lists each rank's length along the
    axis and is the same on all ranks. A tensor that holds one block then has that rank's count, or is padded to the
    largest count, so that one module can serve every rank. Padding is not read, and is zeros in a result.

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
def Mpi_SentOrPeer : Hlolink_Tensor<"the tensors to send, and the destination", [C9]>;
def Mpi_TensorOrRoot : Hlolink_Tensor<"the tensors, and any root", [C9, C37]>;
def Mpi_Blocks : Hlolink_Tensor<"tensor", [C15, C19]>;
def Mpi_Request : Type<IsI32Tensor<"{}">, "`tensor<i32>`">, Cites<[C40]>;
def Mpi_Awaited : Hlolink_Tensor<"the tensors, and any status", [C23]>;

class Mpi_Setting<Pred isKind, string summary, list<Numbered> numbers>
    : OptionalAttr<Hlolink_Attr<isKind, summary, numbers>>;

def Mpi_Reduction : StringBasedAttr<StrAttr.predicate, "reduction">, Cites<[C10, C11]>;
def Mpi_ReductionOrReducer
    : Mpi_Setting<StrAttr.predicate, "reduction, unless the op has a reducer", [C10, C11, C42, C43]>;
def Mpi_Root : Mpi_Setting<IsInteger, "integer", [C13, C18]>;
def Mpi_Axis : Mpi_Setting<IsInteger, "integer", [C13, C14]>;
def Mpi_Counts : Mpi_Setting<IsList, "list of integers", [C38, C39]>;
def Mpi_Tensors : Mpi_Setting<IsInteger, "integer", [C41]>;
def Mpi_Flag : Mpi_Setting<Flag.predicate, "flag", [C7]>;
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
  // The encoding that ODS generates changes whenever an op gains an attribute. See cpp/Bytecode.cpp.
  let useCustomPropertiesEncoding = 1;
  let extraClassDefinition = [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser &parser, ::mlir::OperationState &state) {
      return ::hlolink::parseMpiOp(parser, state);
    }
    void $cppClass::print(::mlir::OpAsmPrinter &printer) { ::hlolink::printMpiOp(printer, *this); }
    ::llvm::LogicalResult $cppClass::readProperties(::mlir::DialectBytecodeReader &reader, ::mlir::OperationState &state) {
      return ::hlolink::readProperties(reader, state, getAttributeNames());
    }
    void $cppClass::writeProperties(::mlir::DialectBytecodeWriter &writer) {
      writer.writeOptionalAttribute(getOperation()->getPropertiesAsAttribute());
    }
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

class Mpi_Reducing<string mnemonic, dag takes, dag gives>
    : Mpi_Collective<mnemonic, !con(takes, (ins Mpi_ReductionOrReducer:$reduction)), gives> {
  // An op with a named reduction has no region, not even an empty one.
  let regions = (region VariadicRegion<AnyRegion>:$reducer);
}

def Mpi_AllreduceOp : Mpi_Reducing<"allreduce",
    (ins ThenToken<Variadic<StaticTensor>>:$inputs),
    (outs ThenToken<Variadic<Mpi_SameTensor>>:$outputs)> {
  let summary = "Reduces tensors over all ranks";
  let description = [{
    Each result is its operand, reduced element by element. Every rank gets the same bits.
    A `sum` takes `[1, 2]` / `[10, 20]` to `[11, 22]` / `[11, 22]`.
  }];
}

def Mpi_ReduceOp : Mpi_Reducing<"reduce",
    (ins ThenToken<Variadic<Mpi_TensorOrRoot>>:$inputs, Mpi_Root:$root),
    (outs ThenToken<Variadic<Mpi_SameTensor>>:$outputs)> {
  let summary = "Reduces tensors onto the root";
  let description = [{
    The other ranks get zeros. A `sum` takes `[1, 2]` / `[10, 20]` to `[11, 22]` / `[0, 0]`.
  }];
}

def Mpi_ScanOp : Mpi_Reducing<"scan",
    (ins ThenToken<Variadic<StaticTensor>>:$inputs),
    (outs ThenToken<Variadic<Mpi_SameTensor>>:$outputs)> {
  let summary = "Reduces tensors over the ranks up to and including the caller";
  let description = [{
    A `sum` takes `[1, 2]` / `[10, 20]` to `[1, 2]` / `[11, 22]`.
  }];
}

def Mpi_BcastOp : Mpi_Collective<"bcast",
    (ins ThenToken<Variadic<Mpi_TensorOrRoot>>:$inputs, Mpi_Root:$root),
    (outs ThenToken<Variadic<Mpi_SameTensor>>:$outputs)> {
  let summary = "Gives every rank the root's tensors";
  let description = [{
    It takes `[1, 2]` / `[3, 4]` to `[1, 2]` / `[1, 2]`.
  }];
}

def Mpi_AllgatherOp : Mpi_Collective<"allgather",
    (ins ThenToken<Variadic<StaticTensor>>:$inputs, Mpi_Axis:$axis, Mpi_Counts:$counts),
    (outs ThenToken<Variadic<Mpi_Blocks>>:$outputs)> {
  let summary = "Joins all ranks' tensors along `axis`, in rank order";
  let description = [{
    It takes `[1, 2]` / `[3, 4]` to `[1, 2, 3, 4]` / `[1, 2, 3, 4]`.
    With `counts = [1, 2]` it takes them to `[1, 3, 4]` / `[1, 3, 4]`.
  }];
}

def Mpi_GatherOp : Mpi_Collective<"gather",
    (ins ThenToken<Variadic<Mpi_TensorOrRoot>>:$inputs, Mpi_Root:$root, Mpi_Axis:$axis, Mpi_Counts:$counts),
    (outs ThenToken<Variadic<Mpi_Blocks>>:$outputs)> {
  let summary = "Joins all ranks' tensors along `axis`, on the root";
  let description = [{
    The other ranks get zeros. It takes `[1, 2]` / `[3, 4]` to `[1, 2, 3, 4]` / `[0, 0, 0, 0]`.
  }];
}

def Mpi_ScatterOp : Mpi_Collective<"scatter",
    (ins ThenToken<Variadic<Mpi_TensorOrRoot>>:$inputs, Mpi_Root:$root, Mpi_Axis:$axis, Mpi_Counts:$counts),
    (outs ThenToken<Variadic<Mpi_Blocks>>:$outputs)> {
  let summary = "Cuts the root's tensors along `axis`, and gives each rank its blocks";
  let description = [{
    Only the root's tensors are read. It takes `[1, 2, 3, 4]` / anything to `[1, 2]` / `[3, 4]`.
    With `counts = [1, 3]` and a padded result it gives `[1, 0, 0]` / `[2, 3, 4]`.
  }];
}

def Mpi_ReduceScatterOp : Mpi_Reducing<"reduce_scatter",
    (ins ThenToken<Variadic<StaticTensor>>:$inputs, Mpi_Axis:$axis, Mpi_Counts:$counts),
    (outs ThenToken<Variadic<Mpi_Blocks>>:$outputs)> {
  let summary = "Reduces tensors, and gives each rank its blocks along `axis`";
  let description = [{
    A `sum` takes `[1, 2]` / `[10, 20]` to `[11]` / `[22]`.
  }];
}

def Mpi_AlltoallOp : Mpi_Collective<"alltoall",
    (ins ThenToken<Variadic<StaticTensor>>:$inputs, Mpi_Axis:$split_axis, Mpi_Axis:$concat_axis,
         Mpi_Counts:$split_counts, Mpi_Counts:$concat_counts),
    (outs ThenToken<Variadic<Mpi_Blocks>>:$outputs)> {
  let summary = "Sends each rank its block of each tensor";
  let description = [{
    The operand is cut along `split_axis`, and the blocks that arrive are joined along `concat_axis`.
    It takes `[1, 2]` / `[3, 4]` to `[1, 3]` / `[2, 4]`.

    Entry r of `split_counts` is the length that goes to rank r, and entry r of `concat_counts` is the length
    that comes from it. With two different axes, the lists are the same on all ranks. With one axis, each rank
    has lists of its own, as in `MPI_Alltoallv`, and nothing is padded.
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

def Mpi_IsendOp : Mpi_Communication<"isend",
    (ins ThenToken<Variadic<Mpi_SentOrPeer>>:$inputs, Mpi_Tag:$tag),
    (outs Mpi_Request:$request)> {
  let summary = "Starts to send tensors to one rank, and gives a request";
  let description = [{
    Each tensor is an ordinary message, so the peer may use any op that receives. The op copies its
    tensors and does not block. Pass the request to `mpi.wait`.
  }];
}

def Mpi_IrecvOp : Mpi_Communication<"irecv",
    (ins ThenToken<Optional<Mpi_Source>>:$source, Mpi_Tag:$tag, Mpi_AnySource:$any_source, Mpi_AnyTag:$any_tag,
         Mpi_Tensors:$tensors),
    (outs Mpi_Request:$request)> {
  let summary = "Starts to receive from one rank, and gives a request";
  let description = [{
    It matches a message as `mpi.recv` does. With `tensors = n` it takes n messages, which all have the
    source and the tag of the first. The `mpi.wait` for the request states their types, and gives them.
  }];
}

def Mpi_IallreduceOp : Mpi_Communication<"iallreduce",
    (ins ThenToken<Variadic<StaticTensor>>:$inputs, Mpi_Reduction:$reduction),
    (outs Mpi_Request:$request)> {
  let summary = "Starts to reduce tensors over all ranks, and gives a request";
  let description = [{
    It pairs with the other ranks' `mpi.iallreduce` ops, in order, and never with an `mpi.allreduce`.
    The `mpi.wait` for the request gives the results. It takes no reducer.
  }];
}

def Mpi_WaitOp : Mpi_Communication<"wait",
    (ins Mpi_Request:$request, ThenToken<Variadic<StaticTensor>>:$overlapping, Mpi_Flag:$status),
    (outs ThenToken<Variadic<Mpi_Awaited>>:$outputs)> {
  let summary = "Waits for a request, and gives what was received or reduced";
  let description = [{
    A wait for a send gives nothing. With `status`, a wait for a receive also gives the status that
    `mpi.recv` would. The op must have the `comm` of the op that made the request, but needs no `groups`.

    XLA may compute a tensor at any time before its first use. To compute one while the messages travel, list
    it after `overlapping`. The op does not read it. XLA may also compute it before the messages start, unless it
    depends on their request: take one of its inputs through a `stablehlo.select` on whether the request is at least 0.

    A request is a number, so loops, branches and calls can carry it. The number 0 is no request, and a wait for
    it gives zeros. Every other request must be waited for exactly once.
    [Lowering](passes.md#--mpi-to-stablehlo) reports the faults that it can see, and the runtime reports the others.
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
