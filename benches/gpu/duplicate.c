/* A host function that copies its f32 operand to its result on the device. */

#include <dlfcn.h>

#include "hlolink.h"

typedef int copy_function(void *to, const void *from, size_t bytes, void *stream);

int duplicate(const hlolink_call *call) {
  /* The machine that builds this has no driver to link with. */
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  copy_function *copy = driver ? (copy_function *)dlsym(driver, "cuMemcpyDtoDAsync_v2") : NULL;
  if (!copy)
    return call->fail(call, "the CUDA driver does not open");
  size_t bytes = sizeof(float) * hlolink_element_count(&call->inputs[0]);
  return copy(call->outputs[0].data, call->inputs[0].data, bytes, call->stream);
}
