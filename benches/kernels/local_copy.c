/* Fills its result from the start of its operand, over and over. No other rank takes part.
   Neither may be empty, and the shorter one's length must divide the other's. */

#include <string.h>

#include "hlolink.h"

int local_copy(const hlolink_call *call) {
  const float *operand = call->inputs[0].data;
  float *result = call->outputs[0].data;
  int64_t given = hlolink_element_count(&call->inputs[0]), wanted = hlolink_element_count(&call->outputs[0]);
  int64_t step = given < wanted ? given : wanted;
  for (int64_t start = 0; start < wanted; start += step)
    memcpy(result + start, operand, step * sizeof(float));
  return 0;
}
