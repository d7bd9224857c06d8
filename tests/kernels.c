/* The kernels that the tests call. */

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hlolink.h"

/* Inputs: x, count, factor. */
void scale(void *out, void **in) {
  for (int64_t i = 0; i < *(int64_t *)in[1]; i++)
    ((float *)out)[i] = ((float *)in[0])[i] * *(float *)in[2];
}

void sum_and_difference(void *out, void **in) {
  int32_t a = *(int32_t *)in[0], b = *(int32_t *)in[1], **results = out;
  *results[0] = a + b;
  *results[1] = a - b;
}

/* Adds to its result, so it shows how that started. */
int histogram(const hlolink_call *call) {
  const int32_t *values = call->inputs[0].data;
  for (int64_t i = 0; i < hlolink_element_count(&call->inputs[0]); i++)
    ((int32_t *)call->outputs[0].data)[values[i]]++;
  return 0;
}

/* Copies 32-bit elements in memory order, so it shows the layouts. */
int copy(const hlolink_call *call) {
  int64_t count = hlolink_element_count(&call->inputs[0]);
  if (count > 0)
    memcpy(call->outputs[0].data, call->inputs[0].data, 4 * count);
  return 0;
}

/* Writes each input's dtype, rank and dimensions. */
int describe(const hlolink_call *call) {
  int64_t *out = call->outputs[0].data;
  for (const hlolink_buffer *in = call->inputs; in < call->inputs + call->num_inputs; in++) {
    *out++ = in->dtype;
    *out++ = in->rank;
    for (int32_t dim = 0; dim < in->rank; dim++)
      *out++ = in->dims[dim];
  }
  return call->struct_size != sizeof *call;
}

/* Returns its input as its status. */
int status(const hlolink_call *call) { return *(int32_t *)call->inputs[0].data; }

/* Kills its process unless its input is 0. */
int die(const hlolink_call *call) { return status(call) ? raise(SIGKILL) : 0; }

int not_a_function = 1;

int nap(const hlolink_call *call) { return sleep(status(call)); }

int resident_pages(const hlolink_call *call) {
  FILE *file = fopen("/proc/self/statm", "r");
  int fields = fscanf(file, "%*d %ld", (long *)call->outputs[0].data);
  return fclose(file) != 0 || fields != 1;
}
