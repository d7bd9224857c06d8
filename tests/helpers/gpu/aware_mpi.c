/* Makes an MPI CUDA-aware for the stand-in driver. Like a real one, it cannot see any stream. */

#include <mpi.h>
#include <stddef.h>

char *standin_reach(const void *address, size_t bytes);
#define AT(address) (address == MPI_IN_PLACE ? MPI_IN_PLACE : (void *)standin_reach(address, 1))

int MPIX_Query_cuda_support(void) { return 1; }

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return PMPI_Bcast(AT(data), count, type, root, comm);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Isend(AT(data), count, type, to, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
  return PMPI_Irecv(AT(data), count, type, from, tag, comm, request);
}

/* An operator of the user's would get the device's addresses, and so it does here. */
#define REDUCED(address) (op == MPI_SUM ? AT(address) : (void *)address)
#define REDUCTION(name, ...)                                                                                           \
  int MPI_##name(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, __VA_OPT__(int root, ) MPI_Comm comm) { \
    return PMPI_##name(REDUCED(from), REDUCED(to), count, type, op, __VA_OPT__(root, ) comm);                          \
  }
#define MOVE(name, ...)                                                                                                \
  int MPI_##name(const void *from, int sent, MPI_Datatype a, void *to, int received, MPI_Datatype b,                   \
                 __VA_OPT__(int root, ) MPI_Comm comm) {                                                               \
    return PMPI_##name(AT(from), sent, a, AT(to), received, b, __VA_OPT__(root, ) comm);                               \
  }

REDUCTION(Allreduce)
REDUCTION(Scan)
REDUCTION(Reduce_scatter_block)
REDUCTION(Reduce, rooted)
MOVE(Allgather)
MOVE(Alltoall)
MOVE(Gather, rooted)
MOVE(Scatter, rooted)
