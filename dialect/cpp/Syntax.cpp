// The syntax-only dialects: one registered op for each row of the grammar in src/syntax.
//
// The ops are registered, not left unknown, so that MLIR checks their terminators and dominance and
// sees the symbols in their properties. They declare no effects, so no pass moves or drops one.

#include "Dialects.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;

namespace {

/// Mirrors `Declaration` in src/syntax/hooks.rs.
struct Declaration {
  const void *row;
  MlirStringRef name;
  const MlirStringRef *attributes;
  size_t numAttributes;
  bool isTerminator;
  bool namesValues;
};

} // namespace

// In src/syntax/hooks.rs.
extern "C" {
void hlolink_syntax_declare(MlirStringRef dialect, void (*add)(void *, const Declaration *), void *);
bool hlolink_syntax_parse(const void *row, OpAsmParser *parser, OperationState *state, MlirContext);
bool hlolink_syntax_print(const void *row, OpAsmPrinter *printer, MlirOperation op);
MlirStringRef hlolink_syntax_value_name(MlirOperation op, MlirValue value);
MlirStringRef hlolink_syntax_find_alias(MlirStringRef body);
MlirAttribute hlolink_syntax_attribute(MlirContext, MlirStringRef dialect, MlirStringRef body);
MlirType hlolink_syntax_type(MlirContext, MlirStringRef dialect, MlirStringRef body);
}

namespace {

/// An op's properties are a slot for each attribute of its row, then a dictionary of any others.
class SyntaxOp final : public OperationName::Impl {
public:
  SyntaxOp(const Declaration &declaration, Dialect *dialect, TypeID id)
      : Impl(unwrap(declaration.name), dialect, id, detail::InterfaceMap()), row(declaration.row),
        isTerminator(declaration.isTerminator) {}

  bool hasTrait(TypeID id) final { return isTerminator && id == TypeID::get<OpTrait::IsTerminator>(); }

  OperationName::ParseAssemblyFn getParseAssemblyFn() final {
    return [row = row](OpAsmParser &parser, OperationState &state) {
      return ParseResult(success(hlolink_syntax_parse(row, &parser, &state, wrap(parser.getContext()))));
    };
  }

  void printAssembly(Operation *op, OpAsmPrinter &printer, StringRef) final {
    if (!hlolink_syntax_print(row, &printer, wrap(op)))
      printer.printGenericOp(op);
  }

  std::optional<Attribute> getInherentAttr(Operation *op, StringRef key) final {
    MutableArrayRef<Attribute> stored = slots(op->getPropertiesStorage());
    for (auto [known, slot] : llvm::zip(attributeNames, stored))
      if (known.getValue() == key)
        return slot;
    if (Attribute other = stored.back() ? cast<DictionaryAttr>(stored.back()).get(key) : nullptr)
      return other;
    return std::nullopt;
  }

  void setInherentAttr(Operation *op, StringAttr key, Attribute value) final {
    set(slots(op->getPropertiesStorage()), key, value);
  }

  void populateInherentAttrs(Operation *op, NamedAttrList &all) final {
    MutableArrayRef<Attribute> stored = slots(op->getPropertiesStorage());
    for (auto [known, slot] : llvm::zip(attributeNames, stored))
      if (slot)
        all.append(known, slot);
    if (stored.back())
      all.append(cast<DictionaryAttr>(stored.back()).getValue());
  }

  LogicalResult setPropertiesFromAttr(OperationName, OpaqueProperties storage, Attribute from,
                                      function_ref<InFlightDiagnostic()> emitError) final {
    auto dictionary = dyn_cast<DictionaryAttr>(from);
    if (!dictionary)
      return emitError ? LogicalResult(emitError() << "expected a dictionary") : failure();
    for (NamedAttribute entry : dictionary)
      set(slots(storage), entry.getName(), entry.getValue());
    return success();
  }

  Attribute getPropertiesAsAttr(Operation *op) final {
    NamedAttrList all;
    populateInherentAttrs(op, all);
    return all.empty() ? Attribute() : all.getDictionary(op->getContext());
  }

  int getOpPropertyByteSize() final { return (attributeNames.size() + 1) * sizeof(Attribute); }

  void initProperties(OperationName, OpaqueProperties storage, OpaqueProperties from) final {
    if (from)
      return copyProperties(storage, from);
    llvm::fill(slots(storage), Attribute());
  }

  void copyProperties(OpaqueProperties to, OpaqueProperties from) final {
    llvm::copy(slots(from), slots(to).begin());
  }

  bool compareProperties(OpaqueProperties a, OpaqueProperties b) final { return slots(a) == slots(b); }

  llvm::hash_code hashProperties(OpaqueProperties storage) final {
    return llvm::hash_combine_range(slots(storage));
  }

  // Syntax only: nothing to fold, default, verify or free.
  LogicalResult foldHook(Operation *, ArrayRef<Attribute>, SmallVectorImpl<OpFoldResult> &) final {
    return failure();
  }
  void getCanonicalizationPatterns(RewritePatternSet &, MLIRContext *) final {}
  void populateDefaultAttrs(const OperationName &, NamedAttrList &) final {}
  void populateDefaultProperties(OperationName, OpaqueProperties) final {}
  void deleteProperties(OpaqueProperties) final {}
  LogicalResult verifyInvariants(Operation *) final { return success(); }
  LogicalResult verifyRegionInvariants(Operation *op) final {
    return isTerminator ? OpTrait::impl::verifyIsTerminator(op) : success();
  }
  LogicalResult verifyInherentAttrs(OperationName, NamedAttrList &,
                                    function_ref<InFlightDiagnostic()>) final {
    return success();
  }

private:
  MutableArrayRef<Attribute> slots(OpaqueProperties storage) {
    return {storage.as<Attribute *>(), attributeNames.size() + 1};
  }

  void set(MutableArrayRef<Attribute> stored, StringAttr key, Attribute value) {
    if (auto *known = llvm::find(attributeNames, key); known != attributeNames.end()) {
      stored[known - attributeNames.begin()] = value;
      return;
    }
    NamedAttrList others(cast_or_null<DictionaryAttr>(stored.back()));
    value ? others.set(key, value) : others.erase(key);
    stored.back() = others.empty() ? Attribute() : others.getDictionary(key.getContext());
  }

  const void *row;
  bool isTerminator;
};

struct Bytecode : BytecodeOpInterface::FallbackModel<Bytecode> {
  static LogicalResult readProperties(DialectBytecodeReader &reader, OperationState &state) {
    DictionaryAttr properties;
    LogicalResult read = reader.readOptionalAttribute(properties);
    state.propertiesAttr = properties;
    return read;
  }
  void writeProperties(Operation *op, DialectBytecodeWriter &writer) const {
    writer.writeOptionalAttribute(op->getPropertiesAsAttribute());
  }
};

struct ValueNames : OpAsmOpInterface::FallbackModel<ValueNames> {
  static void name(Operation *op, ValueRange values, OpAsmSetValueNameFn setName) {
    for (Value value : values)
      if (StringRef name = unwrap(hlolink_syntax_value_name(wrap(op), wrap(value))); !name.empty())
        setName(value, name);
  }
  void getAsmResultNames(Operation *op, OpAsmSetValueNameFn setName) const {
    name(op, op->getResults(), setName);
  }
  void getAsmBlockArgumentNames(Operation *op, Region &region, OpAsmSetValueNameFn setName) const {
    name(op, region.getArguments(), setName);
  }
  void getAsmBlockNames(Operation *, OpAsmSetBlockNameFn) const {}
  static StringRef getDefaultDialect() { return ""; }
};

ParseResult parseUnknownOp(OpAsmParser &parser, OperationState &state) {
  return parser.emitError(parser.getNameLoc())
         << "has no custom form that hlolink knows; print the module in generic form, with "
            "--mlir-print-op-generic or, in Python, "
            "module.operation.get_asm(print_generic_op_form=True)";
}

/// The body is kept as text, and would be printed without the alias's definition.
LogicalResult refuseAlias(DialectAsmParser &parser) {
  StringRef alias = unwrap(hlolink_syntax_find_alias(wrap(parser.getFullSymbolSpec())));
  if (alias.empty())
    return success();
  return parser.emitError(parser.getNameLoc(), "hlolink cannot expand the alias ") << alias << " here; spell it out";
}

class SyntaxDialect final : public Dialect {
public:
  SyntaxDialect(StringRef name, MLIRContext *context, TypeID id) : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
    addInterfaces<hlolink::Inliner>();
    auto add = [](void *self, const Declaration *declaration) {
      static_cast<SyntaxDialect *>(self)->add(*declaration);
    };
    hlolink_syntax_declare(wrap(name), add, this);
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const final { return parseUnknownOp; }

  Attribute parseAttribute(DialectAsmParser &parser, Type) const final {
    if (failed(refuseAlias(parser)))
      return {};
    return unwrap(hlolink_syntax_attribute(wrap(getContext()), wrap(getNamespace()),
                                           wrap(parser.getFullSymbolSpec())));
  }

  Type parseType(DialectAsmParser &parser) const final {
    if (failed(refuseAlias(parser)))
      return {};
    return unwrap(hlolink_syntax_type(wrap(getContext()), wrap(getNamespace()),
                                      wrap(parser.getFullSymbolSpec())));
  }

private:
  void add(const Declaration &declaration) {
    SmallVector<StringRef> attributes;
    for (MlirStringRef name : ArrayRef(declaration.attributes, declaration.numAttributes))
      attributes.push_back(unwrap(name));
    TypeID id = ids.allocate();
    RegisteredOperationName::insert(std::make_unique<SyntaxOp>(declaration, this, id), attributes);
    RegisteredOperationName name = *RegisteredOperationName::lookup(id, getContext());
    name.attachInterface<Bytecode>();
    if (declaration.namesValues)
      name.attachInterface<ValueNames>();
  }

  TypeIDAllocator ids;
};

} // namespace

void hlolink::loadSyntaxDialects(MLIRContext *context) {
  static SelfOwningTypeID ids[4];
  // mhlo has no rows: JAX still prints a few of its attributes, and they only need keeping.
  static constexpr StringRef names[] = {"stablehlo", "chlo", "sdy", "mhlo"};
  for (auto [name, id] : llvm::zip(names, ids))
    if (!context->getOrLoadDialect(name))
      context->getOrLoadDialect(name, id, [&, name = name, id = id.getTypeID()] {
        return std::make_unique<SyntaxDialect>(name, context, id);
      });
}
