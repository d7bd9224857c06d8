// LLVM's table of x86 CPUs, for src/kernel/cpu.rs. Its C API describes only the running one.

#include "mlir/CAPI/Support.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/X86TargetParser.h"

extern "C" bool hlolinkCpuHas(MlirStringRef cpu, MlirStringRef feature) {
  if (llvm::X86::parseArchX86(unwrap(cpu), /*Only64Bit=*/true) == llvm::X86::CK_None)
    return false;
  llvm::SmallVector<llvm::StringRef> listed;
  llvm::X86::getFeaturesForCPU(unwrap(cpu), listed);
  llvm::StringMap<bool> all;
  for (llvm::StringRef name : listed) {
    all[name] = true;
    llvm::X86::updateImpliedFeatures(name, true, all);
  }
  return all.lookup(unwrap(feature));
}
