/* Kernels on doubles, for the tests of JAX's transformations. They cost no time to compile. */

#include "hlolink.h"

int product(const hlolink_call *call) {
  const double *a = call->inputs[0].data, *b = call->inputs[1].data;
  for (int64_t i = 0; i < hlolink_element_count(call->outputs); i++)
    ((double *)call->outputs[0].data)[i] = a[i] * b[i];
  return 0;
}

/* Gives the sum of all that it has ever been given. */
int tally(const hlolink_call *call) {
  static double total;
  total += *(const double *)call->inputs[0].data;
  *(double *)call->outputs[0].data = total;
  return 0;
}

/* Gives each row's running sums, and the number of elements that the call saw. */
int running(const hlolink_call *call) {
  const hlolink_buffer *x = call->inputs;
  int64_t count = hlolink_element_count(x), width = x->dims[x->rank - 1];
  const double *in = x->data;
  double *sums = call->outputs[0].data, *seen = call->outputs[1].data;
  for (int64_t i = 0; i < count; i++) {
    sums[i] = in[i] + (i % width ? sums[i - 1] : 0);
    seen[i / width] = count;
  }
  return 0;
}

/* Adds its second input, a row, to each row of its output. */
int add_row(const hlolink_call *call) {
  const double *row = call->inputs[1].data;
  int64_t width = hlolink_element_count(call->inputs + 1);
  for (int64_t i = 0; i < hlolink_element_count(call->outputs); i++)
    ((double *)call->outputs[0].data)[i] += row[i % width];
  return 0;
}
