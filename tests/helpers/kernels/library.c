/* The kernels that the tests call. */

#include <pthread.h>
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

void increment(int32_t *out, int32_t **in) { *out = **in + 1; }

/* Adds to its result, so it shows how that started. */
int histogram(const hlolink_call *call) {
  const int32_t *values = call->inputs[0].data;
  for (int64_t i = 0; i < hlolink_element_count(&call->inputs[0]); i++)
    ((int32_t *)call->outputs[0].data)[values[i]]++;
  return 0;
}

static int count_some(void *values, int64_t begin, int64_t end, void *const *sums) {
  for (int64_t i = begin; i < end; i++)
    ((int32_t *)sums[0])[((int32_t *)values)[i]]++;
  return 0;
}

int parallel_histogram(const hlolink_call *call) {
  const hlolink_buffer *in = call->inputs, *out = call->outputs;
  hlolink_sum bins = {out->data, hlolink_element_count(out), out->dtype};
  return call->parallel_for(call, hlolink_element_count(in), count_some, in->data, &bins, 1);
}

/* Marks the caller's thread and any other. It sleeps, so that helpers come even to a busy machine. */
static int mark_thread(void *caller, int64_t begin, int64_t end, void *const *sums) {
  ((int32_t *)sums[0])[pthread_equal(*(pthread_t *)caller, pthread_self()) != 0] = 1;
  return usleep(5000 * (end - begin));
}

/* Gives 2 if other threads helped. */
int count_threads(const hlolink_call *call) {
  pthread_t self = pthread_self();
  int32_t marks[2] = {0};
  hlolink_sum sum = {marks, 2, HLOLINK_I32};
  int status = call->parallel_for(call, 100, mark_thread, &self, &sum, 1);
  *(int32_t *)call->outputs[0].data = (marks[0] > 0) + (marks[1] > 0);
  return status;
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
