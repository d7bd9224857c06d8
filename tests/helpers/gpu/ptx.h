// Runs a kernel that ptx.py has translated, over its whole grid, on one thread of the CPU.

#pragma once

#include <stdint.h>

namespace ptx {

struct Range {
  uint64_t start, end;
};

struct Launch {
  unsigned grid[3], block[3], shared_bytes;
  uint64_t *parameters;
  // The allocation that may hold an address.
  Range (*around)(uint64_t);
  void (*fault)(const char *);
};

struct Kernel {
  int parameters;
  unsigned most_threads;
  // Gives false if an assertion failed.
  bool (*run)(Launch);
};

} // namespace ptx

#ifdef STATIC_SHARED_BYTES

#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using u128 = unsigned __int128;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using s128 = __int128;
using f16 = _Float16;
using f32 = float;
using f64 = double;

static ptx::Launch launch;
static unsigned tid[3], ctaid[3];
alignas(256) static char shared[256 << 10];
static ucontext_t scheduler, threads[1024], *running;

template <class T> static inline T as(u64 bits) {
  T value;
  return __builtin_memcpy(&value, &bits, sizeof value), value;
}

// A signed value fills the register, as a load does.
template <class T> static inline u64 bits(T value) {
  u64 raw = T(0.5) == 0 && value < 0 ? -1 : 0;
  return __builtin_memcpy(&raw, &value, sizeof value), raw;
}

// The allocations that this launch has used most lately.
static ptx::Range known[8];
static unsigned known_count;

// An address that is not the device's is one of the kernel's own variables, or from its malloc.
template <class T> __attribute__((noinline)) static T *device(u64 address) {
  if (address % alignof(T))
    launch.fault("a kernel's access is not aligned");
  bool is_known = !(address >> 63);
  for (unsigned index = 0; index < 8 && index < known_count && !is_known; index++)
    is_known = known[index].start <= address && address + sizeof(T) <= known[index].end;
  if (!is_known && address + sizeof(T) > (known[known_count++ % 8] = launch.around(address)).end)
    launch.fault("a kernel's access is out of bounds");
  return (T *)(address << 4 >> 4);
}

template <class T> static T *in_shared(u64 offset) {
  if (u32(offset) + sizeof(T) > STATIC_SHARED_BYTES + launch.shared_bytes)
    launch.fault("a kernel's access is beyond its shared memory");
  return (T *)(shared + u32(offset));
}

// The line of the barrier at which each thread waits, or 0 once it has ended.
static int waits_at[1024];
static inline void barrier(int line) { waits_at[running - threads] = line, swapcontext(running, &scheduler); }

struct Failed {};
static inline void call_malloc(char *result, char *bytes) { *(void **)result = malloc(*(u64 *)bytes); }
static inline void call_free(char *address) { free(*(void **)address); }
static inline void call___assertfail(char *message, char *, char *, char *, char *) {
  fprintf(stderr, "Assertion `%s` failed.\n", *(char **)message);
  throw Failed();
}

static void place(unsigned (&index)[3], const unsigned (&sizes)[3], u64 flat) {
  index[0] = flat % sizes[0], index[1] = flat / sizes[0] % sizes[1], index[2] = flat / sizes[0] / sizes[1];
}

// Blocks and threads go last to first, so that code which counts on their order goes wrong. With STANDIN_FORWARDS
// they go first to last. Where two threads race between barriers, one of the two orders shows it.
static u64 in_turn(u64 step, u64 count) {
  static bool is_forwards = getenv("STANDIN_FORWARDS");
  return is_forwards ? step : count - 1 - step;
}

// Each of a block's threads runs up to its next barrier in turn.
template <void body()> static void run_between_barriers(unsigned count) {
  constexpr size_t STACK = 128 << 10;
  static char *stacks = (char *)malloc(1024 * STACK);
  static bool has_failed;
  has_failed = false;
  for (unsigned thread = 0; thread < count; thread++) {
    getcontext(&threads[thread]);
    threads[thread].uc_stack = {stacks + thread * STACK, 0, STACK}, threads[thread].uc_link = &scheduler;
    // An exception cannot leave a thread's own stack.
    auto start = [] {
      try {
        body();
      } catch (Failed) {
        has_failed = true;
      }
      waits_at[running - threads] = 0;
    };
    makecontext(&threads[thread], start, 0);
    waits_at[thread] = -1;
  }
  for (int line = -1; line;) {
    line = 0;
    for (unsigned step = 0; step < count; step++) {
      unsigned thread = in_turn(step, count);
      if (!waits_at[thread])
        continue;
      place(tid, launch.block, thread), swapcontext(&scheduler, running = &threads[thread]);
      if (has_failed)
        throw Failed();
      if (line && waits_at[thread] && waits_at[thread] != line)
        launch.fault("a block's threads wait at different barriers");
      line = line ?: waits_at[thread];
    }
  }
}

template <void body(), bool has_barriers> static bool run(ptx::Launch given) try {
  launch = given, known_count = 0;
  unsigned count = launch.block[0] * launch.block[1] * launch.block[2];
  u64 blocks = u64(launch.grid[0]) * launch.grid[1] * launch.grid[2];
  for (u64 block = 0; block < blocks; block++) {
    place(ctaid, launch.grid, in_turn(block, blocks));
    __builtin_memset(shared, 0xa5, STATIC_SHARED_BYTES + launch.shared_bytes);
    if constexpr (has_barriers)
      run_between_barriers<body>(count);
    else
      for (unsigned step = 0; step < count; step++)
        place(tid, launch.block, in_turn(step, count)), body();
  }
  return true;
} catch (Failed) {
  return false;
}

#endif
