/* The floor of an allreduce on two ranks: each rank's bytes reach the other's core once, and nothing else happens. */

#include <stdatomic.h>

enum { PART = 64 << 10, INLINE = 56 };

/* All zeros at first. The ranks swap sides in every round, so each writes the lines that it has just read. */
struct side {
  struct {
    _Alignas(128) atomic_long round;
    long few[INLINE / sizeof(long)];
  } flags[2];
  _Alignas(4096) long many[PART / sizeof(long)];
};

const long shared_bytes = 2 * sizeof(struct side);

void cross(struct side sides[2], int rank, long bytes, long trips) {
  static long round;
  for (long trip = 0; trip < trips; trip++) {
    for (long left = bytes; left > 0; left -= PART) {
      round++;
      long count = (left < PART ? left : PART) / sizeof(long);
      long *numbers = bytes <= INLINE ? sides[rank].flags[round % 2].few : sides[(rank + round) % 2].many;
      for (long index = 0; index < count; index++)
        numbers[index]++;
      atomic_store_explicit(&sides[rank].flags[round % 2].round, round, memory_order_release);
      while (atomic_load_explicit(&sides[1 - rank].flags[round % 2].round, memory_order_acquire) != round) {
      }
    }
  }
}
