// Host functions for kernel.extern on CUDA, in both conventions. Each copies its operand to its result.

#include "hlolink.h"
#include "standin.h"

extern "C" int copy(const hlolink_call *call) {
  size_t bytes = 4 * hlolink_element_count(&call->inputs[0]);
  if (call->inputs[0].dtype != HLOLINK_F32)
    return call->fail(call, "needs f32");
  return cuMemcpyDtoDAsync(CUdeviceptr(call->outputs[0].data), CUdeviceptr(call->inputs[0].data), bytes,
                           CUstream(call->stream));
}

extern "C" void copy_two(CUstream stream, void **buffers, const char *, size_t) {
  cuMemcpyDtoDAsync(CUdeviceptr(buffers[1]), CUdeviceptr(buffers[0]), 8, stream);
}
