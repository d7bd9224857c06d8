// RUN: hlolink-opt %s | FileCheck %s
// RUN: hlolink-opt %s --mlir-print-op-generic | hlolink-opt | FileCheck %s
// RUN: hlolink-opt %s --emit-bytecode | hlolink-opt | FileCheck %s

// CHECK-LABEL: @allreduce
// CHECK: mpi.allreduce sum %arg0 : tensor<4xf32>
// CHECK: mpi.allreduce max %arg0, %arg1 : tensor<4xf32>, tensor<i32>
func.func @allreduce(%x: tensor<4xf32>, %n: tensor<i32>) {
  %y = mpi.allreduce sum %x : tensor<4xf32>
  %a, %b = mpi.allreduce max %x, %n : tensor<4xf32>, tensor<i32>
  return
}

// CHECK-LABEL: @comm_rank
// CHECK: mpi.comm_rank : tensor<i32>
func.func @comm_rank() {
  %rank = mpi.comm_rank : tensor<i32>
  return
}

// CHECK-LABEL: @comm_size
// CHECK: mpi.comm_size : tensor<i32>
func.func @comm_size() {
  %size = mpi.comm_size : tensor<i32>
  return
}
