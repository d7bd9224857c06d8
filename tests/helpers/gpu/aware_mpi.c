/* Makes an MPI CUDA-aware for the stand-in driver. Like a real one, it cannot see any stream, and takes only
   memory that CUDA's IPC takes. It has no reductions, so one that got a device's address would crash. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

char *standin_export(const void *address);
#define AT(address) (address == MPI_IN_PLACE ? MPI_IN_PLACE : (void *)standin_export(address))

static int answer(void) {
  if (getenv("STANDIN_TRACE"))
    fputs("stand-in call: MPIX_query\n", stderr);
  return 1;
}

#ifdef MPICH
int MPIX_GPU_query_support(int kind, int *is_supported) { return *is_supported = kind == MPIX_GPU_SUPPORT_CUDA && answer(), 0; }

/* MPICH 3 fails an assertion here if it was built without GPUs. */
int MPIX_Query_cuda_support(void) { abort(); }
#else
int MPIX_Query_cuda_support(void) { return answer(); }
#endif

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return PMPI_Bcast(AT(data), count, type, root, comm);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Isend(AT(data), count, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Irecv(AT(data), count, type, from, tag, comm, request);
}

#define MOVE(name, ...)                                                                                                \
  int MPI_##name(const void *from, int sent, MPI_Datatype a, void *to, int received, MPI_Datatype b,                   \
                 __VA_OPT__(int root, ) MPI_Comm comm) {                                                               \
    return PMPI_##name(AT(from), sent, a, AT(to), received, b, __VA_OPT__(root, ) comm);                               \
  }

MOVE(Allgather)
MOVE(Alltoall)
MOVE(Gather, rooted)
MOVE(Scatter, rooted)
