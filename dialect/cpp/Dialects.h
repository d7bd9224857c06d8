// What the dialect crate's C++ files share.

#pragma once

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"

namespace hlolink {

/// Loads the syntax-only stablehlo, chlo and sdy dialects, wherever the context has no real one.
void loadSyntaxDialects(mlir::MLIRContext *context);

/// Makes a pass that needs upstream's `mpi` dialect fail with a message.
void refuseUpstreamMpi(mlir::MLIRContext *context);

/// Reads the attributes of an op, whose definition has these names, from bytecode of any version.
mlir::LogicalResult readProperties(mlir::DialectBytecodeReader &reader, mlir::OperationState &state,
                                   llvm::ArrayRef<llvm::StringRef> names);

/// Marks a dialect's bytecode with the version of its encoding.
struct Bytecode final : mlir::BytecodeDialectInterface {
  explicit Bytecode(mlir::Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(mlir::DialectBytecodeWriter &writer) const final;
  std::unique_ptr<mlir::DialectVersion> readVersion(mlir::DialectBytecodeReader &reader) const final;
};

/// Inlining keeps the order of ops, so it suits every op of ours.
struct Inliner final : mlir::DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  // The exception is a function that ends in `stablehlo.return`, which we would have to rewrite.
  bool isLegalToInline(mlir::Operation *op, mlir::Region *, bool, mlir::IRMapping &) const final {
    return !op->hasTrait<mlir::OpTrait::IsTerminator>() ||
           !mlir::isa<mlir::FunctionOpInterface>(op->getParentOp());
  }

  bool isLegalToInline(mlir::Region *, mlir::Region *source, bool, mlir::IRMapping &) const final {
    return source->hasOneBlock();
  }
};

} // namespace hlolink
