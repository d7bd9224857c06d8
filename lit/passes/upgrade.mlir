/// Raises the `sum_inplace_mpi_{f32,f64,c64,c128}` custom calls of saved modules to `mpi.allreduce`. The
/// runtime also serves those targets as they are, but they carry no token, so XLA may reorder them.
///
/// It also raises [BrainPy's calls of Taichi kernels](kernels.md#taichi) to `kernel.taichi` and `kernel.call`.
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

// -----

// Older modules return several results as a tuple.
// CHECK: kernel.taichi @taichi_0 {path = "/m", symbol = "taichi_kernel_gpu"}
// CHECK: %[[BOTH:.*]]:2 = kernel.call @taichi_0() : () -> (tensor<f32>, tensor<i32>)
// CHECK: stablehlo.tuple %[[BOTH]]#0, %[[BOTH]]#1
func.func @tuple() {
  %y = stablehlo.custom_call @taichi_kernel_aot_call_gpu() {backend_config = "0,2;1,0;0,0;1,1;0;/m"}
      : () -> tuple<tensor<f32>, tensor<i32>>
  return
}

// -----

func.func @wrong_count() {
  %counts = stablehlo.constant dense<[0, 1, 2]> : tensor<3xui32>
  %one = stablehlo.constant dense<1> : tensor<1xui32>
  %nine = stablehlo.constant dense<9> : tensor<1xui32>
  %shapes = stablehlo.constant dense<9> : tensor<1x1xui32>
  %path = stablehlo.constant dense<[47, 0]> : tensor<2xui8>
  // expected-error @+1 {{has dense<9> : tensor<1xui32> as operand 3, but its buffers call for dense<4>}}
  %y = stablehlo.custom_call @taichi_kernel_aot_call_cpu_single_result(%counts, %one, %one, %nine, %shapes, %path)
      : (tensor<3xui32>, tensor<1xui32>, tensor<1xui32>, tensor<1xui32>, tensor<1x1xui32>, tensor<2xui8>) -> tensor<4xf32>
  return
}
