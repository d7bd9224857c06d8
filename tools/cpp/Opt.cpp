// MLIR's opt driver in two halves, so that src/opt.rs can open the input and the output in between.

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;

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

/// `text` is followed by a NUL. `take` gets all that was printed, whether or not the run succeeded.
extern "C" bool hlolinkOptRun(MlirDialectRegistry registry, MlirStringRef text, MlirStringRef name,
                              MlirStringCallback take, void *taker) {
  std::string printed;
  // Pages that are never written cost nothing, and growing would copy.
  printed.reserve(3 * text.length);
  llvm::raw_string_ostream stream(printed);
  stream.SetBufferSize(1 << 16);
  LogicalResult result = MlirOptMain(stream, llvm::MemoryBuffer::getMemBuffer(unwrap(text), unwrap(name)),
                                     *unwrap(registry), MlirOptMainConfig::createFromCLOptions());
  stream.flush();
  take(wrap(StringRef(printed)), taker);
  return succeeded(result);
}
