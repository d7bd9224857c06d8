/* What no collective can beat: handing a cache line to another core, and copying memory. */

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { TURNS = 2000000, BYTES = 16 << 20, COPIES = 100 };
static _Alignas(128) atomic_long turn;
static char buffers[2][BYTES];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void *take_turns(void *first) {
  for (long own = (long)first; own < TURNS; own += 2) {
    while (atomic_load_explicit(&turn, memory_order_acquire) != own) {
    }
    atomic_store_explicit(&turn, own + 1, memory_order_release);
  }
  return NULL;
}

int main(void) {
  pthread_t other;
  double start = now();
  pthread_create(&other, NULL, take_turns, (void *)1);
  take_turns(0);
  pthread_join(other, NULL);
  printf("a cache line crosses between the cores in %.0f ns, ", 1e9 * (now() - start) / TURNS);

  void *(*volatile copy)(void *, const void *, size_t) = memcpy;
  memset(buffers, 1, sizeof buffers);
  start = now();
  for (int index = 0; index < COPIES; index++)
    copy(buffers[index % 2], buffers[1 - index % 2], BYTES);
  printf("and one core copies 16 MiB at %.1f GB/s\n", 1e-9 * BYTES * COPIES / (now() - start));
}
