// Registers the mpi and kernel dialects that ODS defines.

#include "Dialects.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

using namespace mlir;

// In src/ops/hooks.rs.
extern "C" bool hlolink_verify(MlirOperation op);
extern "C" bool hlolink_verify_callee(MlirOperation call, MlirOperation callee);
extern "C" bool hlolink_verify_variants(MlirOperation op, MlirOperation cpu, MlirOperation cuda);
extern "C" bool hlolink_has_side_effect(MlirOperation call);
extern "C" bool hlolink_is_token(MlirType type);
// In src/syntax/hooks.rs.
extern "C" bool hlolink_mpi_parse(MlirStringRef name, OpAsmParser *, OperationState *, MlirContext);
extern "C" bool hlolink_mpi_print(OpAsmPrinter *, MlirOperation op);

namespace hlolink {

template <typename Concrete> struct VerifiedInRust : OpTrait::TraitBase<Concrete, VerifiedInRust> {
  static LogicalResult verifyTrait(Operation *op) { return success(hlolink_verify(wrap(op))); }
};

static bool isToken(Type type) { return hlolink_is_token(wrap(type)); }

static ParseResult parseMpiOp(OpAsmParser &parser, OperationState &state) {
  return success(hlolink_mpi_parse(wrap(state.name.getStringRef()), &parser, &state, wrap(parser.getContext())));
}

static void printMpiOp(OpAsmPrinter &printer, Operation *op) {
  if (!hlolink_mpi_print(&printer, wrap(op)))
    printer.printGenericOp(op, /*printOpName=*/false);
}

} // namespace hlolink

#include "KernelDialect.h.inc"
#include "MpiDialect.h.inc"
#define GET_OP_CLASSES
#include "KernelOps.h.inc"
#define GET_OP_CLASSES
#include "MpiOps.h.inc"

#include "KernelDialect.cpp.inc"
#include "MpiDialect.cpp.inc"
#define GET_OP_CLASSES
#include "KernelOps.cpp.inc"
#define GET_OP_CLASSES
#include "MpiOps.cpp.inc"

void hlolink::mpi::MpiDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "MpiOps.cpp.inc"
      >();
  addInterfaces<Inliner, Bytecode>();
}

static ParseResult parseUnknownMpiOp(OpAsmParser &parser, OperationState &) {
  return parser.emitError(parser.getNameLoc())
         << "is not in hlolink's mpi dialect, which works on tensors and replaces upstream MLIR's";
}

std::optional<Dialect::ParseOpHook> hlolink::mpi::MpiDialect::getParseOperationHook(StringRef) const {
  return parseUnknownMpiOp;
}

void hlolink::kernel::KernelDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "KernelOps.cpp.inc"
      >();
  addInterfaces<Inliner, Bytecode>();
}

LogicalResult hlolink::kernel::CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *callee = symbols.lookupNearestSymbolFrom(*this, getCalleeAttr());
  return success(hlolink_verify_callee(wrap(getOperation()), wrap(callee)));
}

LogicalResult hlolink::kernel::VariantsOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto find = [&](FlatSymbolRefAttr name) {
    return wrap(name ? symbols.lookupNearestSymbolFrom(*this, name) : nullptr);
  };
  return success(hlolink_verify_variants(wrap(getOperation()), find(getCpuAttr()), find(getCudaAttr())));
}

ParseResult hlolink::kernel::FuncOp::parse(OpAsmParser &parser, OperationState &state) {
  StringAttr name;
  SmallVector<OpAsmParser::Argument> parameters, outs;
  auto parseList = [&](auto &list) {
    return parser.parseArgumentList(list, AsmParser::Delimiter::Paren, /*allowType=*/true);
  };
  if (parser.parseSymbolName(name, getSymNameAttrName(state.name), state.attributes) || parseList(parameters) ||
      (succeeded(parser.parseOptionalKeyword("outs")) && parseList(outs)))
    return failure();
  state.addAttribute(getNumOutsAttrName(state.name), parser.getBuilder().getI64IntegerAttr(outs.size()));
  parameters.append(outs);
  return failure(parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
                 parser.parseRegion(*state.addRegion(), parameters));
}

void hlolink::kernel::FuncOp::print(OpAsmPrinter &printer) {
  auto printList = [&](ArrayRef<BlockArgument> list) {
    printer << '(';
    llvm::interleaveComma(list, printer, [&](BlockArgument one) { printer.printRegionArgument(one); });
    printer << ')';
  };
  printer << ' ';
  printer.printSymbolName(getSymName());
  printList(getBody().getArguments().drop_back(getNumOuts()));
  printer << " outs";
  printList(getBody().getArguments().take_back(getNumOuts()));
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), {getSymNameAttrName(), getNumOutsAttrName()});
  printer << ' ';
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

void hlolink::kernel::CallOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!hlolink_has_side_effect(wrap(getOperation())))
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

template <typename Ours> static bool isTaken(MLIRContext *context) {
  Dialect *loaded = context->getLoadedDialect(Ours::getDialectNamespace());
  return loaded && loaded->getTypeID() != TypeID::get<Ours>();
}

/// Loads our dialects, or returns the name under which another one is already loaded. A loaded
/// dialect wins over a registered one, which is how our `mpi` shadows upstream's.
extern "C" const char *hlolinkLoadDialects(MlirContext wrapped) {
  MLIRContext *context = unwrap(wrapped);
  if (isTaken<hlolink::mpi::MpiDialect>(context))
    return "mpi";
  if (isTaken<hlolink::kernel::KernelDialect>(context))
    return "kernel";
  context->loadDialect<hlolink::mpi::MpiDialect, hlolink::kernel::KernelDialect>();
  hlolink::loadSyntaxDialects(context);
  hlolink::refuseUpstreamMpi(context);
  return nullptr;
}

/// Makes every context that is built from `registry` load our dialects before any other.
extern "C" void hlolinkExtendRegistry(MlirDialectRegistry registry) {
  unwrap(registry)->insert<hlolink::kernel::KernelDialect>();
  unwrap(registry)->addExtension(
      +[](MLIRContext *context, BuiltinDialect *) { hlolinkLoadDialects(wrap(context)); });
}
