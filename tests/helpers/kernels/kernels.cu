// The CUDA source kernels that the tests and the GPU bundle call.

#include <cuda_fp16.h>

template <class T> __global__ void scale(const T *x, const int *count, const T *factor, T *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < *count)
    y[i] = *factor * x[i];
}

// One block counts into shared memory, which may be more than 48 KiB.
extern "C" __global__ void histogram(const int *values, const int *count, const int *bins, int *counts) {
  extern __shared__ int own[];
  for (int bin = threadIdx.x; bin < *bins; bin += blockDim.x)
    own[bin] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < *count; i += blockDim.x)
    atomicAdd(&own[values[i]], 1);
  __syncthreads();
  for (int bin = threadIdx.x; bin < *bins; bin += blockDim.x)
    counts[bin] += own[bin];
}

// Each thread writes its place in the launch, as decimal digits.
__global__ void places(int *y) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  y[block * blockDim.x * blockDim.y * blockDim.z + thread] =
      blockIdx.z * 100000 + blockIdx.y * 10000 + blockIdx.x * 1000 + threadIdx.z * 100 + threadIdx.y * 10 + threadIdx.x;
}

__global__ void widen(const __half *x, float *y) { y[threadIdx.x] = __half2float(x[threadIdx.x]); }
