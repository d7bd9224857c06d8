// What the mpi and kernel dialects share.

#ifndef HLOLINK_BASE_TD
#define HLOLINK_BASE_TD

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Rust checks the types, since it holds the list of element types and can say what to change.
def StaticTensorOrToken : Type<CPred<"true">, "static-shape tensor, or a final token">;

// An op whose verifier is the Rust code that also reads it for lowering.
class Hlolink_Op<Dialect dialect, string mnemonic, list<Trait> traits, code definitions = "">
    : Op<dialect, mnemonic, traits> {
  let hasVerifier = 1;
  let extraClassDefinition = [{
    ::llvm::LogicalResult $cppClass::verify() { return ::hlolink::verifyInRust(*this); }
  }] # definitions;
}

#endif
