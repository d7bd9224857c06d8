// What the mpi and kernel dialects share.

#ifndef HLOLINK_BASE_TD
#define HLOLINK_BASE_TD

include "Constraints.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// The Rust code that reads an op for lowering checks its numbered constraints. As a structural trait it
// runs before the checks that ODS generates, whose messages would not say what to change.
def VerifiedInRust : NativeOpTrait<"VerifiedInRust">, StructuralOpTrait {
  let cppNamespace = "::hlolink";
}

class Hlolink_Op<Dialect dialect, string mnemonic, list<Trait> traits, list<Numbered> numbers>
    : Op<dialect, mnemonic, !listconcat([VerifiedInRust], traits)>, Cites<!listconcat([C5], numbers)>;

def IsStaticTensor : And<[IsRankedTensorTypePred, HasStaticShapePred]>;

class Hlolink_Tensor<string summary, list<Numbered> numbers = []>
    : Type<IsStaticTensor, summary>, Cites<!listconcat([C1, C2, C3], numbers)>;

def StaticTensor : Hlolink_Tensor<"tensor">;
def Token : Type<CPred<"::hlolink::isToken($_self)">, "token">;

// Values whose number varies, and then the op's token if it has one. The token could be a group of its
// own only if the op stored each group's size, which existing generic forms and bytecode do not hold.
class ThenToken<TypeConstraint values>
    : Variadic<AnyTypeOf<[Type<values.predicate, values.summary>, Token]>> {
  TypeConstraint declared = values;
}

// MLIR drops a value that does not fit an attribute's storage, so these store any, for the verifier to refuse.
class Hlolink_Attr<Pred isKind, string summary, list<Numbered> numbers>
    : Attr<isKind, summary>, Cites<numbers> {
  let storageType = "::mlir::Attribute";
  let returnType = "::mlir::Attribute";
  let convertFromStorage = "$_self";
}

class IsA<string kinds> : CPred<"::llvm::isa<" # kinds # ">($_self)">;

def IsInteger : IsA<"::mlir::IntegerAttr">;
def IsList : IsA<"::mlir::ArrayAttr, ::mlir::DenseI64ArrayAttr, ::mlir::DenseIntElementsAttr">;

def Flag : Hlolink_Attr<IsA<"::mlir::UnitAttr, ::mlir::BoolAttr">, "flag", [C7]>;

#endif
