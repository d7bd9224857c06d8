// Upstream MLIR has an `mpi` dialect too, and a context can hold only one. A pass that builds
// upstream's ops where ours is loaded would crash, so it is failed with a message.

#include "Dialects.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace {

/// A pass manager sees a failure only in a pass that has run, so this runs it on an empty module.
struct Veto : Pass {
  static void apply(Pass &pass, function_ref<void()> run) {
    auto &target = (pass.*&Veto::getPassState)().irAndPassFailed;
    Operation *real = target.getPointer();
    OwningOpRef<ModuleOp> empty = ModuleOp::create(real->getLoc());
    bool takesModules = pass.getOpName().value_or("builtin.module") == "builtin.module";
    target.setPointerAndInt(takesModules ? empty->getOperation() : real, true);
    run();
    target.setPointer(real);
  }
};

bool needsUpstreamMpi(const Pass &pass) {
  // The pass that runs a nested pipeline has no argument. Its passes get their own turn.
  if (pass.getArgument().empty())
    return false;
  DialectRegistry needed;
  pass.getDependentDialects(needed);
  return static_cast<bool>(needed.getDialectAllocator("mpi"));
}

} // namespace

void hlolink::refuseUpstreamMpi(MLIRContext *context) {
  if (context->hasActionHandler())
    return;
  context->registerActionHandler([](function_ref<void()> run, const tracing::Action &action) {
    auto *execution = dyn_cast<PassExecutionAction>(&action);
    if (!execution || !needsUpstreamMpi(execution->getPass()))
      return run();
    emitError(execution->getOp()->getLoc())
        << "--" << execution->getPass().getArgument()
        << " needs upstream MLIR's mpi dialect, which hlolink's replaces; run it in a separate step, "
           "in an mlir-opt without hlolink";
    Veto::apply(const_cast<Pass &>(execution->getPass()), run);
  });
}
