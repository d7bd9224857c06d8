// The encoding of the attributes of the mpi ops, kernel.source and kernel.func in bytecode.
//
// Version 1 holds them as one dictionary, so an op can gain attributes. Bytecode with no version holds a
// slot for each attribute that the op had then, in the order of their names.

#include "Dialects.h"

using namespace mlir;

static constexpr uint64_t currentVersion = 1;

void hlolink::Bytecode::writeVersion(DialectBytecodeWriter &writer) const { writer.writeVarInt(currentVersion); }

std::unique_ptr<DialectVersion> hlolink::Bytecode::readVersion(DialectBytecodeReader &reader) const {
  uint64_t version;
  if (failed(reader.readVarInt(version)))
    return nullptr;
  if (version > currentVersion) {
    reader.emitError() << "the " << getDialect()->getNamespace() << " dialect's bytecode has version " << version
                       << ", but this hlolink reads up to " << currentVersion;
    return nullptr;
  }
  return std::make_unique<DialectVersion>();
}

static LogicalResult readSlots(DialectBytecodeReader &reader, OperationState &state, ArrayRef<StringRef> names) {
  static constexpr StringRef slots[] = {
      "any_source", "any_tag",  "axis",      "checked",    "comm",     "concat_axis", "convention", "file",
      "groups",     "hints",    "language",  "num_outs",   "plan",     "recv_tag",    "recv_tags",  "reduction",
      "root",       "send_tag", "send_tags", "split_axis", "sym_name", "symbol",      "tag",        "text"};
  static constexpr StringRef required[] = {"num_outs", "reduction", "sym_name"};
  NamedAttrList found;
  for (StringRef name : slots) {
    if (!llvm::is_contained(names, name))
      continue;
    Attribute value;
    if (failed(llvm::is_contained(required, name) ? reader.readAttribute(value) : reader.readOptionalAttribute(value)))
      return failure();
    if (value)
      found.append(name, value);
  }
  state.propertiesAttr = found.getDictionary(state.getContext());
  return success();
}

LogicalResult hlolink::readProperties(DialectBytecodeReader &reader, OperationState &state, ArrayRef<StringRef> names) {
  if (failed(reader.getDialectVersion(state.name.getDialectNamespace())))
    return readSlots(reader, state, names);
  DictionaryAttr properties;
  LogicalResult read = reader.readOptionalAttribute(properties);
  state.propertiesAttr = properties;
  return read;
}
