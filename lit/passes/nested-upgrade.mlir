// RUN: hlolink-opt %s --hlolink-upgrade | FileCheck %s --implicit-check-not=custom_call
// CHECK: mpi.allreduce
func.func @main(%n: tensor<i32>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "stablehlo.custom_call"(%n, %x) ({
    %1 = stablehlo.custom_call @sum_inplace_mpi_f32(%n, %x) : (tensor<i32>, tensor<4xf32>) -> tensor<4xf32>
    stablehlo.return %1 : tensor<4xf32>
  }) {call_target_name = "sum_inplace_mpi_f32"} : (tensor<i32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
