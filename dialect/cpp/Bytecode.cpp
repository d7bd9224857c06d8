// The encoding of the mpi ops' attributes in bytecode.
//
// Version 1 holds them as one dictionary, so an op can gain attributes. Bytecode with no version holds a
// slot for each attribute that the op had then, in the order of their names.

#include "Dialects.h"

using namespace mlir;

static constexpr uint64_t currentVersion = 1;

void hlolink::MpiBytecode::writeVersion(DialectBytecodeWriter &writer) const { writer.writeVarInt(currentVersion); }

std::unique_ptr<DialectVersion> hlolink::MpiBytecode::readVersion(DialectBytecodeReader &reader) const {
  uint64_t version;
  if (failed(reader.readVarInt(version)))
    return nullptr;
  if (version > currentVersion) {
    reader.emitError() << "the mpi dialect's bytecode has version " << version << ", but this hlolink reads up to "
                       << currentVersion;
    return nullptr;
  }
  return std::make_unique<DialectVersion>();
}

static LogicalResult readSlots(DialectBytecodeReader &reader, OperationState &state, ArrayRef<StringRef> names) {
  static constexpr StringRef slots[] = {"any_source", "any_tag",   "axis",     "comm",      "concat_axis", "groups",
                                        "hints",      "plan",      "recv_tag", "recv_tags", "reduction",   "root",
                                        "send_tag",   "send_tags", "split_axis", "tag"};
  NamedAttrList found;
  for (StringRef name : slots) {
    if (!llvm::is_contained(names, name))
      continue;
    Attribute value;
    if (failed(name == "reduction" ? reader.readAttribute(value) : reader.readOptionalAttribute(value)))
      return failure();
    if (value)
      found.append(name, value);
  }
  state.propertiesAttr = found.getDictionary(state.getContext());
  return success();
}

LogicalResult hlolink::readMpiProperties(DialectBytecodeReader &reader, OperationState &state,
                                         ArrayRef<StringRef> names) {
  if (failed(reader.getDialectVersion("mpi")))
    return readSlots(reader, state, names);
  DictionaryAttr properties;
  LogicalResult read = reader.readOptionalAttribute(properties);
  state.propertiesAttr = properties;
  return read;
}
