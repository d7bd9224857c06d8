/// The whole lowering: `--mpi-fuse-allreduce`, `--mpi-batch-messages`, `--mpi-expand-reducers`, `--mpi-thread-tokens`,
/// `--kernel-compile`, `--mpi-to-stablehlo` and `--kernel-to-stablehlo`. Options go after `=`, as in `--hlolink-lower='platform=cuda abi=legacy'`.
/// Lowering a lowered module changes nothing, but to add any of the barriers below that it lacks.
///
/// On CUDA, each tensor that a call takes or gives passes through a `stablehlo.optimization_barrier` of its own. Without that, the
/// XLA of JAX 0.11 fuses a call with the slice that it reads or updates, and then aborts or puts a result on an operand.
///
/// Each call keeps its op's location under a name for XLA's profiler, and carries the file's name, line and column for run-time messages.

// RUN: hlolink-opt %s --hlolink-lower --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// CHECK: stablehlo.custom_call @hlolink_cpu_comm_rank(){{.*}} loc("comm_rank"("{{.*}}pipeline.mlir":[[@LINE+3]]:11))
// CHECK: stablehlo.custom_call @hlolink_cpu_allreduce({{.*}}site = "model.py:12:4"{{.*}} loc("allreduce"("/home/model.py":12:4))
func.func @main() -> tensor<i32> {
  %rank = mpi.comm_rank : tensor<i32>
  %last = mpi.allreduce max %rank : tensor<i32> loc("/home/model.py":12:4)
  return %last : tensor<i32>
}
