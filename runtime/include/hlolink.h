/* hlolink's C interface: how a kernel is called, and how a host drives the runtime. */

#ifndef HLOLINK_H
#define HLOLINK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Kernels need only this part, and do not link the runtime. */

/* Element types. The codes are XLA's. An i1 takes one byte, which is 0 or 1. */
enum {
  HLOLINK_I1 = 1,
  HLOLINK_I8 = 2,
  HLOLINK_I16 = 3,
  HLOLINK_I32 = 4,
  HLOLINK_I64 = 5,
  HLOLINK_UI8 = 6,
  HLOLINK_UI16 = 7,
  HLOLINK_UI32 = 8,
  HLOLINK_UI64 = 9,
  HLOLINK_F16 = 10,
  HLOLINK_F32 = 11,
  HLOLINK_F64 = 12,
  HLOLINK_C64 = 15,
  HLOLINK_BF16 = 16,
  HLOLINK_C128 = 18,
  HLOLINK_F8E5M2 = 19,
  HLOLINK_F8E4M3FN = 20,
  HLOLINK_F8E4M3B11FNUZ = 23,
  HLOLINK_F8E5M2FNUZ = 24,
  HLOLINK_F8E4M3FNUZ = 25,
  HLOLINK_F8E4M3 = 28,
  HLOLINK_F8E3M4 = 29,
  HLOLINK_F8E8M0FNU = 33
};

typedef struct hlolink_buffer {
  void *data;          /* May be null if there are no elements. */
  const int64_t *dims; /* In the tensor type's order, whatever the layout. */
  int32_t rank;
  int32_t dtype;
} hlolink_buffer;

/* Runs the iterations from `begin` to just before `end`. Returns 0, or a status that ends the loop. */
typedef int hlolink_task(void *data, int64_t begin, int64_t end, void *const *sums);

/* An array that a loop's iterations only add to. A task adds to sums[i] instead, with no atomics:
   that is its thread's own copy, and the copies are added up before the loop returns. */
typedef struct hlolink_sum {
  void *data;
  int64_t count;
  int32_t dtype;
} hlolink_sum;

/* Later versions add fields only at the end. */
typedef struct hlolink_call hlolink_call;
struct hlolink_call {
  size_t struct_size;
  const hlolink_buffer *inputs; /* The operands, then the constants. Read-only. */
  size_t num_inputs;
  const hlolink_buffer *outputs; /* An aliased output may be the same memory as its input. */
  size_t num_outputs;
  /* Runs each of `count` iterations once, sharing them with XLA's threads if they take long enough.
     Returns 0, or a task's status. Only the kernel's own thread may call it. */
  int (*parallel_for)(const hlolink_call *call, int64_t count, hlolink_task *task, void *data,
                      const hlolink_sum *sums, size_t num_sums);
  /* Copies a message for the error, and gives a status to return. */
  int (*fail)(const hlolink_call *call, const char *message);
  /* On CUDA, the CUstream to put all work on; the buffers' data is then device memory. Else null. */
  void *stream;
};

/* Returns 0, or a status that fails the program. XLA may call it on several threads at once.
   No kernel, task or selector may throw or longjmp out of the runtime. */
typedef int hlolink_kernel(const hlolink_call *call);

static inline int64_t hlolink_element_count(const hlolink_buffer *buffer) {
  int64_t count = 1;
  for (int32_t dim = 0; dim < buffer->rank; dim++)
    count *= buffer->dims[dim];
  return count;
}

/* Hosts link or open libhlolink_runtime.so. A function that returns int gives 0 on success. */

typedef struct hlolink_target {
  const char *name;
  const char *platform; /* "cpu" or "CUDA" */
  int32_t api_version;  /* 4: an XLA_FFI_Handler. 2: a legacy handler with a status. 1: with none. */
  void *handler;
} hlolink_target;

/* Every custom-call target, for the host to register with XLA. The list is never freed. */
const hlolink_target *hlolink_targets(size_t *count);

/* Why this thread's last call failed. The text lasts until its next failure. */
const char *hlolink_last_error(void);

/* Starts MPI if there is a launcher and nobody has, and sets up the world. All ranks must call it.
   Without it, that happens at the first communication. */
int hlolink_init(void);

/* The caller's rank and the number of ranks. These start MPI as hlolink_init does. */
int hlolink_rank(int32_t *rank);
int hlolink_size(int32_t *size);

/* Gives 1 if a launcher seems to have started this process as one of several ranks. It starts no MPI. */
int hlolink_is_launched(int32_t *answer);

/* Gives 1 if HLOLINK_CHECK is on, for a host that adds checks of its own. It starts no MPI. */
int hlolink_is_checking(int32_t *answer);

/* The ordinal of the GPU that this rank should use: a node's ranks take its GPUs in turn. It sets up the
   world as hlolink_init does. */
int hlolink_cuda_device(int32_t *ordinal);

/* Lets ops use one of the host's communicators as {comm = "name"}. `handle` is what MPI_Comm_c2f gives,
   or mpi4py's py2f(). Its ranks, and no others, must call this. The runtime keeps duplicates, so the host
   may free its own. A name must not be in use, and a stale handle is an error in MPI itself. */
int hlolink_register_comm(const char *name, int handle);

/* The same for a communicator of these ranks of the world, in this order. The caller must be among them. */
int hlolink_register_ranks(const char *name, const int32_t *ranks, size_t count);

/* Gives a registered communicator a further name. It does not communicate. */
int hlolink_alias_comm(const char *alias, const char *name);

/* Frees a registered communicator, with all its names. Call it when XLA has no call queued on it. It does not
   wait for the other ranks: the shared memory and MPI's contexts come back once all of them have called it.
   If their calls did not pair up, or a message was never received, the job fails as at hlolink_finish. */
int hlolink_free_comm(const char *name);

/* Fails unless the runtime finds the caller at this rank of this many in the communicator. Call it before
   hlolink_register_comm, with what the communicator's owner says, if that may use another MPI library. */
int hlolink_check_comm(int handle, int32_t rank, int32_t size);

/* Says which of the host's threads asks for the calls that follow on a communicator, so that the ranks can
   tell when two threads have raced. `comm` is a registered name, or NULL for the world and its groups, which
   it sets up. `name` is NULL for the main thread. Threads that share a name get rising numbers in the order
   of their creation, and others 0. Call it when that communicator has no call queued. */
int hlolink_set_thread(const char *comm, const char *name, uint32_t number);

/* Copies rank 0's bytes to every rank, as for an NCCL id. It is a collective on the world, so call it
   when XLA has no communication queued. */
int hlolink_broadcast(void *id, size_t bytes);

/* Finds a free TCP port on rank 0's node, for a service that rank 0 is about to start, such as JAX's
   coordinator. It writes "ADDRESS:PORT" as this rank reaches it, which takes at most 22 bytes. Rank 0 gets what
   it should listen on: 127.0.0.1 if that serves every rank, and else 0.0.0.0. It is a collective on the
   world, as hlolink_broadcast is. */
int hlolink_meeting_point(char *address, size_t capacity);

/* Writes lines of "name: value" about the launcher, MPI and CUDA, for people to read. All ranks must call it. */
int hlolink_describe(char *text, size_t capacity);

/* Ends this rank's communication, and returns once every rank has called it. It fails if the ranks'
   calls did not pair up, or a message was never received, so trust no result until it has passed. Call it
   when XLA has no work queued, and equally often on all ranks. */
int hlolink_finish(void);

/* Does the same, and ends MPI if the runtime started it. Without it, that happens at exit, or
   when the host ends MPI. */
int hlolink_finalize(void);

/* Says that the process is about to exit with this status. After a status other than 0, the job ends unless
   the other ranks finish within seconds. */
void hlolink_note_exit(int status);

/* Takes that back. It also makes sure that the runtime hears when the host ends an MPI that is running. */
void hlolink_note_running(void);

/* As hlolink_abort, if this process is one of several ranks. In any other process it returns. */
void hlolink_fail_job(int status);

/* Ends every rank of the job. */
void hlolink_abort(int status);

/* Searches this folder for kernel libraries, ahead of HLOLINK_KERNEL_PATH. */
int hlolink_add_kernel_path(const char *folder);

/* Provides the function for a kernel.extern that has no library. */
int hlolink_register_kernel(const char *symbol, void *function);

/* Checks a plan in MSCCL++'s JSON, and offers it to the calls that it fits. All ranks must register the
   same plans between the same calls, and one that HLOLINK_PLAN names before hlolink_init. */
int hlolink_register_plan(const char *json);

/* A collective, by what is the same on every rank. Later versions add fields only at the end. */
typedef struct hlolink_request {
  size_t struct_size;
  const char *collective; /* allreduce (also for a barrier), allgather, reducescatter, alltoall or broadcast */
  const char *hints;      /* The op's, as a JSON object of strings. */
  uint64_t bytes;         /* Of an allgather's output, or else of the input. */
  int32_t ranks;
  int32_t ranks_per_node; /* The most on any node. */
  int32_t dtype;
  int32_t in_place;
} hlolink_request;

/* Returns the index of one of the plans that fit, or -1 for the default. It is asked once for each kind of
   call, on any thread, and must not call the runtime. All ranks must answer alike. */
typedef int hlolink_selector(const hlolink_request *request, const char *const *names, size_t count, void *data);

/* Replaces the selector, or with NULL removes it. */
int hlolink_set_selector(hlolink_selector *selector, void *data);

#ifdef __cplusplus
}
#endif

#endif
