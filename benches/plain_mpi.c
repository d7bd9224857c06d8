/* Loops of MPI's own calls on f32, with no XLA around them. */

#include <mpi.h>

void allreduce_loop(float *values, int count, int trips) {
  for (int trip = 0; trip < trips; trip++)
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

/* Each trip sends on what the one before received. Trip n receives into buffers[(n + 1) % 2]. */
void sendrecv_loop(float *buffers, int count, int peer, int trips) {
  for (int trip = 0; trip < trips; trip++)
    MPI_Sendrecv(buffers + trip % 2 * count, count, MPI_FLOAT, peer, 0, buffers + (trip + 1) % 2 * count, count,
                 MPI_FLOAT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
