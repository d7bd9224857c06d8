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
