/// Raises the `sum_inplace_mpi_{f32,f64,c64,c128}` custom calls of saved modules to `mpi.allreduce`. The
/// runtime also serves those targets as they are, but they carry no token, so XLA may reorder them.
/// `hlolink run` applies this pass.

// RUN: hlolink-opt %s --split-input-file --verify-diagnostics --hlolink-upgrade | FileCheck %s

// CHECK: %[[SUM:.*]] = mpi.allreduce sum %arg0 : tensor<2x3xf32>
// CHECK: return %[[SUM]]
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %n = stablehlo.constant dense<6> : tensor<i32>
  %y = stablehlo.custom_call @sum_inplace_mpi_f32(%n, %x) : (tensor<i32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// -----

func.func @wrong_type(%n: tensor<i32>, %x: tensor<4xf32>) {
  // expected-error @+1 {{@sum_inplace_mpi_c64 must take a count and a static tensor of complex<f32>, and return that type}}
  %y = stablehlo.custom_call @sum_inplace_mpi_c64(%n, %x) : (tensor<i32>, tensor<4xf32>) -> tensor<4xf32>
  return
}
