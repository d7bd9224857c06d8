// MLIR's language server, for src/lsp.rs.

#include "mlir/CAPI/IR.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

extern "C" bool hlolinkServeLanguage(MlirDialectRegistry registry) {
  char name[] = "hlolink lsp";
  char *arguments[] = {name, nullptr};
  return mlir::succeeded(mlir::MlirLspServerMain(1, arguments, *unwrap(registry)));
}
