/* An empty XLA handler, an empty kernel, and a loop of launches through Taichi's C API alone. */

#include <algorithm>
#include <map>
#include <string>

#include "hlolink.h"
#include "taichi/taichi_core.h"
#include "taichi/taichi_cpu.h"
#include "xla/ffi/api/c_api.h"

extern "C" {

XLA_FFI_Error *empty_handler(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = {sizeof metadata->api_version, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  }
  return nullptr;
}

int empty_kernel(const hlolink_call *) { return 0; }

/* Each `dtype` is a TiDataType. The arrays are imported once, outside the loop. Returns Taichi's error. */
int taichi_loop(const char *folder, const char *name, const hlolink_buffer *arrays, int count, int trips) {
  static TiRuntime runtime = ti_create_runtime(TI_ARCH_X64, 0);
  static std::map<std::string, TiKernel> kernels;
  TiKernel &kernel = kernels[name];
  if (!kernel)
    kernel = ti_get_aot_module_kernel(ti_load_aot_module(runtime, folder), name);
  TiArgument arguments[8] = {};
  for (int i = 0; i < count; i++) {
    TiNdArray &array = arguments[i].value.ndarray;
    arguments[i].type = TI_ARGUMENT_TYPE_NDARRAY;
    array.memory = ti_import_cpu_memory(runtime, arrays[i].data, 1);
    array.elem_type = TiDataType(arrays[i].dtype);
    array.shape.dim_count = arrays[i].rank;
    std::copy_n(arrays[i].dims, arrays[i].rank, array.shape.dims);
  }
  for (int trip = 0; trip < trips; trip++) {
    ti_launch_kernel(runtime, kernel, count, arguments);
    ti_wait(runtime);
  }
  return ti_get_last_error(nullptr, nullptr);
}
}
