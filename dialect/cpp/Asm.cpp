// C doors onto MLIR's op parser and printer, for src/syntax/{parser,printer}.rs.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace {

/// Mirrors `Name` in parser.rs: an SSA name, with the type and location of a region's argument.
struct Name {
  const char *at;
  MlirStringRef text;
  unsigned number;
  MlirType type;
  MlirLocation location;

  OpAsmParser::UnresolvedOperand operand() const {
    return {SMLoc::getFromPointer(at), unwrap(text), number};
  }
  void set(const OpAsmParser::UnresolvedOperand &from) {
    at = from.location.getPointer(), text = wrap(from.name), number = from.number;
  }
};

} // namespace

extern "C" {

const char *hlolinkParserCursor(OpAsmParser *parser) {
  return parser->getCurrentLocation().getPointer();
}

/// Consumes one token of punctuation, a word, a string, a symbol or an integer.
bool hlolinkParserSkip(OpAsmParser *parser) {
  const char *at = hlolinkParserCursor(parser);
  StringRef word;
  std::string text;
  StringAttr symbol;
  APInt integer;
  switch (*at) {
  case '(': return succeeded(parser->parseOptionalLParen());
  case ')': return succeeded(parser->parseOptionalRParen());
  case '[': return succeeded(parser->parseOptionalLSquare());
  case ']': return succeeded(parser->parseOptionalRSquare());
  case '{': return succeeded(parser->parseOptionalLBrace());
  case '}': return succeeded(parser->parseOptionalRBrace());
  case '<': return succeeded(parser->parseOptionalLess());
  case '>': return succeeded(parser->parseOptionalGreater());
  case ',': return succeeded(parser->parseOptionalComma());
  case ':': return succeeded(parser->parseOptionalColon());
  case '=': return succeeded(parser->parseOptionalEqual());
  case '?': return succeeded(parser->parseOptionalQuestion());
  case '*': return succeeded(parser->parseOptionalStar());
  case '+': return succeeded(parser->parseOptionalPlus());
  case '-': return succeeded(at[1] == '>' ? parser->parseOptionalArrow() : parser->parseOptionalMinus());
  case '"': return succeeded(parser->parseOptionalString(&text));
  case '@': return succeeded(parser->parseOptionalSymbolName(symbol));
  }
  if (!llvm::isDigit(*at))
    return succeeded(parser->parseOptionalKeyword(&word));
  OptionalParseResult parsed = parser->parseOptionalInteger(integer);
  return parsed.has_value() && succeeded(*parsed);
}

void hlolinkParserError(OpAsmParser *parser, bool atOp, MlirStringRef message) {
  parser->emitError(atOp ? parser->getNameLoc() : parser->getCurrentLocation(), unwrap(message));
}

bool hlolinkParserOperand(OpAsmParser *parser, Name *name) {
  OpAsmParser::UnresolvedOperand operand;
  return succeeded(parser->parseOperand(operand)) && (name->set(operand), true);
}

bool hlolinkParserArgument(OpAsmParser *parser, bool typed, Name *name) {
  OpAsmParser::Argument argument;
  if (parser->parseArgument(argument, typed))
    return false;
  name->set(argument.ssaName);
  name->type = wrap(argument.type);
  name->location = argument.sourceLoc ? wrap(*argument.sourceLoc) : MlirLocation{};
  return true;
}

MlirType hlolinkParserType(OpAsmParser *parser) {
  Type type;
  return wrap(parser->parseType(type) ? Type() : type);
}

MlirAttribute hlolinkParserAttribute(OpAsmParser *parser, MlirType type) {
  Attribute attribute;
  return wrap(parser->parseAttribute(attribute, unwrap(type)) ? Attribute() : attribute);
}

MlirAttribute hlolinkParserSymbol(OpAsmParser *parser) {
  StringAttr symbol;
  return wrap(parser->parseSymbolName(symbol) ? Attribute() : symbol);
}

bool hlolinkParserAttrDict(OpAsmParser *parser, OperationState *state) {
  return succeeded(parser->parseOptionalAttrDict(state->attributes));
}

bool hlolinkParserRegion(OpAsmParser *parser, OperationState *state, const Name *names, size_t count) {
  SmallVector<OpAsmParser::Argument> arguments(count);
  for (auto [argument, name] : llvm::zip(arguments, ArrayRef(names, count))) {
    argument.ssaName = name.operand();
    argument.type = unwrap(name.type);
    if (name.location.ptr)
      argument.sourceLoc = unwrap(name.location);
  }
  return succeeded(parser->parseRegion(*state->addRegion(), arguments));
}

/// Reads the op's trailing location, if it has one, and returns the location that the op will get.
MlirLocation hlolinkParserLocation(OpAsmParser *parser, OperationState *state) {
  std::optional<Location> location;
  if (parser->parseOptionalLocationSpecifier(location))
    return {};
  return wrap(state->location = location.value_or(state->location));
}

bool hlolinkStateAddOperand(OpAsmParser *parser, OperationState *state, const Name *name, MlirType type) {
  return succeeded(parser->resolveOperand(name->operand(), unwrap(type), state->operands));
}

void hlolinkStateAddResult(OperationState *state, MlirType type) { state->addTypes(unwrap(type)); }

void hlolinkStateAddAttribute(OperationState *state, MlirStringRef name, MlirAttribute value) {
  state->addAttribute(unwrap(name), unwrap(value));
}

void hlolinkStateAddBlock(OperationState *state, MlirBlock owned) {
  state->addRegion()->push_back(unwrap(owned));
}

void hlolinkPrintText(OpAsmPrinter *printer, MlirStringRef text) { *printer << unwrap(text); }
void hlolinkPrintNewline(OpAsmPrinter *printer) { printer->printNewline(); }
void hlolinkPrintValue(OpAsmPrinter *printer, MlirValue value) { *printer << unwrap(value); }
void hlolinkPrintType(OpAsmPrinter *printer, MlirType type) { *printer << unwrap(type); }
void hlolinkPrintAttribute(OpAsmPrinter *printer, MlirAttribute value) { *printer << unwrap(value); }

void hlolinkPrintSymbol(OpAsmPrinter *printer, MlirStringRef name) {
  printer->printSymbolName(unwrap(name));
}

void hlolinkPrintArgument(OpAsmPrinter *printer, MlirValue argument) {
  printer->printRegionArgument(cast<BlockArgument>(unwrap(argument)));
}

void hlolinkPrintRegion(OpAsmPrinter *printer, MlirRegion region, bool withArguments) {
  printer->printRegion(*unwrap(region), withArguments);
}

void hlolinkPrintAttrDict(OpAsmPrinter *printer, MlirOperation wrapped, const MlirStringRef *spelled,
                          size_t count, bool withKeyword) {
  Operation *op = unwrap(wrapped);
  NamedAttrList all(op->getRawDictionaryAttrs());
  op->getName().populateInherentAttrs(op, all);
  SmallVector<NamedAttribute> rest;
  for (NamedAttribute entry : all)
    if (llvm::none_of(ArrayRef(spelled, count), [&](auto name) { return entry.getName() == unwrap(name); }))
      rest.push_back(entry);
  if (rest.empty())
    return;
  llvm::sort(rest);
  withKeyword ? printer->printOptionalAttrDictWithKeyword(rest) : printer->printOptionalAttrDict(rest);
}

} // extern "C"
