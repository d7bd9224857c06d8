/* What a C program pays for an allreduce, with no XLA around it. */

#include <mpi.h>

void allreduce_loop(float *values, int count, int trips) {
  while (trips-- > 0)
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}
