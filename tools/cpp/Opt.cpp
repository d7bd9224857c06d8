// MLIR's opt driver in two halves, so that src/opt/mod.rs can open the input and the output in between.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;

namespace {

/// Mirrors `Hook` in src/opt/mod.rs.
struct Hook {
  void (*call)(MlirContext, const void *);
  const void *data;
};

/// Calls a hook when a context loads the func dialect.
struct WhenFuncLoads final : DialectExtensionBase {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(WhenFuncLoads)

  explicit WhenFuncLoads(Hook hook) : DialectExtensionBase(ArrayRef(StringRef("func"))), hook(hook) {}
  void apply(MLIRContext *context, MutableArrayRef<Dialect *>) const final { hook.call(wrap(context), hook.data); }
  std::unique_ptr<DialectExtensionBase> clone() const final { return std::make_unique<WhenFuncLoads>(hook); }

  Hook hook;
};

} // namespace

/// Parses the command line, or exits. Returns false if it only asks for a listing, and needs no input.
extern "C" bool hlolinkOptParse(int argc, char **argv, MlirDialectRegistry registry, MlirStringRef title,
                                MlirStringRef *input, MlirStringRef *output) {
  static auto files = registerAndParseCLIOptions(argc, argv, unwrap(title), *unwrap(registry));
  *input = wrap(StringRef(files.first));
  *output = wrap(StringRef(files.second));
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  // The printer would verify again what the driver has only just verified.
  if (config.shouldVerifyPasses() && config.shouldVerifyOnParsing())
    if (llvm::cl::Option *assume = llvm::cl::getRegisteredOptions().lookup("mlir-print-assume-verified"))
      assume->addOccurrence(0, assume->ArgStr, "true");
  return !config.shouldShowDialects() && !config.shouldListPasses();
}

/// Whether the command line has the input parsed as one module, and each error in it printed.
extern "C" bool hlolinkOptParsesPlainly() {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  return config.inputSplitMarker().empty() && config.getIrdlFile().empty() && config.shouldVerifyOnParsing() &&
         !config.shouldVerifyDiagnostics();
}

/// `text` is followed by a NUL. `take` gets all that was printed, and whether the run succeeded.
extern "C" void hlolinkOptRun(MlirDialectRegistry registry, MlirStringRef text, MlirStringRef name, Hook whenFuncLoads,
                              void (*take)(MlirStringRef, bool, void *), void *taker) {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (!config.shouldVerifyDiagnostics())
    unwrap(registry)->addExtension(TypeID::get<WhenFuncLoads>(), std::make_unique<WhenFuncLoads>(whenFuncLoads));
  std::string printed;
  // Pages that are never written cost nothing, and growing would copy.
  printed.reserve(3 * text.length);
  llvm::raw_string_ostream stream(printed);
  stream.SetBufferSize(1 << 16);
  LogicalResult result = MlirOptMain(stream, llvm::MemoryBuffer::getMemBuffer(unwrap(text), unwrap(name)),
                                     *unwrap(registry), config);
  stream.flush();
  take(wrap(StringRef(printed)), succeeded(result), taker);
}
