/* A loop of in-place f32 sums, with no XLA around it. As a program, it times each size that it is given. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void allreduce_loop(float *values, int count, int trips) {
  for (int trip = 0; trip < trips; trip++)
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

/* Prints the median microseconds of each size, from samples of at least 50 ms. */
int main(int count, char **sizes) {
  int rank;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int at = 1; at < count; at++) {
    int bytes = atoi(sizes[at]), trips = 8, taken = 0;
    float *values = calloc(bytes, 1);
    double samples[7];
    while (taken < 7) {
      MPI_Barrier(MPI_COMM_WORLD);
      double time = -MPI_Wtime();
      allreduce_loop(values, bytes / 4, trips);
      time += MPI_Wtime();
      MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
      if (time < 0.05)
        trips *= 2;
      else
        samples[taken++] = 1e6 * time / trips;
    }
    qsort(samples, 7, sizeof *samples, compare);
    if (rank == 0)
      printf("%f\n", samples[3]);
    free(values);
  }
  return MPI_Finalize();
}
