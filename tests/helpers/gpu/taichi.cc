// A stand-in for Taichi's C API on CUDA, whose modules cannot be built without a GPU. Every kernel adds
// twice its first array to its second, on the default stream.

#include "standin.h"
#include "taichi/taichi_core.h"

extern "C" {

void ti_get_available_archs(uint32_t *count, TiArch *archs) { *count = 1, archs[0] = TI_ARCH_CUDA; }
TiRuntime ti_create_runtime(TiArch arch, uint32_t) { return TiRuntime(uintptr_t(arch == TI_ARCH_CUDA)); }
TiAotModule ti_load_aot_module(TiRuntime, const char *) { return TiAotModule(1); }
TiKernel ti_get_aot_module_kernel(TiAotModule, const char *) { return TiKernel(1); }
TiMemory ti_import_cpu_memory(TiRuntime, void *, size_t) { standin::fault("Taichi takes device memory for the host's"); }
TiMemory ti_import_cuda_memory(TiRuntime, void *address, size_t) { return TiMemory(address); }
TiError ti_get_last_error(uint64_t *, char *) { return TI_ERROR_SUCCESS; }
void ti_set_last_error(TiError, const char *) {}

void ti_launch_kernel(TiRuntime, TiKernel, uint32_t, const TiArgument *arguments) {
  standin::enqueue(nullptr, [x = arguments[0].value.ndarray, y = arguments[1].value.ndarray] {
    size_t count = x.shape.dims[0];
    auto *from = (float *)standin::reach(CUdeviceptr(x.memory), 4 * count);
    auto *to = (float *)standin::reach(CUdeviceptr(y.memory), 4 * count);
    for (size_t i = 0; i < count; i++)
      to[i] += 2 * from[i];
  });
}
}
