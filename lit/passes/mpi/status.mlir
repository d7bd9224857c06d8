// A receive's status is the custom call's second result, in front of the token, on each platform and in each ABI.

// RUN: hlolink-opt %s --hlolink-lower | FileCheck %s -DTARGET=cpu
// RUN: hlolink-opt %s --hlolink-lower=abi=legacy | FileCheck %s -DTARGET=cpu_legacy
// RUN: hlolink-opt %s --hlolink-lower=platform=cuda | FileCheck %s -DTARGET=cuda
// RUN: hlolink-opt %s --hlolink-lower='platform=cuda abi=legacy' | FileCheck %s -DTARGET=cuda_legacy

// CHECK-LABEL: @recv
// CHECK: %[[GOT:.*]]:3 = stablehlo.custom_call @hlolink_[[TARGET]]_recv(
// CHECK-SAME: -> (tensor<4xf32>, tensor<2xi32>, !stablehlo.token)
// CHECK-NEXT: {{return|optimization_barrier}} %[[GOT]]#1
func.func @recv() -> tensor<2xi32> {
  %y, %status = mpi.recv {any_source, any_tag} : tensor<4xf32>, tensor<2xi32>
  return %status : tensor<2xi32>
}

// CHECK-LABEL: @sendrecv
// CHECK: %[[GOT:.*]]:3 = stablehlo.custom_call @hlolink_[[TARGET]]_sendrecv(
// CHECK-SAME: -> (tensor<8xf32>, tensor<2xi32>, !stablehlo.token)
// CHECK-NEXT: {{return|optimization_barrier}} %[[GOT]]#1
func.func @sendrecv(%x: tensor<4xf32>, %peer: tensor<i32>) -> tensor<2xi32> {
  %y, %status = mpi.sendrecv %x to %peer from %peer : tensor<4xf32> -> tensor<8xf32>, tensor<2xi32>
  return %status : tensor<2xi32>
}
