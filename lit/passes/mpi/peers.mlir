// RUN: hlolink-opt %s --split-input-file --hlolink-lower=platform=cuda | FileCheck %s
// RUN: hlolink-opt %s --split-input-file --hlolink-lower | FileCheck %s --check-prefix=CPU
// RUN: hlolink-opt %s --split-input-file --hlolink-lower='platform=cuda abi=legacy' | FileCheck %s --check-prefix=LEGACY

// CPU-NOT: known_

// CHECK-LABEL: @constants
// CHECK: @hlolink_cuda_sendrecv(%1, %2, %3, %0)
// CHECK-SAME: known_destinations = array<i64: 3>, known_sources = array<i64: -1>
// LEGACY: \22known_destinations\22:[3],\22known_sources\22:[-1]
func.func @constants(%x: tensor<4xf32>) -> tensor<4xf32> {
  %to = stablehlo.constant dense<3> : tensor<i32>
  %from = stablehlo.constant dense<-1> : tensor<i32>
  %y = mpi.sendrecv %x to %to from %from : tensor<4xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: @one_side_is_computed
// CHECK-NOT: known_destinations
// CHECK: known_sources = array<i64: 2>
func.func @one_side_is_computed(%x: tensor<4xf32>, %to: tensor<i32>) -> tensor<4xf32> {
  %from = stablehlo.constant dense<2> : tensor<i32>
  %y = mpi.sendrecv %x to %to from %from : tensor<4xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: @lists
// CHECK: known_destinations = array<i64: 1, 2>, known_sources = array<i64: 5, 5>
func.func @lists(%x: tensor<4xf32>) {
  %to = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %from = stablehlo.constant dense<5> : tensor<2xi32>
  %y:2 = mpi.exchange %x, %x to %to from %from : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>, tensor<4xf32>
  return
}

// -----

// One computed peer leaves its whole list unknown.
// CHECK-LABEL: @batched
// CHECK: @hlolink_cuda_exchange
// CHECK-SAME: known_destinations = array<i64: 1, 2>, recv_tags
func.func @batched(%x: tensor<4xf32>, %from: tensor<i32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %y = mpi.sendrecv %x to %one from %two : tensor<4xf32> -> tensor<4xf32>
  %z = mpi.sendrecv %x to %two from %from : tensor<4xf32> -> tensor<4xf32>
  return %y, %z : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: @an_entry_for_each_tensor
// CHECK: @hlolink_cuda_isend{{.*}} known_destinations = array<i64: 1, 1>
// CHECK: @hlolink_cuda_irecv{{.*}} known_sources = array<i64: 1, 1, 1>
func.func @an_entry_for_each_tensor(%x: tensor<4xf32>) -> (tensor<i32>, tensor<i32>) {
  %peer = stablehlo.constant dense<1> : tensor<i32>
  %sent = mpi.isend %x, %x to %peer : tensor<4xf32>, tensor<4xf32>
  %received = mpi.irecv from %peer {tensors = 3}
  return %sent, %received : tensor<i32>, tensor<i32>
}
