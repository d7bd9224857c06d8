// RUN: hlolink-opt %s --split-input-file --hlolink-lower=platform=cuda | FileCheck %s
// RUN: hlolink-opt %s --split-input-file --hlolink-lower='platform=cuda abi=legacy' | FileCheck %s
// RUN: hlolink-opt %s --split-input-file --hlolink-lower | FileCheck %s --check-prefix=CPU

// A tensor that is passed twice stays one value, and one barrier serves between two calls.
// CHECK-LABEL: @each_tensor_has_its_own
// CHECK-DAG: %[[X:.*]] = stablehlo.optimization_barrier %arg0 :
// CHECK-DAG: %[[N:.*]] = stablehlo.optimization_barrier %arg1 :
// CHECK: %[[FIRST:.*]]:2 = stablehlo.custom_call @hlolink_cuda_{{.*}}kernel(%[[X]], %[[N]], %[[X]])
// CHECK-NEXT: %[[BETWEEN:.*]] = stablehlo.optimization_barrier %[[FIRST]]#1 :
// CHECK-NEXT: %[[SECOND:.*]] = stablehlo.custom_call @hlolink_cuda_{{.*}}kernel(%[[BETWEEN]])
// CHECK-NEXT: %[[Y:.*]] = stablehlo.optimization_barrier %[[SECOND]] :
// CHECK-NEXT: return %[[Y]], %[[Y]]
// CPU-LABEL: @each_tensor_has_its_own
// CPU-NOT: optimization_barrier
// CPU: return
kernel.extern @k
func.func @each_tensor_has_its_own(%x: tensor<64xf32>, %n: tensor<i32>) -> (tensor<64xf32>, tensor<64xf32>) {
  %unused, %between = kernel.call @k(%x, %n, %x) : (tensor<64xf32>, tensor<i32>, tensor<64xf32>) -> (tensor<i32>, tensor<64xf32>)
  %y = kernel.call @k(%between) : (tensor<64xf32>) -> tensor<64xf32>
  return %y, %y : tensor<64xf32>, tensor<64xf32>
}

// -----

// CHECK-LABEL: @a_token_has_none
// CHECK: %[[TOKEN:.*]] = stablehlo.create_token
// CHECK: stablehlo.custom_call @hlolink_cuda_{{.*}}barrier(%[[TOKEN]])
func.func @a_token_has_none() {
  mpi.barrier
  return
}

// -----

// XLA can look through a barrier on several tensors, so that does not count.
// CPU-LABEL: @lowered_without_them
// CPU-NEXT: %[[BOTH:.*]]:2 = stablehlo.optimization_barrier %arg0, %arg0
// CPU-NEXT: %[[X:.*]] = stablehlo.optimization_barrier %[[BOTH]]#0 :
// CPU-NEXT: %[[OURS:.*]] = stablehlo.custom_call @hlolink_cuda_kernel(%[[X]])
// CPU-NEXT: %[[Y:.*]] = stablehlo.optimization_barrier %[[OURS]] :
// CPU-NEXT: %[[OTHER:.*]] = stablehlo.custom_call @another_tools(%[[Y]])
// CPU-NEXT: return %[[OTHER]]
func.func @lowered_without_them(%x: tensor<64xf32>) -> tensor<64xf32> {
  %both:2 = stablehlo.optimization_barrier %x, %x : tensor<64xf32>, tensor<64xf32>
  %y = stablehlo.custom_call @hlolink_cuda_kernel(%both#0) : (tensor<64xf32>) -> tensor<64xf32>
  %z = stablehlo.custom_call @another_tools(%y) : (tensor<64xf32>) -> tensor<64xf32>
  return %z : tensor<64xf32>
}
