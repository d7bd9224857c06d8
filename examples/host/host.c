/* Hosts the runtime through hlolink.h alone. With no XLA here, it calls two targets as XLA would.

     cc host.c $(pkg-config --cflags --libs hlolink) -o host
     mpirun -n 2 ./host */

#include <hlolink.h>
#include <stdio.h>
#include <string.h>

/* XLA's legacy convention, for a call with one result. */
typedef void legacy_handler(void *result, const void **operands, void *status);

/* What --hlolink-lower=abi=legacy puts in front of the operands, for a tensor<2xf32> in and out. */
#define DESCRIPTOR(parameters)                                                  \
  "hlolink:1:{\"params\":{\"version\":1,\"site\":\"host.c\"," parameters "},"   \
  "\"operands\":[[11,[2]]],\"results\":[[11,[2]]],\"ordered\":false}"

static void check(int status) {
  if (status != 0) {
    fprintf(stderr, "host: %s\n", hlolink_last_error());
    hlolink_abort(1);
  }
}

/* A real host gives every target to XLA instead, under its name and for its platform. */
static legacy_handler *find_target(const char *name) {
  size_t count;
  const hlolink_target *targets = hlolink_targets(&count);
  for (size_t i = 0; i < count; i++)
    if (strcmp(targets[i].name, name) == 0)
      return (legacy_handler *)targets[i].handler;
  fprintf(stderr, "host: there is no target %s\n", name);
  hlolink_abort(1);
  return NULL;
}

static void call(const char *target, const char *descriptor, const float *x, float *y) {
  uint32_t length = (uint32_t)strlen(descriptor);
  const void *operands[] = {&length, descriptor, x};
  find_target(target)(y, operands, NULL);
}

static int square(const hlolink_call *call) {
  const float *x = call->inputs[0].data;
  float *y = call->outputs[0].data;
  for (int64_t i = 0; i < hlolink_element_count(&call->outputs[0]); i++)
    y[i] = x[i] * x[i];
  return 0;
}

int main(void) {
  int32_t rank, size;
  check(hlolink_init());
  check(hlolink_rank(&rank));
  check(hlolink_size(&size));
  check(hlolink_register_kernel("square", (void *)square));

  float x[2] = {rank + 1.0f, rank == 0 ? 10.0f : 0.0f}, squares[2], sums[2];
  check(hlolink_broadcast(&x[1], sizeof x[1]));
  call("hlolink_cpu_legacy_kernel",
       DESCRIPTOR("\"symbol\":\"square\",\"convention\":\"hlolink\",\"initial\":[-1]"), x, squares);
  call("hlolink_cpu_legacy_allreduce", DESCRIPTOR("\"reduction\":\"sum\""), squares, sums);
  printf("rank %d of %d: %g %g\n", rank, size, sums[0], sums[1]);

  check(hlolink_finalize());
  return 0;
}
