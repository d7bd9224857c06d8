// What LLVM says of its work on loops, for src/kernel/func/llvm/remarks.rs. Its C API cannot ask for that.

#include "mlir/CAPI/Support.h"
#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/LLVMContext.h"

using namespace llvm;

namespace {

using Sink = void (*)(void *data, unsigned line, MlirStringRef name, MlirStringRef message);

/// Passes all else on to the handler that the context had.
struct Listener final : DiagnosticHandler {
  Sink sink;
  void *data;

  bool isAnyRemarkEnabled() const final { return true; }
  bool isAnalysisRemarkEnabled(StringRef pass) const final { return pass == "loop-vectorize"; }
  bool isMissedOptRemarkEnabled(StringRef pass) const final { return pass == "loop-vectorize"; }
  bool isPassedOptRemarkEnabled(StringRef pass) const final { return pass.starts_with("loop-"); }

  bool handleDiagnostics(const DiagnosticInfo &info) final {
    auto *remark = dyn_cast<DiagnosticInfoOptimizationBase>(&info);
    if (!remark)
      return DiagnosticHandler::handleDiagnostics(info);
    if (remark->isEnabled() && remark->isLocationAvailable())
      sink(data, remark->getLocation().getLine(), wrap(remark->getRemarkName()), wrap(StringRef(remark->getMsg())));
    return true;
  }
};

} // namespace

extern "C" void hlolinkListenToRemarks(LLVMContextRef wrapped, Sink sink, void *data) {
  LLVMContext *context = llvm::unwrap(wrapped);
  auto listener = std::make_unique<Listener>();
  listener->DiagHandlerCallback = context->getDiagnosticHandlerCallBack();
  listener->DiagnosticContext = context->getDiagnosticContext();
  listener->sink = sink;
  listener->data = data;
  context->setDiagnosticHandler(std::move(listener));
}
