/* One step of gradient descent with momentum.
 *
 * Inputs: weight, velocity, gradient, then the constants rate and momentum.
 * Outputs: weight and velocity, which the call's aliases start with their inputs' values. */

#include "hlolink.h"

int momentum_step(const hlolink_call *call) {
  if (call->num_inputs != 5 || call->num_outputs != 2 || call->outputs[0].dtype != HLOLINK_F32)
    return 1;
  const float *gradient = call->inputs[2].data;
  const float rate = *(const float *)call->inputs[3].data;
  const float momentum = *(const float *)call->inputs[4].data;
  float *weight = call->outputs[0].data, *velocity = call->outputs[1].data;

  for (int64_t i = 0, count = hlolink_element_count(&call->outputs[0]); i < count; i++) {
    velocity[i] = momentum * velocity[i] + gradient[i];
    weight[i] -= rate * velocity[i];
  }
  return 0;
}
